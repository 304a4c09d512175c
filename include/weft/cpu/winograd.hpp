// Winograd's minimal filtering down the rows of an image, in exact integers.
//
// Six input rows give four output rows of a filter 3 high, or two of one 5 high, for six products where the plain sum
// takes 12 or 10. The points are 0, 1, -1, 2, -2 and infinity. Weights are taken 24 times, which clears the fractions;
// transformed inputs (up to 10 * 255) and weights (up to 31 * 127) then fit 16 bits. Sums may wrap, since all is exact
// modulo 2^32: the result is the plain sum's, to the bit.
#pragma once

#include <weft/cpu/simd/simd.hpp>
#include <weft/expr/image.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

using wrapping_ints = xsimd::batch<std::uint32_t, simd::ints::arch_type>;

inline constexpr std::size_t winograd_points = 6;

constexpr std::size_t winograd_rows(std::size_t filter_height) { return winograd_points + 1 - filter_height; }

/// `reach` is the greatest size of a sum of products. Eight times that must fit 32 bits.
inline bool suits_winograd(const image_window& window, double reach) {
    return (window.y.size == 3 || window.y.size == 5) && window.y.stride == 1 && window.y.dilation == 1 &&
           window.x.dilation == 1 && reach < 1 << 28;
}

/// One point's transform of a column of `height` weights, which are `stride` apart.
inline float winograd_weight(std::size_t point, const float* column, std::size_t height, std::size_t stride) {
    if (point + 1 == winograd_points) return 24 * column[(height - 1) * stride];
    constexpr std::array<float, 5> at{0, 1, -1, 2, -2}, factor{6, -4, -4, 1, 1};
    float value = 0;
    for (std::size_t k = height; k-- > 0;) value = value * at[point] + column[k * stride];
    return factor[point] * value;
}

/// Transforms six rows, `stride` apart, into six more. The stride is a multiple of a vector.
inline void winograd_inputs(const std::int16_t* rows, std::size_t stride, std::int16_t* out) {
    using shorts = xsimd::batch<std::int16_t, simd::ints::arch_type>;
    const auto twice = [](shorts v) WEFT_INLINE_LAMBDA { return v + v; };
    for (std::size_t i = 0; i < stride; i += shorts::size) {
        std::array<shorts, winograd_points> d;
        WEFT_UNROLL
        for (std::size_t p = 0; p < winograd_points; ++p) d[p] = shorts::load_unaligned(rows + p * stride + i);
        const shorts even_1 = d[4] - twice(twice(d[2])), odd_1 = d[3] - twice(twice(d[1]));
        const shorts even_2 = d[4] - d[2], odd_2 = twice(d[3] - d[1]);
        const std::array<shorts, winograd_points> points{
            twice(twice(d[0] - d[2])) + even_2, even_1 + odd_1, even_1 - odd_1, even_2 + odd_2, even_2 - odd_2,
            d[5] - d[3] - twice(odd_2)};
        WEFT_UNROLL
        for (std::size_t p = 0; p < winograd_points; ++p) points[p].store_unaligned(out + p * stride + i);
    }
}

/// The sums of Rows output rows, from the six points' sums.
template <std::size_t Rows>
WEFT_INLINE std::array<simd::ints, Rows> winograd_outputs(const std::array<wrapping_ints, winograd_points>& m) {
    const wrapping_ints even_1 = m[1] + m[2], odd_1 = m[1] - m[2], even_2 = m[3] + m[4], odd_2 = m[3] - m[4];
    std::array<wrapping_ints, 4> y{m[0] + even_1 + even_2, odd_1 + odd_2 + odd_2, even_1 + (even_2 << 2),
                                   odd_1 + (odd_2 << 3)};
    y[Rows - 1] += m[5];
    const wrapping_ints third(0xaaaaaaabU);  // 3 times this is 1, modulo 2^32
    std::array<simd::ints, Rows> sums;
    WEFT_UNROLL
    for (std::size_t row = 0; row < Rows; ++row) sums[row] = std::bit_cast<simd::ints>(y[row] * third) >> 3;
    return sums;
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
