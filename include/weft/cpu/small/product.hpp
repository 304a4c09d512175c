// A product of row-major matrices where they lie, with no packing. It sums as cpu/matmul/float_kernel.hpp does.
#pragma once

#include <weft/cpu/matmul/float_kernel.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// out = left * right + bias, for [m, k], [k, n] and [n] or null. None is empty, and `out` overlaps no other.
struct unpacked_product {
    const float *left, *right, *bias;
    float* out;
    std::size_t m, k, n;

    template <class = void>
    [[gnu::noinline]] void run() const {
        // Enough sums to hide the latency of fma, in a shape that divides the usual sizes if the registers allow.
        constexpr std::size_t rows = tile_vectors < 4 ? 6 : std::min<std::size_t>(4, simd::float_tile_tokens);
        const unpacked_product p = *this;  // which no store can change
        for (std::size_t input = 0; input < k; input += chain_inputs) {
            std::size_t column = 0;
            for (; p.m == 1 && column + 4 * simd::lanes <= p.n; column += 4 * simd::lanes)
                p.strip<1, 4>(input, simd::whole_chunk{column});
            for (; column + tile_vectors * simd::lanes <= p.n; column += tile_vectors * simd::lanes)
                p.strip<rows, tile_vectors>(input, simd::whole_chunk{column});
            for (; column + simd::lanes <= p.n; column += simd::lanes) p.strip<8, 1>(input, simd::whole_chunk{column});
            if (column < p.n) p.strip<8, 1>(input, simd::short_chunk{column, p.n - column});
        }
    }

private:
    /// Takes one chain's inputs from `input` into some columns of every row. A last tile that is short repeats a row.
    template <std::size_t Rows, std::size_t Vectors, class Chunk>
    WEFT_INLINE void strip(std::size_t input, Chunk columns) const {
        const std::size_t end = std::min(k, input + chain_inputs);
        // The zeros that pad a last slice turn a sum of -0 into 0. Adding -0 changes nothing.
        const simd::floats padding(end % slice_inputs != 0 ? 0.0F : -0.0F);
        const auto so_far = [&](std::size_t row, std::size_t v) WEFT_INLINE_LAMBDA {
            const float* sums = input == 0 ? bias : out + row * n;
            return sums != nullptr ? columns.load(sums + v * simd::lanes) : simd::floats(0);
        };
        for (std::size_t first = 0; first < m; first += Rows) {
            std::array<const float*, Rows> rows;
            std::array<std::array<simd::floats, Vectors>, Rows> sums;
            WEFT_UNROLL
            for (std::size_t i = 0; i < Rows * Vectors; ++i) {
                const std::size_t row = std::min(first + i / Vectors, m - 1);
                rows[i / Vectors] = left + row * k;
                sums[i / Vectors][i % Vectors] = simd::floats(0);
            }
            for (std::size_t j = input; j < end; ++j) {
                std::array<simd::floats, Vectors> w;
                WEFT_UNROLL
                for (std::size_t v = 0; v < Vectors; ++v)
                    w[v] = simd::opaque(columns.load(right + j * n + v * simd::lanes));
                WEFT_UNROLL
                for (std::size_t i = 0; i < Rows * Vectors; ++i) {
                    simd::floats& sum = sums[i / Vectors][i % Vectors];
                    sum = simd::fma(simd::floats(rows[i / Vectors][j]), w[i % Vectors], sum);
                }
            }
            WEFT_UNROLL
            for (std::size_t i = 0; i < Rows * Vectors; ++i) {
                const std::size_t row = first + i / Vectors;
                const simd::floats sum = sums[i / Vectors][i % Vectors] + padding;
                if (row < m) columns.store(out + row * n + i % Vectors * simd::lanes, so_far(row, i % Vectors) + sum);
            }
        }
    }
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
