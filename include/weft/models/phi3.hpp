// Phi-3, Phi-3.5, Phi-4 and Phi-4-mini: LLaMA's layer with fused matrices, and RoPE that may be partial or LongRoPE.
#pragma once

#include <weft/models/llama.hpp>

#include <array>

namespace weft {

struct phi3_family {
    static constexpr std::array names{nn::family_name{"phi3", "phi3", "Phi3ForCausalLM"}};

    using settings = nn::transformer_settings;

    static void table(settings& s, nn::setting_table& f) {
        nn::decoder_rows(s, f, {.dim = 3072, .heads = 32, .ffn = 8192, .layers = 32, .vocab = 32064, .context = 4096});
        f.one_of({"hidden_act"}, {"silu", "swish"});
        detail::plain_llama_rows(s, f);
        f.rope(s.rope, {.size = s.head_size, .context = s.context, .also = {.rotated_share = 1, .longrope = true}});
        if (f.writing() && f.in(nn::dialect::gguf) && s.heads * s.head_size != s.dim)
            f.refuse({}, "llama.cpp's phi3 needs the heads to be as wide as the model");
        // Its class in transformers has a padding token of 32000, which must lie within the vocabulary.
        if (s.vocab <= 32000) f.record({"pad_token_id"}, nullptr);
    }

    template <class Spec>
    struct block : llama_block<Spec> {
        block(const settings& s, const nn::layer_place& layer)
            : llama_block<Spec>(s, layer, {.names = {.stacked = "qkv_proj"}}, {.gate_up = "gate_up_proj"}) {}
    };

    template <class Spec>
    using model = nn::decoder<phi3_family, Spec>;
};

}  // namespace weft
