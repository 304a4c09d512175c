// Products and sums of values in registers. Each adds in the order of the general kernel that it names, so the bits
// are that kernel's. Where that one adds the zeros that pad a row, which turns a sum of -0 into 0, so does this.
#pragma once

#include <weft/cpu/matmul/float_kernel.hpp>
#include <weft/cpu/small/registers.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// sums += a * b
template <std::size_t Vectors>
WEFT_INLINE void add_products(std::array<simd::floats, Vectors>& sums, const std::array<simd::floats, Vectors>& a,
                              const std::array<simd::floats, Vectors>& b) {
    WEFT_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v) sums[v] = simd::fma(a[v], b[v], sums[v]);
}

template <std::size_t Vectors>
WEFT_INLINE std::array<simd::floats, Vectors> added_registers(std::array<simd::floats, Vectors> a,
                                                              const std::array<simd::floats, Vectors>& b) {
    WEFT_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v) a[v] = a[v] + b[v];
    return a;
}

/// Each result is `bias` plus the sum over k of a value of `a` times one of `b`, as in cpu/matmul/float_kernel.hpp.
/// Left and Right are strides by the result's axes. The next k is 1 further in `a`, and Step further in `b`.
template <auto Extents, auto Left, auto Right, std::size_t Step, class A, class B, class Sums, std::size_t... K>
WEFT_INLINE Sums product_in_registers(const A& a, const B& b, const Sums& bias, bool has_bias,
                                      std::index_sequence<K...> /*inputs*/) {
    constexpr std::size_t count = static_count(Extents);
    static_assert(sizeof...(K) <= chain_inputs);
    constexpr bool padded = sizeof...(K) % slice_inputs != 0;
    const Sums zeros = filled_registers<count>(0);
    Sums sums = zeros;
    (add_products(sums, shuffled<strided_places<count>(Extents, Left, K)>(a),
                  shuffled<strided_places<count>(Extents, Right, K * Step)>(b)),
     ...);
    if (padded || !has_bias) sums = added_registers(sums, zeros);
    return has_bias ? added_registers(bias, sums) : sums;
}

/// The lanes of a vector that a row of so many values needs, as a power of two.
constexpr std::size_t lanes_for(std::size_t columns) { return std::min(simd::lanes, std::bit_ceil(columns)); }

/// Each of Rows rows of Width values added up as simd::sum adds a vector's lanes.
template <std::size_t Rows, std::size_t Width>
WEFT_INLINE float_registers<Rows> sums_of_lanes(const float_registers<Rows * Width>& rows) {
    constexpr std::size_t half = Width / 2;
    if constexpr (Width == 1)
        return rows;
    else
        return sums_of_lanes<Rows, half>(
            added_registers(shuffled<column_places<Rows, half>(Width, 0, Width)>(rows),
                            shuffled<column_places<Rows, half>(Width, half, Width)>(rows)));
}

/// [Rows, Columns] times [Columns], as dot_pairs in cpu/vectors/matrix_vector.hpp.
template <std::size_t Rows, std::size_t Columns, std::size_t... Chunk>
WEFT_INLINE float_registers<Rows> row_dots(const float_registers<Rows * Columns>& matrix,
                                           const float_registers<Columns>& vector,
                                           std::index_sequence<Chunk...> /*all*/) {
    constexpr std::size_t width = lanes_for(Columns);
    auto sums = filled_registers<Rows * width>(0);
    (add_products(sums, shuffled<column_places<Rows, width>(Columns, Chunk * width, Columns)>(matrix),
                  shuffled<column_places<Rows, width>(0, Chunk * width, Columns)>(vector)),
     ...);
    const auto dots = sums_of_lanes<Rows, width>(sums);
    return width < simd::lanes ? added_registers(dots, filled_registers<Rows>(0)) : dots;
}

/// The sum of each row of [Rows, Columns], as simd::fold.
template <std::size_t Rows, std::size_t Columns, std::size_t... Chunk>
WEFT_INLINE float_registers<Rows> row_sums(const float_registers<Rows * Columns>& matrix,
                                           std::index_sequence<Chunk...> /*all*/) {
    constexpr std::size_t width = lanes_for(Columns);
    constexpr std::size_t whole = Columns / simd::lanes;
    const auto zeros = filled_registers<Rows * width>(0);
    std::array totals{zeros, zeros, zeros, zeros};
    const auto add = [&](std::size_t chunk, const auto& values) WEFT_INLINE_LAMBDA {
        auto& total = totals[chunk / 4 != whole / 4 ? chunk % 4 : std::size_t{chunk == whole}];
        total = added_registers(total, values);
    };
    (add(Chunk, shuffled<column_places<Rows, width>(Columns, Chunk * width, Columns)>(matrix)), ...);
    if constexpr (whole == 0)
        return sums_of_lanes<Rows, width>(totals[1]);
    else
        return sums_of_lanes<Rows, width>(
            added_registers(added_registers(totals[0], totals[1]), added_registers(totals[2], totals[3])));
}

/// The sum of each column, from the top, as fold_kernels::across in cpu/axes/folds.hpp.
template <std::size_t Columns, class Matrix, std::size_t... Row>
WEFT_INLINE float_registers<Columns> column_sums(const Matrix& matrix, std::index_sequence<Row...> /*all*/) {
    auto sums = filled_registers<Columns>(0);
    const auto add = [&](const float_registers<Columns>& row) WEFT_INLINE_LAMBDA { sums = added_registers(sums, row); };
    (add(shuffled<strided_places<Columns>(shape<1>{Columns}, shape<1>{1}, Row * Columns)>(matrix)), ...);
    return sums;
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
