// Reads the settings and tensor names of GGUF's llama, qwen2 and qwen3 architectures.
#pragma once

#include <weft/llm/gguf_settings.hpp>
#include <weft/llm/respelling.hpp>
#include <weft/llm/tensor_reader.hpp>
#include <weft/nn/llama_config.hpp>

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

inline constexpr std::string_view gguf_rope_divisors = "rope_freqs.weight";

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

inline rope_config read_rope_gguf(gguf_settings& keys, const tensor_file& tensors, const llama_config& c) {
    keys.require("rope.dimension_count", c.head_size);
    keys.require("rope.scaling.attn_factor", 1.0F);
    keys.require("rope.scaling.yarn_ext_factor", 1.0F);
    keys.ignore("rope.scaling.finetuned");
    rope_config rope;
    rope.theta = keys.value_or("rope.freq_base", rope.theta);
    rope.original_context = keys.size("rope.scaling.original_context_length", most_context, c.context);
    rope.beta_fast = keys.value_or("rope.scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = keys.value_or("rope.scaling.yarn_beta_slow", rope.beta_slow);
    rope.attention_factor = keys.find<float>("rope.scaling.yarn_attn_factor");

    // A factor with no type is linear, and a factor of 0 is none.
    const float factor = keys.value_or("rope.scaling.factor", keys.value_or("rope.scale_linear", 0.0F));
    const auto type = keys.value_or<std::string_view>("rope.scaling.type", "linear");
    if (type != "none" && type != "linear" && type != "yarn")
        keys.refuse<unsupported_error>("rope.scaling.type", "is \"", printable(type),
                                       "\", but must be none, linear or yarn");
    if (type != "none" && factor != 0) {
        rope.scaling = type == "yarn" ? rope_scaling::yarn : rope_scaling::linear;
        rope.factor = factor;
    }
    if (const stored_tensor* divisors = tensors.find(gguf_rope_divisors)) {
        check_stored_shape(*divisors, std::array{c.head_size / 2});
        rope.divisors = stored_floats(*divisors, stored_dtype_entry(*divisors));
    }
    return rope;
}

/// GGUF has no keys for biases or tying: the tensors that are there say which apply.
inline llama_config read_llama_gguf(const checkpoint& file) {
    gguf_settings keys(file);
    const auto has = [&](std::string_view name) { return file.tensors.find(name) != nullptr; };
    llama_config c;
    c.dim = keys.size("embedding_length", most_width);
    c.heads = keys.size("attention.head_count", most_width);
    c.kv_heads = keys.size("attention.head_count_kv", c.heads, c.heads);
    c.head_size = keys.size("attention.key_length", most_width, c.dim / c.heads);
    c.ffn = keys.size("feed_forward_length", most_width);
    c.layers = keys.size("block_count", most_layers);
    c.context = keys.size("context_length", most_context);
    const auto& embeddings = file.tensors.at("token_embd.weight").shape;
    c.vocab = keys.size("vocab_size", most_vocab, embeddings.empty() ? 0 : embeddings.front());
    c.eps = keys.get<float>("attention.layer_norm_rms_epsilon");
    c.tied_embeddings = true;  // unless there is a head that differs
    c.qkv_bias = has("blk.0.attn_q.bias");
    c.out_bias = has("blk.0.attn_output.bias");
    c.ffn_bias = has("blk.0.ffn_up.bias");
    c.qk_norm = file.architecture() == "qwen3";
    c.rope = read_rope_gguf(keys, file.tensors, c);

    // Qwen's window is for some layers only, and no key says which.
    if (file.architecture() != "llama") keys.require("attention.sliding_window", std::size_t{0});
    if (keys.value_or<std::size_t>("attention.sliding_window", 0) > 0)
        c.windows.assign(c.layers, keys.size("attention.sliding_window", most_context));
    keys.require("attention.value_length", c.head_size);
    keys.require("attention.causal", true);
    for (const char* key : {"expert_count", "expert_used_count", "pooling_type"}) keys.require(key, std::size_t{0});
    keys.refuse_unread();
    return c;
}

}  // namespace weft::detail::inline WEFT_ISA
