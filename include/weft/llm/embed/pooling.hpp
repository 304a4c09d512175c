// Turns the states of a text's tokens into one vector.
#pragma once

#include <weft/llm/checkpoint/embedding_settings.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>

namespace weft::detail {

/// out = the pool of the rows of `states` from row `first` on, of which there is at least one. A row is as wide as
/// `out`. Each element is summed down its own column, so nothing but the text's own states can change a bit.
inline void pool(pooling_mode mode, std::span<const float> states, std::size_t first, std::span<double> out) {
    const std::size_t width = out.size(), rows = states.size() / width;
    const auto row = [&](std::size_t index) { return states.subspan(index * width, width); };
    std::ranges::copy(row(mode == pooling_mode::last_token ? rows - 1 : first), out.begin());
    if (mode == pooling_mode::first_token || mode == pooling_mode::last_token) return;
    if (mode == pooling_mode::max) {
        for (std::size_t index = first + 1; index < rows; ++index)
            std::ranges::transform(out, row(index), out.begin(), [](double a, double b) { return std::max(a, b); });
        return;
    }

    std::ranges::fill(out, 0.0);
    double total = 0;
    for (std::size_t index = first; index < rows; ++index) {
        const double weight = mode == pooling_mode::weighted_mean ? static_cast<double>(index + 1) : 1.0;
        const std::span<const float> state = row(index);
        for (std::size_t i = 0; i < width; ++i) out[i] += weight * state[i];
        total += weight;
    }
    const double divisor = mode == pooling_mode::root_mean ? std::sqrt(total) : total;
    for (double& value : out) value /= divisor;
}

/// Scales a vector to length 1. As in PyTorch, zeros stay zeros.
inline void normalize_vector(std::span<double> vector) {
    constexpr double least_length = 1e-12;
    const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
    for (double& value : vector) value /= std::max(length, least_length);
}

}  // namespace weft::detail
