// The frequencies of rotary position embedding, and the ways of stretching them to a longer context.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

namespace weft {

enum class rope_scaling { none, linear, llama3, yarn };

/// The names are those of transformers' `rope_parameters`.
struct rope_config {
    float theta = 10000;
    rope_scaling scaling = rope_scaling::none;
    float factor = 1;
    std::size_t original_context = 0;                      ///< llama3 and yarn: the context before it was stretched
    float low_freq_factor = 1, high_freq_factor = 4;       ///< llama3
    float beta_fast = 32, beta_slow = 1;                   ///< yarn
    bool truncate = true;                                  ///< yarn: whether its ramp starts and ends on whole pairs
    std::optional<float> attention_factor = std::nullopt;  ///< yarn: by default 1 + 0.1 ln(factor)
    std::vector<float> divisors = {};                      ///< none, or one for each frequency, as GGUF stores llama3's

    bool operator==(const rope_config&) const = default;

    /// What the rotated queries and keys are multiplied by.
    [[nodiscard]] float scale() const {
        if (scaling != rope_scaling::yarn) return 1;
        return attention_factor.value_or(factor > 1 ? static_cast<float>(1 + 0.1 * std::log(double{factor})) : 1);
    }

    /// Radians per position for each of a head's pairs. Throws value_error if a setting is out of range.
    [[nodiscard]] std::vector<float> frequencies(std::size_t head_size) const {
        check(head_size / 2);
        std::vector<float> result(head_size / 2);
        for (std::size_t i = 0; i < result.size(); ++i) {
            // Rounded to f32 at the same places as in transformers, or long contexts would drift from it.
            const float exponent = static_cast<float>(2 * i) / static_cast<float>(head_size);
            const float plain = 1 / static_cast<float>(std::pow(double{theta}, double{exponent}));
            const double stretched = share_stretched(i, plain, head_size);
            result[i] =
                static_cast<float>(plain * (1 - stretched + stretched / factor) / (divisors.empty() ? 1 : divisors[i]));
        }
        return result;
    }

private:
    static constexpr double turn = 2 * std::numbers::pi;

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
        if (scaling == rope_scaling::llama3 || scaling == rope_scaling::yarn)
            above("original_context", static_cast<float>(original_context), 0);
        for (const float divisor : divisors) above("a frequency's divisor", divisor, 0);
        if (!divisors.empty() && divisors.size() != pairs)
            detail::fail<value_error>("rope: there are ", divisors.size(), " divisors for ", pairs, " frequencies");
    }
};

}  // namespace weft
