// Ministral 3, whose queries grow with their position, and the multimodal folders around it or around Mistral.
#pragma once

#include <weft/models/llama.hpp>

#include <array>
#include <string>

namespace weft {

struct ministral3_family {
    static constexpr std::array names{nn::family_name{"ministral3", "mistral3", "Ministral3ForCausalLM"},
                                      nn::family_name{"mistral3", "mistral3", "", "text_config"}};
    static constexpr std::array<std::string_view, 2> unused{"vision_tower.", "multi_modal_projector."};

    using settings = nn::transformer_settings;

    static void table(settings& s, nn::setting_table& f) {
        const bool wrapped = f.reading() && !f.name.section.empty();
        std::string type = wrapped ? "mistral" : "ministral3";
        if (wrapped) f.aside({"model_type"}, type);
        const bool older = type == "mistral" || type == "ministral";
        if (!older && type != "ministral3")
            f.refuse({"model_type"}, detail::message("is \"", detail::printable(type),
                                                     "\", but must be mistral, ministral or ministral3"));
        settings defaults = older ? usual_mistral() : usual();
        defaults.tied_embeddings = wrapped;
        nn::decoder_rows(s, f, defaults);
        f.one_of({"hidden_act"}, {"silu", "swish"});
        detail::plain_llama_rows(s, f, older ? 4096 : 0);
        if (f.has({"rope_parameters"}) || f.has({"rope_scaling"})) s.rope = {};  // and with it the usual theta
        f.rope(s.rope,
               {.size = s.head_size, .context = s.context, .gguf_divisors = true, .also = {.query_beta = !older}});
    }

    template <class Spec>
    using block = llama_block<Spec>;
    template <class Spec>
    using model = nn::decoder<ministral3_family, Spec>;

private:
    static settings usual_mistral() {
        return {.dim = 4096,
                .heads = 32,
                .kv_heads = 8,
                .ffn = 14336,
                .layers = 32,
                .vocab = 32000,
                .context = 131072,
                .eps = 1e-6F};
    }

    static settings usual() {
        return {.dim = 4096,
                .heads = 32,
                .kv_heads = 8,
                .head_size = 128,
                .ffn = 14336,
                .layers = 34,
                .vocab = 131072,
                .context = 262144,
                .rope = {.theta = 1e6F,
                         .scaling = rope_scaling::yarn,
                         .factor = 16,
                         .original_context = 16384,
                         .attention_factor = 1.0F,
                         .query_beta = 0.1F,
                         .mscale_all_dim = 1}};
    }
};

}  // namespace weft
