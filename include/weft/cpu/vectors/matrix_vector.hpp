// A matrix times a vector. The matrix is read once, where it lies, by rows or by columns as its strides suit.
//
// The order of a sum depends on its length alone. It is cut into blocks of 1024 terms. In a block, lane l chains the
// terms l, l + lanes, ... and simd::sum adds the lanes. The blocks' sums are then added from left to right in f64.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/vectors/loops.hpp>
#include <weft/expr/contraction.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class = void>
class matrix_vector_product {
public:
    /// The matrix is the plan's left side, and the vector is contiguous.
    matrix_vector_product(const strided& matrix, const contraction& plan, const float* vector)
        : matrix_(matrix), plan_(plan), vector_(vector), blocks_(divide_up(plan.depth, block_terms)) {}

    [[gnu::noinline]] void write(statement& pass, float* out) {
        const std::size_t results = plan_.batches * plan_.rows;
        if (blocks_ == 0) {
            std::fill_n(out, results, 0.0F);
            return;
        }
        sums_ = blocks_ == 1 ? out : pass.cpu.scratch.take<float>(blocks_ * results);
        if (plan_.left.line == 1 && plan_.left.step != 1 && matrix_.block_values == 1)
            by_columns(pass);
        else if (plan_.rows < 4 && blocks_ > 1)
            by_blocks(pass);
        else
            by_rows(pass);
        if (blocks_ == 1) return;
        pass.for_each(results, blocks_, [&](std::size_t result, const workspace& /*work*/) {
            double total = sums_[result];
            for (std::size_t block = 1; block < blocks_; ++block) total += sums_[block * results + result];
            out[result] = static_cast<float>(total);
        });
    }

private:
    static constexpr std::size_t block_terms = 1024;
    static constexpr std::size_t buffer_floats = 4 * block_terms;  // converted values stay in the first-level cache

    [[nodiscard]] std::size_t terms_in(std::size_t block) const {
        return std::min(block_terms, plan_.depth - block * block_terms);
    }
    [[nodiscard]] float* sums_of(std::size_t block, std::size_t batch, std::size_t row) const {
        return sums_ + (block * plan_.batches + batch) * plan_.rows + row;
    }
    [[nodiscard]] const std::byte* row_at(std::size_t batch, std::size_t row) const {
        return matrix_.data + (plan_.start(plan_.left, batch) + row * plan_.left.line) * matrix_.block_bytes;
    }
    [[nodiscard]] bool rows_are_floats() const { return matrix_.is_f32 && (plan_.left.step == 1 || plan_.depth == 1); }

    /// Multiplies `count` runs of one block's length. Each is a row below the last, or else the next block of the row.
    void multiply_runs(const std::byte* row, std::size_t block, std::size_t count, bool down, float* buffer,
                       float* out) const {
        const std::size_t n = terms_in(block);
        const std::size_t first = block * block_terms;
        const std::size_t line = down ? plan_.left.line : 0;
        const std::size_t pace = down ? 0 : block_terms;
        if (rows_are_floats())
            return dot_pairs(
                {reinterpret_cast<const float*>(row) + first, vector_ + first, line + pace, pace, n, count}, out);
        for (std::size_t done = 0; done < count; done += buffer_floats / n) {
            const std::size_t runs = std::min(buffer_floats / n, count - done);
            for (std::size_t i = done; i < done + runs; ++i)
                matrix_.read(row + i * line * matrix_.block_bytes, plan_.left.step, first + i * pace, n,
                             buffer + (i - done) * n);
            dot_pairs({buffer, vector_ + first + done * pace, n, pace, n, runs}, out + done);
        }
    }

    void by_rows(statement& pass) const {
        const std::size_t height = std::min(plan_.rows, round_up(task_elements / terms_in(0), simd::lanes));
        const std::size_t bands = divide_up(plan_.rows, height);
        const std::size_t buffer = rows_are_floats() ? 0 : pass.reserve(buffer_floats);
        const std::size_t items = plan_.batches * bands * blocks_;
        pass.for_each(items, height * terms_in(0), [&](std::size_t item, const workspace& work) {
            const std::size_t batch = item / blocks_ / bands;
            const std::size_t row = item / blocks_ % bands * height;
            const std::size_t block = item % blocks_;
            multiply_runs(row_at(batch, row), block, std::min(height, plan_.rows - row), true, work.floats + buffer,
                          sums_of(block, batch, row));
        });
    }

