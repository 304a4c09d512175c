// The gated delta rule as plain float64 loops, and inputs for it.
#pragma once

#include <support/values.hpp>

#include <cmath>

namespace weft::test {

/// Each is in its usual range.
struct delta_case {
    delta_case(std::size_t tokens, std::size_t key_heads, std::size_t key_size, std::size_t heads, std::size_t size)
        : q(normal(1, tokens, key_heads, key_size)),
          k(normal(2, tokens, key_heads, key_size)),
          v(normal(3, tokens, heads, size)),
          start(normal(4, heads, key_size, size)),
          decay(normal(5, tokens, heads)),
          rate(normal(6, tokens, heads)) {
        for (auto* keys : {&q, &k})
            for (float& one : std::span(keys->data(), keys->size()))
                one = std::tanh(one) / std::sqrt(static_cast<float>(key_size));
        for (auto* gates : {&decay, &rate})
            for (float& one : std::span(gates->data(), gates->size())) one = 1 / (1 + std::exp(-one));
    }

    /// The results. It advances `state`.
    [[nodiscard]] std::vector<double> plain(std::vector<double>& state) const {
        const auto [tokens, heads, size] = v.shape();
        const std::size_t keys = k.extent(2);
        std::vector<double> y(v.size());
        for (std::size_t at = 0; at < y.size(); ++at) {
            const std::size_t row = at / size;
            const std::size_t first_key = row / (heads / k.extent(1)) * keys;
            double* column = &state[row % heads * keys * size + at % size];
            double change = v.data()[at];
            for (std::size_t i = 0; i < keys; ++i) {
                column[i * size] *= decay.data()[row];
                change -= k.data()[first_key + i] * column[i * size];
            }
            for (std::size_t i = 0; i < keys; ++i) {
                column[i * size] += change * rate.data()[row] * k.data()[first_key + i];
                y[at] += q.data()[first_key + i] * column[i * size];
            }
        }
        return y;
    }

    tensor<f32, dyn, dyn, dyn> q, k, v, start;
    tensor<f32, dyn, dyn> decay, rate;
};

}  // namespace weft::test
