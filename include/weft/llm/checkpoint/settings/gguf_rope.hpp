// Reads RoPE's settings from a GGUF file.
#pragma once

#include <weft/llm/checkpoint/settings/gguf_settings.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/nn/family/setting_table.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

inline constexpr std::string_view gguf_rope_divisors = "rope_freqs.weight",
                                  gguf_rope_short = "rope_factors_short.weight",
                                  gguf_rope_long = "rope_factors_long.weight";

/// The divisor that stands for a pair that does not turn.
inline constexpr float gguf_still_divisor = 1e30F;

/// What the file multiplies `mscale_all_dim` by.
inline float gguf_mscale_unit(const nn::rope_extras& also) { return also.score_factor ? 0.1F : 1; }

/// What llama.cpp multiplies queries and keys by under YaRN, before `rope.scaling.attn_factor`.
inline float llama_cpp_yarn_scale(const rope_config& rope, const nn::rope_extras& also) {
    if (rope.factor <= 1 || (also.score_factor && rope.mscale_all_dim != 0)) return 1;
    const double slope = 0.1 * std::log(double{rope.factor});
    return static_cast<float>((1 + slope) / (1 + rope.mscale_all_dim * slope));
}

/// llama.cpp knows one ramp for YaRN, so weft gives it any other as divisors. These keys say which ramp that was.
inline constexpr std::string_view gguf_ramp_beta_fast = "weft.yarn.beta_fast",
                                  gguf_ramp_beta_slow = "weft.yarn.beta_slow",
                                  gguf_ramp_truncate = "weft.yarn.truncate";

/// What YaRN multiplies queries and keys by, given what it would be by default.
///
/// llama.cpp's converter copies `attention_factor` or `attn_factor` to yarn_attn_factor, though the first replaces the
/// default and the second multiplies it, and llama.cpp reads neither. In the files of weft 0.1 the key replaces the
/// default. Those alone have it between the betas and the number of layers.
inline float yarn_scale_in(const gguf_settings& keys, float usual) {
    constexpr std::string_view whole = "rope.scaling.yarn_attn_factor";
    const bool from_weft = keys.precedes("rope.scaling.yarn_beta_slow", whole) && keys.precedes(whole, "block_count");
    return (from_weft ? keys.get<float>(whole) : usual) * keys.value_or("rope.scaling.attn_factor", 1.0F);
}

inline std::size_t original_context_in(const gguf_settings& keys, std::size_t context) {
    constexpr std::string_view original = "rope.scaling.original_context_length";
    return keys.value_or<std::size_t>(original, 0) == 0 ? context : keys.size(original, most_context);
}