    /// For a few long rows, as in a dot product. The last block is a task of its own, since it may be short.
    void by_blocks(statement& pass) const {
        constexpr std::size_t most = task_elements / block_terms;
        const std::size_t spans = divide_up(blocks_ - 1, most) + 1;
        const std::size_t buffer = rows_are_floats() ? 0 : pass.reserve(buffer_floats);
        const std::size_t items = plan_.batches * plan_.rows * spans;
        pass.for_each(items, plan_.depth / spans, [&](std::size_t item, const workspace& work) {
            const std::size_t batch = item / spans / plan_.rows;
            const std::size_t row = item / spans % plan_.rows;
            const std::size_t block = std::min(item % spans * most, blocks_ - 1);
            const std::size_t count = block + 1 == blocks_ ? 1 : std::min(most, blocks_ - 1 - block);
            std::array<float, most> sums{};
            multiply_runs(row_at(batch, row), block, count, false, work.floats + buffer, sums.data());
            for (std::size_t i = 0; i < count; ++i) *sums_of(block + i, batch, row) = sums[i];
        });
    }

    /// For a matrix whose columns are contiguous. What is a lane in dot_pairs is here a line of sums.
    void by_columns(statement& pass) const {
        const std::size_t share = std::clamp<std::size_t>(divide_up(plan_.rows, pass.cpu.pool.size()), 256, 1024);
        const std::size_t height = round_up(std::min(plan_.rows, share), simd::lanes);
        const std::size_t bands = divide_up(plan_.rows, height);
        const std::size_t stride = height + simd::lanes;  // so that the lines do not fight for a set of the cache
        // With few columns, or short ones, it costs no streams to go across them for each vector of outputs.
        const bool in_registers = matrix_.is_f32 && (plan_.depth <= 64 || plan_.rows <= 64);
        const std::size_t lines = in_registers ? 0 : pass.reserve(simd::lanes * stride);
        const std::size_t buffer = matrix_.is_f32 ? 0 : pass.reserve(4 * height);
        const std::size_t items = plan_.batches * bands * blocks_;
        pass.for_each(items, height * terms_in(0), [&](std::size_t item, const workspace& work) {
            const std::size_t batch = item / bands / blocks_;
            const std::size_t block = item / bands % blocks_;
            const std::size_t row = item % bands * height;
            const std::size_t count = std::min(height, plan_.rows - row);
            if (in_registers) {
                const std::size_t first = block * block_terms;
                const auto* start = reinterpret_cast<const float*>(row_at(batch, row)) + first * plan_.left.step;
                // NOLINTNEXTLINE(misc-redundant-expression): they are one function only with four lanes
                const auto loop = terms_in(block) <= 4 ? dot_columns<4> : dot_columns<simd::lanes>;
                return loop(start, plan_.left.step, vector_ + first, terms_in(block), count,
                            sums_of(block, batch, row));
            }
            const std::size_t used = std::min(simd::lanes, terms_in(block));
            float* sums = work.floats + lines;
            for (std::size_t lane = 0; lane < used; ++lane)
                chain_columns(row_at(batch, row), count, block, lane, work.floats + buffer, sums + lane * stride);
            for (std::size_t half = simd::lanes / 2; half > 0; half /= 2)
                for (std::size_t lane = 0; lane < half && lane + half < used; ++lane)
                    add_line(sums + (lane + half) * stride, count, sums + lane * stride);
            const simd::floats zero(terms_in(block) % simd::lanes == 0 ? -0.0F : 0.0F);  // as a short chunk adds
            float* out = sums_of(block, batch, row);
            simd::for_each_chunk(count, [&](auto chunk) { chunk.store(out, simd::load(sums + chunk.at) + zero); });
        });
    }

    /// One lane's chain through a block, for `count` rows from `row` on.
    void chain_columns(const std::byte* row, std::size_t count, std::size_t block, std::size_t lane, float* buffer,
                       float* sums) const {
        const std::size_t first = block * block_terms + lane;
        const std::size_t end = block * block_terms + terms_in(block);
        const auto column = [&](std::size_t k, std::size_t slot) WEFT_INLINE_LAMBDA -> const float* {
            const std::byte* start = row + (k + slot * simd::lanes) * plan_.left.step * matrix_.block_bytes;
            if (matrix_.is_f32) return reinterpret_cast<const float*>(start);
            matrix_.read(start, 1, 0, count, buffer + slot * count);
            return buffer + slot * count;
        };
        std::size_t k = first;
        for (; k + 3 * simd::lanes < end; k += 4 * simd::lanes)
            add_lines<4>({column(k, 0), column(k, 1), column(k, 2), column(k, 3)}, vector_ + k, simd::lanes, count,
                         k == first, sums);
        for (; k < end; k += simd::lanes) add_lines<1>({column(k, 0)}, vector_ + k, 0, count, k == first, sums);
    }

    const strided& matrix_;
    const contraction& plan_;
    const float* vector_;
    std::size_t blocks_;
    float* sums_ = nullptr;  // [block][batch][row]
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
