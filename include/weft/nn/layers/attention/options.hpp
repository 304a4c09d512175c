// The ways in which one self-attention layer may differ from what its model's settings say.
#pragma once

#include <weft/nn/rope_config.hpp>

#include <cstddef>
#include <optional>
#include <string_view>

namespace weft::nn {

/// Which positions a row sees.
enum class attends {
    backwards,  ///< its own and earlier ones, which a KV cache holds
    both_ways,  ///< all of its text, with no cache; for an encoder
};

/// What transformers calls attention's parameters.
struct attention_names {
    std::string_view query = "q_proj", key = "k_proj", value = "v_proj", output = "o_proj";
    std::string_view query_norm = "q_norm", key_norm = "k_norm";
    std::string_view stacked = {};  ///< if not empty, folders have the first three as the rows of this one matrix
};

/// A query is multiplied by 1 + beta * ln(1 + floor(position / period)).
struct query_growth {
    float beta = 0;
    std::size_t period = 1;
};

/// What a layer has beyond its settings, which give its sizes, biases, head norms and window.
struct self_attention_options {
    std::optional<float> scale = std::nullopt;          ///< of the scores; by default 1 / sqrt(head size)
    std::optional<rope_config> rope = std::nullopt;     ///< by default the settings'
    std::optional<std::size_t> rotated = std::nullopt;  ///< the elements of a head that turn; by default all
    float soft_cap = 0;                                 ///< if not 0, a score s becomes cap * tanh(s / cap)
    bool sinks = false;                                 ///< each head has a logit that joins only the softmax's sum
    bool gguf_interleaves = false;                      ///< GGUF has q's and k's rows as `interleaved_rows`
    attention_names names = {};
    std::size_t head_size = 0, kv_heads = 0;  ///< if not 0, in place of the settings'
    /// The query matrix gives each head its queries and then as many gates, whose sigmoid multiplies the head's output.
    bool gated = false;
    query_growth growth = {};
    bool norm_values = false;     ///< each head's values get an RMS norm with no gain
    bool keys_as_values = false;  ///< there is no value matrix: values are the keys before their norm and RoPE
    /// An earlier layer with the same heads and window, whose cache this one reads. It then makes no keys or values.
    std::optional<std::size_t> cache_of = std::nullopt;
};

}  // namespace weft::nn
