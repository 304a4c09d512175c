// Reads RoPE's settings from a GGUF file.
#pragma once

#include <weft/llm/checkpoint/settings/gguf_settings.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/nn/family/setting_table.hpp>

#include <array>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

inline constexpr std::string_view gguf_rope_divisors = "rope_freqs.weight";

/// llama.cpp knows one ramp for YaRN, so weft gives it any other as divisors. These keys say which ramp that was.
inline constexpr std::string_view gguf_ramp_beta_fast = "weft.yarn.beta_fast",
                                  gguf_ramp_beta_slow = "weft.yarn.beta_slow",
                                  gguf_ramp_truncate = "weft.yarn.truncate";

/// What YaRN multiplies queries and keys by, for a `rope` that has its default still.
///
/// llama.cpp's converter copies `attention_factor` or `attn_factor` to yarn_attn_factor, though the first replaces the
/// default and the second multiplies it, and llama.cpp reads neither. In the files of weft 0.1 the key replaces the
/// default. Those alone have it between the betas and the number of layers.
inline float yarn_scale_in(const gguf_settings& keys, const rope_config& rope) {
    constexpr std::string_view whole = "rope.scaling.yarn_attn_factor";
    const bool from_weft = keys.precedes("rope.scaling.yarn_beta_slow", whole) && keys.precedes(whole, "block_count");
    return (from_weft ? keys.get<float>(whole) : rope.scale()) * keys.value_or("rope.scaling.attn_factor", 1.0F);
}

/// The betas and `truncate` are obeyed as the converter meant them, though llama.cpp does not read them back.
inline void read_yarn_gguf(const gguf_settings& keys, std::size_t context, rope_config& rope) {
    constexpr std::string_view original = "rope.scaling.original_context_length";
    rope.original_context = keys.value_or<std::size_t>(original, 0) == 0 ? context : keys.size(original, most_context);
    rope.beta_fast = keys.value_or("rope.scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = keys.value_or("rope.scaling.yarn_beta_slow", rope.beta_slow);
    rope.truncate = keys.value_or("rope.scaling.yarn_truncate", rope.truncate);
    if (const float scale = yarn_scale_in(keys, rope); scale != rope.scale()) rope.attention_factor = scale;
}

inline rope_config read_rope_gguf(const checkpoint& file, const nn::rope_keys& which) {
    const gguf_settings keys(file);
    keys.require("rope.dimension_count", which.size);
    rope_config rope;
    rope.theta = keys.value_or(which.theta.gguf, rope.theta);
    if (!which.scaled) return rope;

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
    const bool yarn = rope.scaling == rope_scaling::yarn;
    if (yarn)
        read_yarn_gguf(keys, which.context, rope);
    else
        keys.require("rope.scaling.attn_factor", 1.0F);

    const stored_tensor* divisors = file.tensors.find(gguf_rope_divisors);
    if (divisors == nullptr) return rope;
    check_stored_shape(*divisors, std::array{which.size / 2});
    if (yarn && file.gguf->contains(gguf_ramp_truncate)) {
        rope.beta_fast = file.gguf->get<float>(gguf_ramp_beta_fast);
        rope.beta_slow = file.gguf->get<float>(gguf_ramp_beta_slow);
        rope.truncate = file.gguf->get<bool>(gguf_ramp_truncate);
    } else {
        rope.divisors = stored_floats(*divisors, stored_dtype_entry(*divisors));
    }
    return rope;
}

}  // namespace weft::detail::inline WEFT_ISA
