// The frequencies of rotary position embedding, and the ways of stretching them to a longer context.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

namespace weft {

enum class rope_scaling { none, linear, llama3, yarn, longrope };

/// The names are those of transformers' `rope_parameters`.
struct rope_config {
    float theta = 10000;
    rope_scaling scaling = rope_scaling::none;
    float factor = 1;
    std::size_t original_context = 0;                      ///< the context before it was stretched
    float low_freq_factor = 1, high_freq_factor = 4;       ///< llama3
    float beta_fast = 32, beta_slow = 1;                   ///< yarn
    bool truncate = true;                                  ///< yarn: whether its ramp starts and ends on whole pairs
    std::optional<float> attention_factor = std::nullopt;  ///< longrope, and yarn: by default 1 + 0.1 ln(factor)
    std::vector<float> divisors = {};                      ///< none, or one for each frequency, as GGUF stores llama3's
    /// longrope: in place of `divisors`, for a sequence that may grow beyond `original_context`.
    std::vector<float> long_divisors = {};
    std::size_t rotated = 0;      ///< the first elements of a head, which alone turn; 0 for all
    std::size_t still_pairs = 0;  ///< proportional RoPE: the last pairs, whose frequency is 0
    float query_beta = 0;         ///< queries are multiplied by 1 + this * ln(1 + floor(position / original_context))
    float mscale_all_dim = 0;     ///< for `score_factor`
    /// M-RoPE: how many pairs follow an image's time, row and column. They change nothing for text.
    std::vector<std::size_t> sections = {};

    bool operator==(const rope_config&) const = default;

    /// What the rotated queries and keys are multiplied by.
    [[nodiscard]] float scale() const {
        if (scaling == rope_scaling::longrope) return attention_factor.value_or(1);
        if (scaling != rope_scaling::yarn) return 1;
        return attention_factor.value_or(factor > 1 ? static_cast<float>(1 + 0.1 * std::log(double{factor})) : 1);
    }

    /// What latent attention multiplies its scores by, since `scale` reaches only the turned part of a head.
    [[nodiscard]] float score_factor() const {
        const double root = factor > 1 ? 1 + 0.1 * mscale_all_dim * std::log(double{factor}) : 1;
        return static_cast<float>(root * root);
    }

    /// How many elements of a head turn.
    [[nodiscard]] std::size_t rotated_of(std::size_t head_size) const { return rotated > 0 ? rotated : head_size; }

    /// Radians per position for each pair that turns. Throws value_error if a setting is out of range.
    [[nodiscard]] std::vector<float> frequencies(std::size_t head_size) const {
        return divided_by(divisors, rotated_of(head_size));
    }

    /// The same for a sequence that may grow beyond `original_context`. Only longrope's differ.
    [[nodiscard]] std::vector<float> long_frequencies(std::size_t head_size) const {
        return divided_by(scaling == rope_scaling::longrope ? long_divisors : divisors, rotated_of(head_size));
    }

private:
    static constexpr double turn = 2 * std::numbers::pi;

    [[nodiscard]] std::vector<float> divided_by(const std::vector<float>& own, std::size_t size) const {
        check(size / 2);
        std::vector<float> result(size / 2);
        for (std::size_t i = 0; i < result.size() - still_pairs; ++i) {
            // Rounded to f32 at the same places as in transformers, or long contexts would drift from it.
            const float exponent = static_cast<float>(2 * i) / static_cast<float>(size);
            const float plain = 1 / static_cast<float>(std::pow(double{theta}, double{exponent}));
            const double stretched = share_stretched(i, plain, size);
            result[i] = static_cast<float>(plain * (1 - stretched + stretched / factor) / (own.empty() ? 1 : own[i]));
        }
        return result;
    }

    /// 0 for a pair that keeps its frequency, and 1 for a pair whose frequency is divided by `factor`.
    [[nodiscard]] double share_stretched(std::size_t pair, double frequency, std::size_t head_size) const {
        const auto context = static_cast<double>(original_context);
        if (scaling == rope_scaling::llama3)
            return 1 - std::clamp((context * frequency / turn - low_freq_factor) / (high_freq_factor - low_freq_factor),
                                  0.0, 1.0);
        if (scaling != rope_scaling::yarn) return scaling == rope_scaling::linear ? 1 : 0;
        const auto size = static_cast<double>(head_size);
        const auto pair_with_turns = [&](double turns) {
            return size * std::log(context / (turn * turns)) / (2 * std::log(double{theta}));
        };
        const double low =
            std::max(truncate ? std::floor(pair_with_turns(beta_fast)) : pair_with_turns(beta_fast), 0.0);
        const double high =
            std::min(truncate ? std::ceil(pair_with_turns(beta_slow)) : pair_with_turns(beta_slow), size - 1);
        return std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    }

    void check(std::size_t pairs) const {
        const auto above = [](std::string_view name, float value, float least) {
            if (!(std::isfinite(value) && value > least))
                detail::fail<value_error>("rope: ", name, " is ", value, ", but it must be finite and above ", least);
        };
        above("theta", theta, 1);
        above("factor", factor, 0);
        above("attention_factor", scale(), 0);
        above("beta_fast", beta_fast, 0);
        above("beta_slow", beta_slow, 0);
        above("low_freq_factor", low_freq_factor, 0);
        above("high_freq_factor", high_freq_factor, low_freq_factor);
        above("the factor of the scores", score_factor(), 0);
        above("query_beta", query_beta, -1);
        if ((scaling != rope_scaling::none && scaling != rope_scaling::linear) || query_beta != 0)
            above("original_context", static_cast<float>(original_context), 0);
        for (const std::vector<float>* list : {&divisors, &long_divisors}) {
            for (const float divisor : *list) above("a frequency's divisor", divisor, 0);
            if (!list->empty() && list->size() != pairs)
                detail::fail<value_error>("rope: there are ", list->size(), " divisors for ", pairs, " frequencies");
        }
        if (still_pairs > pairs)
            detail::fail<value_error>("rope: still_pairs is ", still_pairs, ", but there are only ", pairs, " pairs");
    }
};

namespace nn {

/// The settings that only some families' files have, for `rope_keys`.
struct rope_extras {
    /// If not 0, `partial_rotary_factor` and GGUF's `rope.dimension_count` give `rotated`, and this is the default.
    double rotated_share = 0;
    bool sections = false;      ///< interleaved M-RoPE
    bool longrope = false;      ///< the only scaling, also when it is called su or yarn
    bool query_beta = false;    ///< `llama_4_scaling_beta`, and in GGUF `mscale_all_dim` as it is
    bool score_factor = false;  ///< `mscale_all_dim`, of which GGUF has a tenth
    std::string_view gguf_size = "rope.dimension_count";
};

}  // namespace nn

}  // namespace weft
