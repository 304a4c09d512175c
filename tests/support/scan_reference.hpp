// The causal convolution and Mamba-2's recurrence by their definitions, in float64.
#pragma once

#include <support/values.hpp>

#include <cmath>
#include <cstddef>
#include <vector>

namespace weft::test::scan_reference {

/// x is [tokens, channels] and taps [channels, width]. `state` is advanced.
inline std::vector<double> plain_causal_conv(const std::vector<double>& x, const std::vector<double>& taps,
                                             std::size_t channels, std::vector<double>& state) {
    const std::size_t width = taps.size() / channels;
    std::vector<double> history = state;
    history.insert(history.end(), x.begin(), x.end());
    std::vector<double> y(x.size());
    for (std::size_t i = 0; i < y.size(); ++i)
        for (std::size_t k = 0; k < width; ++k) y[i] += taps[i % channels * width + k] * history[i + k * channels];
    state.assign(history.begin() + static_cast<std::ptrdiff_t>(x.size()), history.end());
    return y;
}

/// Seeded inputs of mamba2_scan, with decays from near 0 to near 1.
struct mamba2_case {
    tensor<f32, dyn, dyn, dyn> x, b, c, start;
    tensor<f32, dyn, dyn> dt;
    tensor<f32, dyn> a, skip;

    mamba2_case(std::size_t tokens, std::size_t heads, std::size_t size, std::size_t groups, std::size_t state_size)
        : x(normal(1, tokens, heads, size)),
          b(normal(2, tokens, groups, state_size)),
          c(normal(3, tokens, groups, state_size)),
          start(normal(4, heads, state_size, size)),
          dt(normal(5, tokens, heads)),
          a(normal(6, heads)),
          skip(normal(7, heads)) {
        for (float& step : std::span(dt.data(), dt.size())) step = std::abs(step) / 4;
        for (float& rate : std::span(a.data(), a.size())) rate = -std::exp(2 * rate);
        for (float& value : std::span(c.data(), c.size())) value /= std::sqrt(static_cast<float>(state_size));
    }

    /// The result. `state` is advanced.
    [[nodiscard]] std::vector<double> plain(std::vector<double>& state) const {
        const auto [heads, state_size, size] = start.shape();
        std::vector<double> y(x.size());
        for (std::size_t i = 0; i < y.size(); ++i) {
            const std::size_t token = i / size / heads, head = i / size % heads;
            const std::size_t of_group = (token * b.extent(1) + head / (heads / b.extent(1))) * state_size;
            const double step = dt.data()[i / size], input = x.data()[i];
            const double decay = std::exp(step * a.data()[head]);
            y[i] = skip.data()[head] * input;
            for (std::size_t n = 0; n < state_size; ++n) {
                double& entry = state[(head * state_size + n) * size + i % size];
                entry = decay * entry + step * input * b.data()[of_group + n];
                y[i] += entry * c.data()[of_group + n];
            }
        }
        return y;
    }
};

}  // namespace weft::test::scan_reference
