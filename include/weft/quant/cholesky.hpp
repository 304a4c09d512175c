// Cholesky's factorisation and its triangular solve, in panels, so that the threaded matmul does nearly all the work.
#pragma once

#include <weft/quant/input_moments.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Row j of x becomes (x[j] - sum over i < j of c[i][j] * x[i]) / pivot(j), for each j in turn. With `triangular`, only
/// from the diagonal on. Both have contiguous rows, and they may be one matrix. A pivot of 0 ends it, with false.
template <class Pivot>
bool eliminate(cpu_executor& cpu, const const_matrix_view& c, const matrix_view& x, bool triangular, Pivot pivot) {
    constexpr std::size_t panel = 64;
    const auto [rows, columns] = x.shape();
    for (std::size_t top = 0; top < rows; top += panel) {
        const std::size_t bottom = std::min(rows, top + panel);
        const std::size_t left = triangular ? top : 0;
        add_product(cpu, part_of(x, top, bottom, left, columns), -1, transpose(part_of(c, 0, top, top, bottom)),
                    part_of(x, 0, top, left, columns));
        for (std::size_t j = top; j < bottom; ++j) {
            const std::size_t first = triangular ? j : 0;
            float* row = &x(j, first);
            for (std::size_t i = top; i < j; ++i) {
                const simd::floats factor(-c(i, j));
                const float* earlier = &x(i, first);
                simd::for_each_chunk(columns - first, [&](auto chunk) {
                    chunk.store(row, simd::fma(factor, chunk.load(earlier), chunk.load(row)));
                });
            }
            const float divisor = pivot(j);
            if (divisor == 0) return false;
            simd::for_each_chunk(columns - first,
                                 [&](auto chunk) { chunk.store(row, simd::divide(chunk.load(row), divisor)); });
        }
    }
    return true;
}

/// Replaces the upper triangle of h by that of C, where h = C^T C. False if h is not positive definite.
inline bool factorise(cpu_executor& cpu, const matrix_view& h) {
    return eliminate(cpu, h, h, true, [&](std::size_t j) { return h(j, j) > 0 ? std::sqrt(h(j, j)) : 0; });
}

/// Replaces b by z, where C^T z = b.
inline void solve_transposed(cpu_executor& cpu, const const_matrix_view& c, const matrix_view& b) {
    eliminate(cpu, c, b, false, [&](std::size_t j) { return c(j, j); });
}

}  // namespace weft::detail::inline WEFT_ISA
