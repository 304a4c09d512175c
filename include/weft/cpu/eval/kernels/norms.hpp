// Norms and softmax. The order of every sum depends on the length of a row alone, so neither threads nor alignment can
// change a bit.
#pragma once

#include <weft/cpu/simd/math.hpp>
#include <weft/expr/normalise.hpp>

#include <cmath>
#include <limits>

namespace weft {
namespace detail::inline WEFT_ISA {

template <class = void>
float sum_of(std::span<const float> x) {
    return simd::fold(
        x.size(), 0, [&](simd::floats sum, auto chunk) { return sum + chunk.load(x); }, simd::plus);
}

template <class = void>
WEFT_INLINE float sum_of_squares(std::span<const float> x) {
    const auto add_square = [&](simd::floats sum, auto chunk) { return simd::fma(chunk.load(x), chunk.load(x), sum); };
    return simd::fold(x.size(), 0, add_square, simd::plus);
}

}  // namespace detail::inline WEFT_ISA

/// out = x * gain / sqrt(mean(x^2) + eps)
template <>
struct kernel<detail::rms_norm_op, host_memory> {
    static constexpr bool in_place = true;

    template <class = void>
    [[gnu::noinline]] static void run(const detail::rms_norm_op& op, std::span<float> out, std::span<const float> x,
                                      std::span<const float> gain) {
        const simd::floats scale(1 / std::sqrt(detail::sum_of_squares(x) / static_cast<float>(x.size()) + op.eps));
        simd::for_each_chunk(x.size(), [&](auto chunk) { chunk.store(out, chunk.load(x) * scale * chunk.load(gain)); });
    }
};

/// out = (x - mean) / sqrt(variance + eps) * gain + bias. The variance takes a second pass, so a large mean is
/// harmless.
template <>
struct kernel<detail::layer_norm_op, host_memory> {
    static constexpr bool in_place = true;

    template <class = void>
    [[gnu::noinline]] static void run(const detail::layer_norm_op& op, std::span<float> out, std::span<const float> x,
                                      std::span<const float> gain, std::span<const float> bias) {
        const std::size_t n = x.size();
        const simd::floats mean(detail::sum_of(x) / static_cast<float>(n));
        const auto add_square = [&](simd::floats sum, auto chunk) {
            const simd::floats centred = chunk.padded(chunk.load(x) - mean, 0);
            return simd::fma(centred, centred, sum);
        };
        const simd::floats scale(1 /
                                 std::sqrt(simd::fold(n, 0, add_square, simd::plus) / static_cast<float>(n) + op.eps));
        simd::for_each_chunk(n, [&](auto chunk) {
            chunk.store(out, simd::fma(simd::product(chunk.load(x) - mean, scale), chunk.load(gain), chunk.load(bias)));
        });
    }
};

/// out = x / max(sqrt(sum(x^2)), eps)
template <>
struct kernel<detail::l2_norm_op, host_memory> {
    static constexpr bool in_place = true;

    template <class = void>
    [[gnu::noinline]] static void run(const detail::l2_norm_op& op, std::span<float> out, std::span<const float> x) {
        const simd::floats scale(1 / std::max(std::sqrt(detail::sum_of_squares(x)), op.eps));
        simd::for_each_chunk(x.size(), [&](auto chunk) { chunk.store(out, chunk.load(x) * scale); });
    }
};

/// out = exp(x - max) / sum(exp(x - max))
template <>
struct kernel<detail::softmax_op, host_memory> {
    static constexpr bool in_place = true;

    template <class = void>
    [[gnu::noinline]] static void run(const detail::softmax_op& /*op*/, std::span<float> out,
                                      std::span<const float> x) {
        const std::size_t n = x.size();
        constexpr float lowest = std::numeric_limits<float>::lowest();  // finite, so that -infinity minus it is not NaN
        const auto raise = [&](simd::floats top, auto chunk) {
            return simd::greater(top, chunk.padded(chunk.load(x), lowest));
        };
        const simd::floats top(simd::fold(n, lowest, raise, simd::greater));
        simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, simd::exp(chunk.load(x) - top)); });
        const float total = detail::sum_of(out);
        const simd::floats scale(total == 0 ? 0 : 1 / total);
        simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, chunk.load(out) * scale); });
    }
};

}  // namespace weft
