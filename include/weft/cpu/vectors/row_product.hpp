// One row times f32 matrices that are read in place. For a single row, packing them would cost ten times the product.
// The order of sums is the matmul's float kernel's, so a row has the same bits alone as among others.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/eval/transposing.hpp>
#include <weft/cpu/vectors/loops.hpp>
#include <weft/expr/contraction.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class = void>
class row_product {
public:
    /// Whether the plan's right side has contiguous rows or columns.
    static bool can_read(const contraction& plan) {
        return plan.right.line == 1 || plan.columns == 1 || plan.right.step == 1 || plan.depth <= 1;
    }

    /// The row is contiguous, and `bias` may be null.
    row_product(const float* row, const float* matrices, const contraction& plan, const float* bias)
        : row_(row), matrices_(matrices), plan_(plan), bias_(bias) {}

    [[gnu::noinline]] void write(statement& pass, float* out) const {
        const bool by_lines = plan_.right.line == 1 || plan_.columns == 1;
        const std::size_t share = std::clamp<std::size_t>(divide_up(plan_.columns, pass.cpu.pool.size()), 256, 1024);
        const std::size_t width = round_up(std::min(plan_.columns, by_lines ? share : 64), simd::lanes);
        const std::size_t bands = divide_up(plan_.columns, width);
        const std::size_t buffers = pass.reserve(2 * width);
        const std::size_t items = plan_.batches * plan_.rows * bands;
        pass.for_each(items, width * plan_.depth, [&](std::size_t item, const workspace& work) {
            const std::size_t first = item % bands * width;
            const std::size_t count = std::min(width, plan_.columns - first);
            const float* matrix = matrices_ + plan_.start(plan_.right, item / bands / plan_.rows);
            float* totals = work.floats + buffers;
            simd::for_each_chunk(count, [&](auto chunk) {
                simd::store(totals + chunk.at, bias_ == nullptr ? simd::floats(0) : chunk.load(bias_ + first));
            });
            for (std::size_t k = 0; k < plan_.depth; k += chain_inputs) {
                const float* corner = matrix + first * plan_.right.line + k * plan_.right.step;
                float* sums = totals + width;
                if (by_lines)
                    chain_lines(corner, row_ + k, std::min(chain_inputs, plan_.depth - k), count, sums);
                else
                    chain_squares(corner, row_ + k, std::min(chain_inputs, plan_.depth - k), count, sums);
                add_line(sums, count, totals);
            }
            const simd::floats zero(plan_.depth % slice_inputs == 0 ? -0.0F : 0.0F);  // as a padded slice adds
            float* to = out + item / bands * plan_.columns + first;
            simd::for_each_chunk(count, [&](auto chunk) { chunk.store(to, simd::load(totals + chunk.at) + zero); });
        });
    }

private:
    /// For `count` outputs that are contiguous.
    void chain_lines(const float* corner, const float* factors, std::size_t terms, std::size_t count,
                     float* sums) const {
        const std::size_t step = plan_.right.step;
        std::size_t k = 0;
        for (; k + 4 <= terms; k += 4) {
            const float* line = corner + k * step;
            add_lines<4>({line, line + step, line + 2 * step, line + 3 * step}, factors + k, 1, count, k == 0, sums);
        }
        for (; k < terms; ++k) add_lines<1>({corner + k * step}, factors + k, 0, count, k == 0, sums);
    }

    /// For outputs whose terms are contiguous. Squares of them are transposed in registers.
    void chain_squares(const float* corner, const float* factors, std::size_t terms, std::size_t count,
                       float* sums) const {
        const std::size_t line = plan_.right.line;
        for (std::size_t first = 0; first < count; first += simd::lanes) {
            std::array<const float*, simd::lanes> rows;
            for (std::size_t i = 0; i < simd::lanes; ++i) rows[i] = corner + std::min(first + i, count - 1) * line;
            simd::floats sum(0);
            const auto add_square = [&](auto chunk, std::size_t length) WEFT_INLINE_LAMBDA {
                vector_square square;
                WEFT_UNROLL
                for (std::size_t i = 0; i < simd::lanes; ++i) square[i] = chunk.load(rows[i]);
                transpose_square(square);
                WEFT_UNROLL
                for (std::size_t i = 0; i < simd::lanes; ++i)
                    if (i < length) sum = simd::fma(simd::floats(factors[chunk.at + i]), square[i], sum);
            };
            std::size_t k = 0;
            for (; k + simd::lanes <= terms; k += simd::lanes) add_square(simd::whole_chunk{k}, simd::lanes);
            if (k < terms) add_square(simd::short_chunk{k, terms - k}, terms - k);
            simd::store(sums + first, sum);
        }
    }

    const float *row_, *matrices_;
    const contraction& plan_;
    const float* bias_;
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
