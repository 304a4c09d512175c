// Copies a few floats between strides and row-major order.
#pragma once

#include <weft/cpu/eval/transposing.hpp>
#include <weft/tensor/extents.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

using axis_list = std::span<const std::size_t>;

/// Whether strides put the elements in row-major order with no gaps.
template <std::size_t Rank>
constexpr bool is_row_major(const shape<Rank>& sizes, const shape<Rank>& strides) {
    const shape<Rank> dense = row_major(sizes);
    bool same = true;
    WEFT_UNROLL
    for (std::size_t axis = 0; axis != Rank; ++axis) same = same && (strides[axis] == dense[axis] || sizes[axis] == 1);
    return same;
}

/// Writes strided elements in row-major order, and gives the end of what it wrote.
template <class = void>
[[gnu::noinline]] float* gather_floats(float* to, const float* from, axis_list sizes, axis_list strides) noexcept {
    if (sizes.size() > 2) {
        for (std::size_t i = 0; i < sizes[0]; ++i)
            to = gather_floats(to, from + i * strides[0], sizes.subspan(1), strides.subspan(1));
        return to;
    }
    const std::size_t rows = from_back(sizes, 1);
    const std::size_t columns = from_back(sizes);
    const std::size_t row_stride = from_back(strides, 1);
    const std::size_t step = from_back(strides);
    if (step > 1 && row_stride == 1) {
        transpose_words(to, columns, from, step, rows, columns);
        return to + rows * columns;
    }
    for (std::size_t row = 0; row < rows; ++row, to += columns) {
        const float* values = from + row * row_stride;
        if (step <= 1)
            simd::for_each_chunk(columns, [=](auto chunk) WEFT_INLINE_LAMBDA {
                chunk.store(to, step == 0 ? simd::floats(*values) : chunk.load(values));
            });
        else
            for (std::size_t i = 0; i < columns; ++i) to[i] = values[i * step];
    }
    return to;
}

/// The reverse, which gives the end of what it read.
template <class = void>
[[gnu::noinline]] const float* scatter_floats(float* to, const float* from, axis_list sizes,
                                              axis_list strides) noexcept {
    if (sizes.size() > 1) {
        for (std::size_t i = 0; i < sizes[0]; ++i)
            from = scatter_floats(to + i * strides[0], from, sizes.subspan(1), strides.subspan(1));
        return from;
    }
    for (std::size_t i = 0; i < from_back(sizes); ++i) to[i * from_back(strides)] = from[i];
    return from + from_back(sizes);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
