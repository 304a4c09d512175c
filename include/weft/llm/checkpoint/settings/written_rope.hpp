// Writes RoPE's settings, into a config.json or as GGUF's keys and tensors.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/llm/checkpoint/settings/gguf_rope.hpp>
#include <weft/llm/checkpoint/settings/json_rope.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The llama3 scaling that GGUF's divisors were made from, if its frequency factors are the usual 1 and 4.
inline std::optional<rope_config> llama3_scaling_of(const rope_config& divided, std::size_t head_size) {
    const std::vector<float> wanted = divided.frequencies(head_size);
    rope_config rope{.theta = divided.theta, .scaling = rope_scaling::llama3};
    rope.factor = std::round(divided.divisors.back() * 1024) / 1024;  // the slowest pair is divided by all of it
    for (rope.original_context = 1; rope.original_context <= most_context && rope.factor > 0;
         rope.original_context *= 2)
        if (std::ranges::equal(rope.frequencies(head_size), wanted,
                               [](float a, float b) { return std::abs(a - b) <= 1e-5F * b; }))
            return rope;
    return std::nullopt;
}

/// Refuses the settings that a family's files have no key for.
inline void check_rope_extras(const rope_config& rope, const nn::rope_keys& keys, const nn::setting_table& files) {
    static_cast<void>(rope.frequencies(keys.size));
    if (rope.rotated_of(keys.size) != keys.size && keys.also.rotated_share == 0) files.lacks("partial RoPE");
    if (rope.scaling == rope_scaling::longrope && !keys.also.longrope) files.lacks("LongRoPE");
    if (rope.query_beta != 0 && !keys.also.query_beta) files.lacks("factor of the queries by position");
}

/// The `partial_rotary_factor` that Python rounds down to `size`.
inline double share_for(std::size_t size, std::size_t head_size) {
    const double share = static_cast<double>(size) / static_cast<double>(head_size);
    return share * static_cast<double>(head_size) < static_cast<double>(size) ? std::nextafter(share, 1.0) : share;
}

/// The value of `rope_scaling`.
inline nlohmann::json rope_scaling_json(const rope_config& rope, const nn::rope_keys& keys) {
    constexpr std::array names{"default", "linear", "llama3", "yarn", "longrope"};
    nlohmann::json scaling{{"rope_type", names.at(static_cast<std::size_t>(rope.scaling))}};
    if (rope.scaling != rope_scaling::none && rope.scaling != rope_scaling::longrope) scaling["factor"] = rope.factor;
    if (rope.scaling > rope_scaling::linear || keys.also.query_beta)
        scaling[json_original_context] = rope.original_context > 0 ? rope.original_context : keys.context;
    if (rope.scaling == rope_scaling::llama3) {
        scaling["low_freq_factor"] = rope.low_freq_factor;
        scaling["high_freq_factor"] = rope.high_freq_factor;
    } else if (rope.scaling == rope_scaling::yarn) {
        scaling["beta_fast"] = rope.beta_fast;
        scaling["beta_slow"] = rope.beta_slow;
        if (!rope.truncate) scaling["truncate"] = false;
        if (rope.attention_factor) scaling["attention_factor"] = *rope.attention_factor;
    } else if (rope.scaling == rope_scaling::longrope) {
        const std::vector<float> ones(rope.rotated_of(keys.size) / 2, 1);
        scaling["short_factor"] = rope.divisors.empty() ? ones : rope.divisors;
        scaling["long_factor"] = rope.long_divisors.empty() ? ones : rope.long_divisors;
        scaling["attention_factor"] = rope.scale();
    }
    if (rope.still_pairs > 0) {
        scaling["rope_type"] = "proportional";
        scaling["partial_rotary_factor"] = share_for(keys.size - 2 * rope.still_pairs, keys.size);
    }
    if (keys.also.query_beta) scaling["llama_4_scaling_beta"] = rope.query_beta;
    if (rope.mscale_all_dim != 0) scaling["mscale_all_dim"] = rope.mscale_all_dim;
    if (keys.also.sections && !rope.sections.empty()) {
        scaling["mrope_section"] = rope.sections;
        scaling["mrope_interleaved"] = true;
    }
    return scaling;
}

