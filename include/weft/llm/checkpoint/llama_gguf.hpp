// Reads the settings and tensor names of GGUF's llama, qwen2 and qwen3 architectures.
#pragma once

#include <weft/llm/checkpoint/gguf_rope.hpp>
#include <weft/llm/checkpoint/gguf_settings.hpp>
#include <weft/llm/checkpoint/respelling.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/nn/llama_config.hpp>

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// GGUF's name for a parameter of `llama`.
inline std::string llama_gguf_name(std::string_view parameter) {
    constexpr auto spellings = std::to_array<respelling>({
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
    return respelled(parameter, spellings);
}

/// The tensor of that GGUF name. A layer's queries, keys and values may be stacked in one attn_qkv, in that order.
inline stored_tensor find_in_llama_gguf(const tensor_file& file, const llama_config& c, const std::string& name) {
    const std::size_t q_rows = c.heads * c.head_size;
    const std::size_t kv_rows = c.kv_heads * c.head_size;
    const std::size_t all_rows = q_rows + 2 * kv_rows;
    std::size_t first_row = 0;
    for (const std::string_view part : {".attn_q.", ".attn_k.", ".attn_v."}) {
        const std::size_t rows = first_row == 0 ? q_rows : kv_rows;
        const stored_tensor* fused = file.find(respelled(name, std::array{respelling{part, ".attn_qkv."}}));
        if (fused != nullptr && fused->name != name) {
            const bool bias = name.ends_with(".bias");
            std::vector<std::size_t> shape{all_rows, c.dim};
            if (bias) shape.pop_back();
            if (fused->shape != shape)
                fail<file_error>(fused->path(), ": ", tensor_field(fused->name), " has the shape ", fused->shape,
                                 ", but the model's settings need ", shape);
            if (bias && stored_dtype_entry(*fused).block_values > 1)
                fail<unsupported_error>(fused->path(), ": ", tensor_field(fused->name), " is quantised");
            const std::size_t row_bytes = fused->bytes.size() / all_rows;
            stored_tensor slice = *fused;
            slice.bytes = fused->bytes.subspan(first_row * row_bytes, rows * row_bytes);
            slice.shape.front() = rows;
            return slice;
        }
        first_row += rows;
    }
    return file.at(name);
}

/// GGUF has no keys for biases or tying: the tensors that are there say which apply.
inline llama_config read_llama_gguf(const checkpoint& file) {
    const gguf_settings keys(file);
    keys.require_plain_decoder();
    const auto has = [&](std::string_view name) { return file.tensors.find(name) != nullptr; };
    llama_config c;
    c.dim = keys.size("embedding_length", most_width);
    c.layers = keys.size("block_count", most_layers);
    c.heads = keys.size_of_layers("attention.head_count", most_width);
    c.kv_heads = keys.size_of_layers("attention.head_count_kv", c.heads, c.heads);
    c.head_size = keys.size("attention.key_length", most_width, c.dim / c.heads);
    keys.require("attention.value_length", c.head_size);
    c.ffn = keys.size_of_layers("feed_forward_length", most_width);
    c.context = keys.size("context_length", most_context);
    const auto& embeddings = file.tensors.at("token_embd.weight").shape;
    c.vocab = embeddings.empty() ? 0 : embeddings.front();
    c.eps = keys.get<float>("attention.layer_norm_rms_epsilon");
    c.tied_embeddings = true;  // unless there is a head that differs
    c.qkv_bias = has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias");
    c.out_bias = has("blk.0.attn_output.bias");
    c.ffn_bias = has("blk.0.ffn_up.bias");
    c.qk_norm = file.architecture() == "qwen3";
    c.rope = read_rope_gguf(file, c);

    // llama.cpp reads no window for these three. In a llama it is Mistral's, which weft writes. Qwen's configs have a
    // size even where the window is off.
    if (file.architecture() == "llama" && keys.value_or<std::size_t>("attention.sliding_window", 0) > 0)
        c.windows.assign(c.layers, keys.size("attention.sliding_window", most_context));
    return c;
}

}  // namespace weft::detail::inline WEFT_ISA
