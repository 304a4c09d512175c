// Many products of matrices that fit the cache. Threads share out the batch, and no panels are packed.
// The order of sums is the matmul's float kernel's, so a matrix has the same bits alone as in a batch.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/eval/transposing.hpp>
#include <weft/expr/contraction.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class = void>
class batched_product {
public:
    /// Whether a right side of [depth, columns] is small enough.
    static bool suits(std::size_t depth, std::size_t columns) {
        return depth > 0 && depth * round_up(columns, simd::lanes) <= 131072;  // 512 KB, in the second-level cache
    }

    batched_product(const float* left, const float* right, const contraction& plan)
        : left_(left), right_(right), plan_(plan), width_(round_up(plan.columns, simd::lanes)) {}

    [[gnu::noinline]] void write(statement& pass, float* out) const {
        const std::size_t height = std::min(plan_.rows, band_rows);
        const std::size_t bands = divide_up(plan_.rows, height);
        const bool whole_vectors = plan_.right.line == 1 && plan_.columns == width_;
        const std::size_t buffer = whole_vectors ? 0 : pass.reserve(plan_.depth * width_);
        const std::size_t cost = height * width_ * divide_up(plan_.depth, 8);
        pass.for_each(plan_.batches * bands, cost, [&](std::size_t item, const workspace& work) {
            const std::size_t batch = bands == 1 ? item : item / bands;
            const std::size_t row = (item - batch * bands) * height;
            band part{left_ + plan_.start(plan_.left, batch) + row * plan_.left.line,
                      right_ + plan_.start(plan_.right, batch), plan_.right.step, std::min(height, plan_.rows - row),
                      out + (batch * plan_.rows + row) * plan_.columns};
            if (!whole_vectors) {
                stage(part.right, work.floats + buffer);
                part.right = work.floats + buffer;
                part.right_step = width_;
            }
            std::size_t at = 0;
            for (; at + widest * simd::lanes <= width_; at += widest * simd::lanes) multiply<widest>(part, at);
            const std::size_t rest = (width_ - at) / simd::lanes;  // in one tile: a narrow one waits on its own sums
            if (rest == 3) multiply<3>(part, at);
            if (rest == 2) multiply<2>(part, at);
            if (rest == 1) multiply<1>(part, at);
        });
    }

private:
    static constexpr std::size_t tile_rows = 4, widest = simd::lanes == 16 ? 4 : 3;  // they fit the registers
    static constexpr std::size_t band_rows = 128;  // enough to pay for staging the right side

    struct band {
        const float *left, *right;
        std::size_t right_step, rows;
        float* out;
    };

    /// Copies a right side into rows of whole vectors.
    void stage(const float* from, float* to) const {
        const std::size_t line = plan_.right.line;
        const std::size_t step = plan_.right.step;
        for (std::size_t k = 0; k < plan_.depth; ++k) {
            float* row = to + k * width_;
            if (line == 1) {
                simd::for_each_chunk(plan_.columns,
                                     [&](auto chunk) { simd::store(row + chunk.at, chunk.load(from + k * step)); });
                continue;
            }
            simd::store(row + width_ - simd::lanes, simd::floats(0));
            for (std::size_t j = 0; step != 1 && j < plan_.columns; ++j) row[j] = from[k * step + j * line];
        }
        if (line != 1 && step == 1) transpose_words(to, width_, from, line, plan_.depth, plan_.columns);
    }

    /// All of a band's rows, for Vectors vectors of columns from `at` on.
    template <std::size_t Vectors>
    void multiply(const band& part, std::size_t at) const {
        const std::size_t depth = plan_.depth;
        const std::size_t step = plan_.left.step;
        const std::size_t last_lanes = std::min(simd::lanes, plan_.columns - at - (Vectors - 1) * simd::lanes);
        for (std::size_t row = 0; row < part.rows; row += tile_rows) {
            std::array<const float*, tile_rows> lefts;
            WEFT_UNROLL
            for (std::size_t i = 0; i < tile_rows; ++i)  // the last is repeated
                lefts[i] = part.left + std::min(row + i, part.rows - 1) * plan_.left.line;
            for (std::size_t first = 0; first < depth; first += chain_inputs) {
                std::array<simd::floats, tile_rows * Vectors> sums;
                WEFT_UNROLL
                for (simd::floats& sum : sums) sum = simd::floats(0);
                for (std::size_t k = first, end = std::min(depth, first + chain_inputs); k < end; ++k) {
                    std::array<simd::floats, Vectors> rights;
                    WEFT_UNROLL
                    for (std::size_t v = 0; v < Vectors; ++v)  // opaque, or GCC loads them again for each row
                        rights[v] = simd::opaque(simd::load(part.right + k * part.right_step + at + v * simd::lanes));
                    WEFT_UNROLL
                    for (std::size_t i = 0; i < sums.size(); ++i)
                        sums[i] = simd::fma(simd::floats(lefts[i / Vectors][k * step]), rights[i % Vectors], sums[i]);
                }
                WEFT_UNROLL
                for (std::size_t i = 0; i < sums.size(); ++i) {
                    if (row + i / Vectors >= part.rows) continue;
                    float* to = part.out + (row + i / Vectors) * plan_.columns + at + i % Vectors * simd::lanes;
                    const auto add_to = [&](auto chunk) WEFT_INLINE_LAMBDA {
                        chunk.store(to, (first == 0 ? simd::floats(0) : chunk.load(to)) + sums[i]);
                    };
                    if (i % Vectors + 1 < Vectors || last_lanes == simd::lanes)
                        add_to(simd::whole_chunk{0});
                    else
                        add_to(simd::short_chunk{0, last_lanes});
                }
            }
        }
    }

    const float *left_, *right_;
    const contraction& plan_;
    std::size_t width_;  // the columns, in whole vectors
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