/// In the spelling of transformers 4, which version 5 reads too, and by layer type as well if layers differ.
inline void write_rope_json(rope_config rope, const nn::rope_keys& keys, const nn::setting_table& files,
                            nlohmann::json& config) {
    check_rope_extras(rope, keys, files);
    const bool longrope = rope.scaling == rope_scaling::longrope;
    if (!longrope && std::ranges::any_of(rope.divisors, [](float divisor) { return divisor != 1; })) {
        const std::optional<rope_config> found = llama3_scaling_of(rope, rope.rotated_of(keys.size));
        if (!found || rope.scale() != 1 || rope.query_beta != 0)
            files.lacks(message("setting that gives the frequencies of ", gguf_rope_divisors));
        const std::size_t rotated = rope.rotated;
        rope = *found;
        rope.rotated = rotated;
    }
    if (keys.also.longrope && !longrope && rope.scaling != rope_scaling::none) files.lacks("scaling but LongRoPE");
    if (rope.still_pairs > 0 && (rope.scaling > rope_scaling::linear || keys.also.rotated_share > 0))
        files.lacks("such proportional RoPE");

    nlohmann::json scaling = rope_scaling_json(rope, keys);
    if (!keys.theta.transformers.empty()) config[std::string(keys.theta.transformers)] = rope.theta;
    if (longrope) config[json_original_context] = rope.original_context;
    if (keys.also.rotated_share > 0) {
        nlohmann::json& holder = keys.layer_type.empty() ? config : scaling;
        holder["partial_rotary_factor"] = share_for(rope.rotated_of(keys.size), keys.size);
    }
    const bool plain = scaling.size() == 1;
    if (keys.scaled && !plain && (keys.layer_type.empty() || rope.still_pairs == 0)) config["rope_scaling"] = scaling;
    scaling["rope_theta"] = rope.theta;
    if (!keys.layer_type.empty()) config["rope_parameters"][std::string(keys.layer_type)] = scaling;
}

/// A vector of floats that GGUF holds as a tensor, and weft as a setting.
struct setting_tensor {
    std::string_view name;
    std::vector<float> values;
};

class gguf_rope_writer {
public:
    gguf_rope_writer(const rope_config& rope, const nn::rope_keys& which, const nn::setting_table& files,
                     gguf_keys& keys)
        : rope_(rope), which_(which), files_(files), keys_(keys), size_(rope.rotated_of(which.size)) {}

    void write(std::vector<setting_tensor>& tensors) {
        check_rope_extras(rope_, which_, files_);
        set(which_.theta.gguf, rope_.theta);
        if (which_.scaled || which_.also.gguf_size != nn::rope_extras{}.gguf_size)
            set_size(which_.also.gguf_size, size_);
        if (!which_.scaled) {
            if (rope_ != rope_config{.theta = rope_.theta, .rotated = rope_.rotated})
                files_.lacks(message("scaling of RoPE for ", which_.layer_type));
            return;
        }
        if (which_.also.sections) set("rope.dimension_sections", sections());
        if (rope_.query_beta != 0) {
            set("attention.temperature_scale", rope_.query_beta);
            set_size("rope.scaling.original_context_length", rope_.original_context);
        }
        const bool yarn = rope_.scaling == rope_scaling::yarn;
        if (which_.also.score_factor && rope_.scaling != rope_scaling::none &&
            !(yarn && rope_.scale() == 1 && llama_cpp_yarn_scale(rope_, which_.also) == 1))
            files_.lacks("scaling of RoPE but YaRN with equal mscale and mscale_all_dim");
        if (rope_.scaling == rope_scaling::longrope) return set_longrope(tensors);

        divisors_ = rope_.divisors;
        if (rope_.scaling == rope_scaling::llama3) {
            divide_from({.theta = rope_.theta});
        } else if (rope_.scaling != rope_scaling::none) {
            set("rope.scaling.type", yarn ? "yarn" : "linear");
            set("rope.scaling.factor", rope_.factor);
            if (yarn) set_yarn();
        }
        if (!which_.gguf_divisors && rope_.still_pairs > 0) files_.lacks("proportional RoPE");
        if (!which_.gguf_divisors && !divisors_.empty()) files_.lacks("llama3 scaling of RoPE");
        // Where layers differ in their RoPE, llama.cpp cannot do without the tensor.
        if (rope_.still_pairs > 0 || (which_.gguf_divisors && !which_.layer_type.empty()))
            divisors_.resize(size_ / 2, 1);
        std::fill_n(divisors_.rbegin(), rope_.still_pairs, gguf_still_divisor);
        if (!divisors_.empty()) tensors.push_back({gguf_rope_divisors, std::move(divisors_)});
    }

private:
    void set(std::string_view key, const auto& value) { keys_.set(gguf_key_under(files_.name.gguf, key), value); }
    void set_size(std::string_view key, std::size_t value) { set(key, static_cast<std::uint32_t>(value)); }