/// The betas and `truncate` are obeyed as the converter meant them, though llama.cpp does not read them back.
inline void read_yarn_gguf(const gguf_settings& keys, const nn::rope_keys& which, rope_config& rope) {
    rope.original_context = original_context_in(keys, which.context);
    rope.beta_fast = keys.value_or("rope.scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = keys.value_or("rope.scaling.yarn_beta_slow", rope.beta_slow);
    rope.truncate = keys.value_or("rope.scaling.yarn_truncate", rope.truncate);
    constexpr std::string_view multiplier = "rope.scaling.yarn_log_multiplier";
    if (which.also.score_factor || which.also.query_beta)
        rope.mscale_all_dim = keys.value_or(multiplier, 0.0F) / gguf_mscale_unit(which.also);
    const float scale = yarn_scale_in(keys, llama_cpp_yarn_scale(rope, which.also));
    if (which.also.score_factor && scale != 1)
        keys.refuse<unsupported_error>(multiplier, "and the attn_factor give YaRN a scale of ", scale,
                                       ", but only with 1 do llama.cpp and transformers agree on latent attention");
    if (scale != rope.scale()) rope.attention_factor = scale;
}

/// A factor with no type is linear, and a factor of 0 is none.
inline void read_stretching_gguf(const gguf_settings& keys, const nn::rope_keys& which, rope_config& rope) {
    const float factor = keys.value_or("rope.scaling.factor", keys.value_or("rope.scale_linear", 0.0F));
    const auto type = keys.value_or<std::string_view>("rope.scaling.type", "linear");
    if (type != "none" && type != "linear" && type != "yarn" && !(type == "longrope" && which.also.longrope))
        keys.refuse<unsupported_error>("rope.scaling.type", "is \"", printable(type),
                                       "\", but must be none, linear or yarn");
    if (type == "none" || factor == 0) return;
    rope.scaling = type == "yarn" ? rope_scaling::yarn : rope_scaling::linear;
    rope.factor = factor;
    if (which.also.score_factor && type != "yarn" && factor != 1)
        keys.refuse<unsupported_error>("rope.scaling.type", "must be none or yarn for latent attention");
    if (type == "yarn") read_yarn_gguf(keys, which, rope);
}

/// None if the file lacks the tensor.
inline std::vector<float> divisors_in(const checkpoint& file, std::string_view name, std::size_t pairs) {
    const stored_tensor* divisors = file.tensors.find(name);
    if (divisors == nullptr) return {};
    check_stored_shape(*divisors, std::array{pairs});
    return stored_floats(*divisors, stored_dtype_entry(*divisors));
}

/// Returns whether the file has it.
inline bool read_longrope_gguf(const checkpoint& file, const nn::rope_keys& which, rope_config& rope) {
    const gguf_settings keys(file);
    rope.divisors = divisors_in(file, gguf_rope_short, rope.rotated_of(which.size) / 2);
    rope.long_divisors = divisors_in(file, gguf_rope_long, rope.rotated_of(which.size) / 2);
    if (rope.divisors.empty() && rope.long_divisors.empty()) return false;
    if (rope.factor != 1) keys.refuse<unsupported_error>("rope.scaling.factor", "is not supported beside LongRoPE");
    rope.scaling = rope_scaling::longrope;
    rope.factor = 1;
    rope.original_context = original_context_in(keys, which.context);
    rope.attention_factor = keys.value_or("rope.scaling.attn_factor", 1.0F);
    return true;
}

/// Takes divisors that only say which pairs stand still for that.
inline void find_still_pairs(rope_config& rope) {
    const auto end = rope.divisors.end();
    const auto first = std::find_if(rope.divisors.begin(), end, [](float divisor) { return divisor != 1; });
    if (first == end || std::count(first, end, gguf_still_divisor) != end - first) return;
    rope.still_pairs = static_cast<std::size_t>(end - first);
    rope.divisors.clear();
}

/// Adds the names of the tensors that may hold settings to `tensors_read`.
inline rope_config read_rope_gguf(const checkpoint& file, const nn::rope_keys& which,
                                  std::set<std::string, std::less<>>& tensors_read) {
    const gguf_settings keys(file);
    rope_config rope;
    if (which.also.rotated_share > 0) {
        const std::size_t size = keys.size(which.also.gguf_size, which.size, which.size);
        if (size % 2 != 0) keys.refuse<file_error>(which.also.gguf_size, "is ", size, ", but must be even");
        rope.rotated = size == which.size ? 0 : size;
    } else {
        keys.require(which.also.gguf_size, which.size);
    }
    rope.theta = keys.value_or(which.theta.gguf, rope.theta);
    tensors_read.emplace(gguf_rope_divisors);
    if (!which.scaled) return rope;

    if (which.also.sections) rope.sections = keys.value_or("rope.dimension_sections", rope.sections);
    if (rope.sections.size() > 3) rope.sections.resize(3);
    if (which.also.query_beta) rope.query_beta = keys.value_or("attention.temperature_scale", 0.0F);
    if (rope.query_beta != 0) rope.original_context = original_context_in(keys, which.context);
    read_stretching_gguf(keys, which, rope);
    if (which.also.longrope && read_longrope_gguf(file, which, rope)) {
        tensors_read.emplace(gguf_rope_short);
        tensors_read.emplace(gguf_rope_long);
        return rope;
    }
    const bool yarn = rope.scaling == rope_scaling::yarn;
    if (!yarn) keys.require("rope.scaling.attn_factor", 1.0F);

    rope.divisors = divisors_in(file, gguf_rope_divisors, rope.rotated_of(which.size) / 2);
    if (yarn && !rope.divisors.empty() && file.gguf->contains(gguf_ramp_truncate)) {
        rope.beta_fast = file.gguf->get<float>(gguf_ramp_beta_fast);
        rope.beta_slow = file.gguf->get<float>(gguf_ramp_beta_slow);
        rope.truncate = file.gguf->get<bool>(gguf_ramp_truncate);
        rope.divisors.clear();
    }
    find_still_pairs(rope);
    return rope;
}

}  // namespace weft::detail::inline WEFT_ISA
