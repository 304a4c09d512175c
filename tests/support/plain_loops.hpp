// Plain loops for products, conv1d and random tensors, which the CPU's and the GPU's tests share.
#pragma once

#include <weft/expr/conv1d.hpp>
#include <weft/expr/creation/philox.hpp>

#include <cmath>
#include <cstdint>
#include <vector>

namespace weft::test {

/// Seeded choices.
class chooser {
public:
    explicit chooser(std::uint64_t seed) : state_(seed) {}

    std::size_t below(std::size_t limit) {
        state_ = state_ * 6364136223846793005U + 1442695040888963407U;
        return (state_ >> 32) % limit;
    }
    std::size_t among(std::initializer_list<std::size_t> choices) { return choices.begin()[below(choices.size())]; }

private:
    std::uint64_t state_;
};

/// Row-major [batches, m, k] times [batches, k, n], where a side with one matrix's elements broadcasts.
/// With Number = std::uint32_t, it wraps.
template <class Number>
std::vector<Number> plain_product(const std::vector<Number>& a, const std::vector<Number>& b, std::size_t batches,
                                  std::size_t m, std::size_t k, std::size_t n) {
    std::vector<Number> out(batches * m * n);
    for (std::size_t row = 0; row < batches * m; ++row)
        for (std::size_t j = 0; j < n; ++j)
            for (std::size_t i = 0; i < k; ++i)
                out[row * n + j] += a[(row * k + i) % a.size()] * b[((row / m * k + i) * n + j) % b.size()];
    return out;
}

/// `bias` may be empty.
inline std::vector<double> plain_conv1d(const std::vector<double>& x, const shape<3>& x_shape,
                                        const std::vector<double>& w, const shape<3>& w_shape,
                                        const std::vector<double>& bias, const conv1d_options& options) {
    const auto [batches, channels, length] = x_shape;
    const auto [outputs, inputs, taps] = w_shape;
    std::vector<double> y;
    for (std::size_t row = 0; row < batches * outputs; ++row) {
        const std::size_t o = row % outputs;
        const std::size_t first = row / outputs * channels + o / (outputs / options.groups) * inputs;
        for (std::size_t start = 0; start + (taps - 1) * options.dilation < length + 2 * options.padding;
             start += options.stride) {
            double sum = bias.empty() ? 0 : bias[o];
            for (std::size_t term = 0; term < inputs * taps; ++term) {
                const std::size_t at = start + term % taps * options.dilation;
                if (at >= options.padding && at < options.padding + length)
                    sum += w[o * inputs * taps + term] * x[(first + term / taps) * length + at - options.padding];
            }
            y.push_back(sum);
        }
    }
    return y;
}

/// Word `index` of the stream that docs/creating.md describes.
inline std::uint32_t random_word(std::uint64_t seed, std::uint32_t family, std::size_t index) {
    return detail::philox<std::uint32_t>({static_cast<std::uint32_t>(index / 4), 0, family, 0}, seed)[index % 4];
}

inline std::vector<double> plain_rand(std::uint64_t seed, std::size_t count) {
    std::vector<double> all;
    for (std::size_t i = 0; i < count; ++i) all.push_back((random_word(seed, 0, i) >> 8) * 0x1p-24);
    return all;
}

inline std::vector<double> plain_randn(std::uint64_t seed, std::size_t count) {
    std::vector<double> all;
    for (std::size_t i = 0; i < count; ++i) {
        const double fraction = (static_cast<float>(random_word(seed, 1, i / 2 * 2) >> 1) + 0.5F) * 0x1p-31;
        const double angle = random_word(seed, 1, i / 2 * 2 + 1) * 0x1p-31 * M_PI;
        all.push_back(std::sqrt(-2 * std::log(fraction)) * (i % 2 == 0 ? std::cos(angle) : std::sin(angle)));
    }
    return all;
}

inline std::vector<std::int32_t> plain_randint(std::uint64_t seed, std::int64_t low, std::int64_t high,
                                               std::size_t count) {
    const auto range = static_cast<std::uint64_t>(high - low);
    std::vector<std::int32_t> all;
    for (std::size_t i = 0; i < count; ++i) {
        const std::uint64_t scaled =
            random_word(seed, 2, 2 * i) * range + (random_word(seed, 2, 2 * i + 1) * range >> 32);
        all.push_back(static_cast<std::int32_t>(low + static_cast<std::int64_t>(scaled >> 32)));
    }
    return all;
}

}  // namespace weft::test