    /// llama.cpp deals the pairs to the three sections in turn, and for text leaves still any pair that its section has
    /// no room for. So sections that would do that are evened out.
    [[nodiscard]] std::vector<std::int32_t> sections() const {
        std::vector<std::size_t> own = rope_.sections;
        const std::size_t pairs = size_ / 2;
        bool fit = own.size() == 3 && std::ranges::max(own) <= pairs;
        const std::size_t all = fit ? own[0] + own[1] + own[2] : 0;
        fit = all > 0 && all <= size_;
        for (std::size_t i = 0; fit && i < std::min(pairs, all); ++i) fit = i / 3 < own[i % 3];
        if (!fit) own = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3};
        std::vector<std::int32_t> four(4);
        for (std::size_t i = 0; i < own.size(); ++i) four[i] = static_cast<std::int32_t>(own[i]);
        return four;
    }

    /// Makes the divisors that turn the frequencies of `usual` into the model's.
    void divide_from(const rope_config& usual) {
        const std::vector<float> wanted = rope_.frequencies(size_);
        divisors_ = usual.frequencies(size_);
        for (std::size_t i = 0; i < divisors_.size() - rope_.still_pairs; ++i) divisors_[i] /= wanted[i];
    }

    void set_longrope(std::vector<setting_tensor>& tensors) {
        if (rope_.still_pairs > 0) files_.lacks("proportional RoPE");
        set_size("rope.scaling.original_context_length", rope_.original_context);
        set("rope.scaling.attn_factor", rope_.scale());
        const std::vector<float> ones(size_ / 2, 1);
        tensors.push_back({gguf_rope_long, rope_.long_divisors.empty() ? ones : rope_.long_divisors});
        tensors.push_back({gguf_rope_short, rope_.divisors.empty() ? ones : rope_.divisors});
    }

    /// llama.cpp multiplies its own scale by attn_factor, and reads no key for the ramp.
    void set_yarn() {
        set_size("rope.scaling.original_context_length", rope_.original_context);
        if (rope_.mscale_all_dim != 0)
            set("rope.scaling.yarn_log_multiplier", rope_.mscale_all_dim * gguf_mscale_unit(which_.also));
        const float theirs = llama_cpp_yarn_scale(rope_, which_.also);
        if (rope_.scale() != theirs) set("rope.scaling.attn_factor", rope_.scale() / theirs);
        const rope_config usual{.theta = rope_.theta,
                                .scaling = rope_scaling::yarn,
                                .factor = rope_.factor,
                                .original_context = rope_.original_context};
        if (rope_.frequencies(size_) == usual.frequencies(size_)) return;
        if (!which_.gguf_divisors)
            files_.refuse({}, message("llama.cpp's ", files_.name.gguf,
                                      " runs YaRN only with beta_fast 32, beta_slow 1 and truncate"));
        divide_from(usual);
        if (!rope_.divisors.empty() || rope_.still_pairs > 0) return;
        keys_.set(gguf_ramp_beta_fast, rope_.beta_fast);
        keys_.set(gguf_ramp_beta_slow, rope_.beta_slow);
        keys_.set(gguf_ramp_truncate, rope_.truncate);
    }

    const rope_config& rope_;
    const nn::rope_keys& which_;
    const nn::setting_table& files_;
    gguf_keys& keys_;
    std::size_t size_;
    std::vector<float> divisors_;
};

}  // namespace weft::detail::inline WEFT_ISA
