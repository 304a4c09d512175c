// Winograd's minimal filtering down the rows of an image, in exact integers.
//
// Eight input rows give six output rows of a filter 3 high, or four of one 5 high, for eight products where the plain
// sum takes 18 or 20. The points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. All is scaled so that the result comes
// 360 times over, which clears the fractions; transformed inputs (up to 50 * 255) and weights (up to 100 * 127) still
// fit 16 bits. Sums may wrap, since all is exact modulo 2^32: the result is the plain sum's, to the bit.
#pragma once

#include <weft/cpu/simd/simd.hpp>
#include <weft/expr/image.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

using wrapping_ints = xsimd::batch<std::uint32_t, simd::ints::arch_type>;

inline constexpr std::size_t winograd_points = 8;

constexpr std::size_t winograd_rows(std::size_t filter_height) { return winograd_points + 1 - filter_height; }

/// `reach` is the greatest size of a sum of products. Eight times that must fit 32 bits.
inline bool suits_winograd(const image_window& window, double reach) {
    return (window.y.size == 3 || window.y.size == 5) && window.y.stride == 1 && window.y.dilation == 1 &&
           window.x.dilation == 1 && reach < 1 << 28;
}

/// One point's transform of a column of an odd number of weights, which are `stride` apart. The last three points are
/// the reciprocals of 2, -2 and 0, and so take the column upside down.
inline float winograd_weight(std::size_t point, const float* column, std::size_t height, std::size_t stride) {
    constexpr std::array<float, winograd_points> at{0, 1, -1, 2, -2, 2, -2, 0}, factor{90, -20, -20, 1, 1, 1, 1, 90};
    float value = 0;
    for (std::size_t k = 0; k < height; ++k)
        value = value * at[point] + column[(point < 5 ? height - 1 - k : k) * stride];
    return factor[point] * value;
}

/// Transforms eight rows, `stride` apart, into eight more. The stride is a multiple of a vector.
template <class Short>
void winograd_inputs(const Short* rows, std::size_t stride, Short* out) {
    using shorts = xsimd::batch<Short, simd::ints::arch_type>;
    const auto times = [](Short factor, shorts v) WEFT_INLINE_LAMBDA { return shorts(factor) * v; };
    for (std::size_t i = 0; i < stride; i += shorts::size) {
        std::array<shorts, winograd_points> d;
        WEFT_UNROLL
        for (std::size_t p = 0; p < winograd_points; ++p) d[p] = shorts::load_unaligned(rows + p * stride + i);
        const auto put = [&](std::size_t p, shorts v) WEFT_INLINE_LAMBDA { v.store_unaligned(out + p * stride + i); };
        const auto put_pair = [&](std::size_t p, shorts even, shorts odd) WEFT_INLINE_LAMBDA {
            put(p, even + odd);
            put(p + 1, even - odd);
        };
        const shorts five_3 = times(5, d[3]), five_4 = times(5, d[4]);
        put(0, times(4, d[0] - d[6]) + times(21, d[4] - d[2]));
        put_pair(1, times(4, d[2] + d[6]) - times(17, d[4]), times(4, d[1] + d[5]) - times(17, d[3]));
        put_pair(3, d[2] - five_4 + times(4, d[6]), times(2, d[1] - five_3 + times(4, d[5])));
        put_pair(5, times(2, times(4, d[2]) - five_4 + d[6]), times(4, d[1]) - five_3 + d[5]);
        put(7, times(4, d[7] - d[1]) + times(21, d[3] - d[5]));
    }
}

/// The sums of Rows output rows, from the eight points' sums.
template <std::size_t Rows>
WEFT_INLINE std::array<simd::ints, Rows> winograd_outputs(const std::array<wrapping_ints, winograd_points>& m) {
    const std::array<wrapping_ints, 2> ones{m[1] + m[2], m[1] - m[2]}, twos{m[3] + m[4], m[3] - m[4]},
        halves{m[5] + m[6], m[5] - m[6]};
    constexpr std::uint32_t inverse = 0xa4fa4fa5;
    static_assert(45 * inverse == 1, "multiplying by it divides by 45, and a shift takes the other 8 of 360");
    std::array<simd::ints, Rows> sums;
    WEFT_UNROLL
    for (std::size_t row = 0; row < Rows; ++row) {
        wrapping_ints y = ones[row % 2] + (twos[row % 2] << static_cast<int>(row)) +
                          (halves[row % 2] << static_cast<int>(Rows - 1 - row));
        if (row == 0) y += m[0];
        if (row == Rows - 1) y += m[7];
        sums[row] = std::bit_cast<simd::ints>(y * wrapping_ints(inverse)) >> 3;
    }
    return sums;
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
