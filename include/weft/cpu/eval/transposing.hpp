// Transposes four-byte elements in registers. Their bits are kept, so they need not be floats.
#pragma once

#include <weft/cpu/simd/simd.hpp>

#include <algorithm>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

using vector_square = std::array<simd::floats, simd::lanes>;

/// Lane j of vector i becomes lane i of vector j.
WEFT_INLINE void transpose_square(vector_square& vectors) {
    constexpr std::size_t half = simd::lanes / 2;
    WEFT_UNROLL
    for (std::size_t round = 1; round < simd::lanes; round *= 2) {
        vector_square zipped;
        WEFT_UNROLL
        for (std::size_t i = 0; i < half; ++i) {
            zipped[2 * i] = simd::zip_low(vectors[i], vectors[i + half]);
            zipped[2 * i + 1] = simd::zip_high(vectors[i], vectors[i + half]);
        }
        vectors = zipped;
    }
}

/// to[row * to_stride + column] = from[column * from_stride + row]. The two must not overlap.
template <class = void>
[[gnu::noinline]] void transpose_words(float* to, std::size_t to_stride, const float* from, std::size_t from_stride,
                                       std::size_t rows, std::size_t columns) {
    constexpr std::size_t lanes = simd::lanes;
    if (rows < lanes || columns < lanes) {
        for (std::size_t row = 0; row < rows; ++row)
            for (std::size_t column = 0; column < columns; ++column)
                std::memcpy(to + row * to_stride + column, from + column * from_stride + row, sizeof(float));
        return;
    }
    const bool far_apart = std::max(to_stride, from_stride) > 256;  // smaller squares are likely to be in cache
    // The last square of each side steps back over the one before it, and so is whole.
    for (std::size_t down = 0; down < rows; down += lanes) {
        const std::size_t row = std::min(down, rows - lanes);
        for (std::size_t across = 0; across < columns; across += lanes) {
            const std::size_t column = std::min(across, columns - lanes);
            vector_square square;
            WEFT_UNROLL
            for (std::size_t i = 0; i < lanes; ++i) square[i] = simd::load(from + (column + i) * from_stride + row);
            if (far_apart) {  // the hardware does not see what the next pass down will need
                WEFT_UNROLL
                for (std::size_t i = 0; i < lanes; ++i) {
                    simd::prefetch_later(from + (column + i) * from_stride + row, simd::line_bytes);
                    simd::prefetch_later(to + (row + i) * to_stride + column, lanes * to_stride * sizeof(float));
                }
            }
            transpose_square(square);
            WEFT_UNROLL
            for (std::size_t i = 0; i < lanes; ++i) simd::store(to + (row + i) * to_stride + column, square[i]);
        }
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
