// Pools rows of floats: first down a window's rows, then along its columns. Both layouts fold in that order.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/pooling.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// out = the fold of `count` runs of n, which are `stride` apart. Out may be the first of them.
template <class Fold>
WEFT_INLINE void fold_runs(const float* runs, std::size_t count, std::size_t stride, std::size_t n, float* out,
                           Fold fold) {
    simd::for_each_chunk(n, [&](auto chunk) WEFT_INLINE_LAMBDA {
        simd::floats total = chunk.load(runs);
        for (std::size_t i = 1; i < count; ++i) total = fold(total, chunk.load(runs + i * stride));
        chunk.store(out, total);
    });
}

/// One row of the result, [positions][inner], from `count` rows of [width][inner]. `folded` has room for one of those.
template <class Fold>
[[gnu::noinline]] void pool_row(const float* rows, std::size_t count, std::size_t width, std::size_t inner,
                                const window_axis x, float* folded, float* out, Fold fold) {
    if (count > 1) fold_runs(rows, count, width * inner, width * inner, folded, fold);
    const float* row = count > 1 ? folded : rows;
    for (std::size_t position = 0, positions = x.positions(width); position < positions; ++position) {
        const auto [first, end] = x.covered(position, width);
        if (inner > 1) {
            fold_runs(row + first * inner, end - first, inner, inner, out + position * inner, fold);
        } else {
            simd::floats total(row[first]);
            for (std::size_t i = first + 1; i < end; ++i) total = fold(total, simd::floats(row[i]));
            out[position] = simd::to_array(total)[0];
        }
    }
}

/// Pools a dense batch. Codes are pooled as floats, less their zero point, which is exact.
template <class In, class Out>
void pool_images(statement& pass, const pooling& how, const image_shape& in, const In* from, Out* to) {
    const window_axis y = how.window.y, x = how.window.x;
    const std::size_t inner = in.layout == channels_last ? in.channels : 1;
    const std::size_t height = y.positions(in.height);
    const std::size_t in_row = in.width * inner, out_row = x.positions(in.width) * inner;
    const std::size_t decoded = pass.reserve(std::same_as<In, f32> ? 0 : std::min(y.size, in.height) * in_row);
    const std::size_t folded = pass.reserve(in_row), pooled = pass.reserve(round_up(out_row, simd::lanes));
    const simd::floats zero(static_cast<float>(how.zero_point)), area(static_cast<float>(y.size * x.size));

    pass.for_each(
        in.count * in.channels / inner * height, y.size * in_row, [&](std::size_t row, const workspace& work) {
            const auto [first, end] = y.covered(row % height, in.height);
            const In* stored = from + (row / height * in.height + first) * in_row;
            const float* rows = work.floats + decoded;
            if constexpr (std::same_as<In, f32>) {
                rows = stored;
            } else {
                float* values = work.floats + decoded;
                read_values<In>(reinterpret_cast<const std::byte*>(stored), 1, 0, (end - first) * in_row, values);
                if (how.zero_point != 0)
                    simd::for_each_chunk((end - first) * in_row,
                                         [&](auto chunk) { chunk.store(values, chunk.load(values) - zero); });
            }
            float* out = work.floats + pooled;
            if (how.mean) {
                pool_row(rows, end - first, in.width, inner, x, work.floats + folded, out, simd::plus);
                simd::for_each_chunk(out_row, [&](auto chunk) {
                    const simd::floats mean = simd::divide(chunk.load(out), area);
                    chunk.store(out, std::same_as<In, f32> ? mean : simd::round_within(mean, -255.0F, 255.0F) + zero);
                });
            } else {
                pool_row(rows, end - first, in.width, inner, x, work.floats + folded, out, simd::maximum);
            }
            write_values<Out>(reinterpret_cast<std::byte*>(to + row * out_row), 1, 0, out_row, out);
        });
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
