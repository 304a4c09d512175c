// llama.cpp's names for a LLaMA's tensors, apart from the family's own table.
#pragma once

#include <weft/core/respelling.hpp>

#include <array>

namespace weft::test {

inline std::string llama_gguf_name(std::string_view parameter) {
    constexpr auto spellings = std::to_array<detail::respelling>({
        {"model.embed_tokens", "token_embd"},
        {"model.norm", "output_norm"},
        {"lm_head", "output"},
        {"model.layers", "blk"},
        {"input_layernorm", "attn_norm"},
        {"post_attention_layernorm", "ffn_norm"},
        {"self_attn.o_proj", "attn_output"},
        {"self_attn.", "attn_"},
        {"mlp.", "ffn_"},
        {"_proj", ""},
    });
    return detail::respelled(parameter, spellings);
}

}  // namespace weft::test
