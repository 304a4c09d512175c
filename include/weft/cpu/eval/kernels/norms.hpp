// Norms and softmax. The order of every sum depends on the length of a row alone, so neither threads nor alignment can
// change a bit.
#pragma once

#include <weft/cpu/axes/softmax.hpp>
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

/// out = exp(x - max) / sum(exp(x - max)), or (x - max) - log(sum(exp(x - max)))
template <bool Log>
struct kernel<detail::softmax_op<Log>, host_memory> {
    static constexpr bool in_place = true;

    [[gnu::noinline]] static void run(const detail::softmax_op<Log>& /*op*/, std::span<float> out,
                                      std::span<const float> x) {
        const std::size_t n = x.size();
        constexpr float least = -std::numeric_limits<float>::infinity();
        const auto raise = [&](simd::floats top, auto chunk) {
            return simd::greater(top, chunk.padded(chunk.load(x), least));
        };
        const simd::floats top = detail::softmax_shift<Log>(simd::fold(n, least, raise, simd::greater));
        if constexpr (Log) {
            const auto add = [&](simd::floats sum, auto chunk)
                                 WEFT_INLINE_LAMBDA { return sum + chunk.padded(simd::exp(chunk.load(x) - top), 0); };
            const simd::floats norm = detail::softmax_norm<Log>(simd::fold(n, 0, add, simd::plus));
            simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, chunk.load(x) - top - norm); });
        } else {
            simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, simd::exp(chunk.load(x) - top)); });
            const float total = detail::sum_of(out);
            const simd::floats scale(total == 0 ? 0 : 1 / total);
            simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, chunk.load(out) * scale); });
        }
    }

    template <class X>
    static void place(detail::engine& cpu, const detail::strided& to, const X& x) {
        const std::size_t rows = detail::row_count(x.shape());
        if (to.columns() >= simd::lanes || rows < 2 * simd::lanes || !to.is_dense_f32())
            return detail::store_all(cpu, std::array{detail::assignment{to, detail::erase(x)}});
        detail::statement pass(cpu);
        detail::softmax_of_short_rows<Log>(pass, detail::words_of<f32>(std::get<0>(x.args), pass), rows, to.columns(),
                                           reinterpret_cast<float*>(to.data));
    }
};

template <bool Log>
struct kernel<detail::softmax_along_op<Log>, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& x, float* out) {
        detail::softmax_along<Log>(pass, detail::words_of<f32>(std::get<0>(x.args), pass), x.shape(), x.op.axes, out);
    }
};

}  // namespace weft
