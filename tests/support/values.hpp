// Seeded inputs and the error of results, with no executor.
#pragma once

#include <weft/tensor/tensor.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace weft::test {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Roughly normal values, the same with any standard library.
inline void fill_normal(std::span<float> values, std::uint64_t seed, float deviation = 1) {
    std::uint64_t state = seed * 0x9e3779b97f4a7c15U + 1;
    for (float& value : values) {
        double sum = 0;
        for (int i = 0; i < 3; ++i) {
            state = state * 6364136223846793005U + 1442695040888963407U;
            sum += static_cast<double>(state >> 40) / (1 << 23) - 1;
        }
        value = static_cast<float>(sum) * deviation;
    }
}

template <std::integral... Sizes>
auto normal(std::uint64_t seed, Sizes... sizes) {
    tensor<f32, (static_cast<void>(sizeof(Sizes)), dyn)...> x(sizes...);
    fill_normal({x.data(), x.size()}, seed);
    return x;
}

/// A dense tensor's elements, in float64.
template <class T, std::size_t... Extents>
std::vector<double> dense_values(const tensor<T, Extents...>& x) {
    std::vector<float> decoded(x.size());
    decode<T>({reinterpret_cast<const std::byte*>(x.data()), x.bytes()}, decoded);
    return {decoded.begin(), decoded.end()};
}

/// The greatest difference, relative where the right value is above 1. A NaN or another length gives infinity.
inline double max_error(const std::vector<double>& got, const std::vector<double>& right) {
    if (got.size() != right.size()) return HUGE_VAL;
    double worst = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
        const double error = got[i] == right[i] ? 0 : std::abs(got[i] - right[i]) / std::max(1.0, std::abs(right[i]));
        worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
    }
    return worst;
}

}  // namespace weft::test
