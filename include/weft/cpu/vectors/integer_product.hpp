// Products of integers, modulo 2^32. Such sums are the same in any order.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/simd/integers.hpp>
#include <weft/expr/contraction.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Stored integers of any dtype.
class integer_elements {
public:
    template <class T>
    explicit integer_elements(const T* data) : data_(data), read_(widen<T>) {}

    /// `count` of them, `step` apart from `offset` on: where they are, or else in `buffer`.
    const i32* read(std::size_t offset, std::size_t step, std::size_t count, i32* buffer) const {
        return read_(data_, offset, step, count, buffer);
    }

private:
    template <class T>
    static const i32* widen(const void* data, std::size_t offset, std::size_t step, std::size_t count, i32* out) {
        const T* from = static_cast<const T*>(data) + offset;
        std::size_t i = 0;
        if constexpr (std::same_as<T, i32>) {
            if (step == 1) return from;
        } else if (step == 1) {
            for (; i + simd::lanes <= count; i += simd::lanes)
                xsimd::to_int(simd::load(reinterpret_cast<const i8*>(from + i))).store_unaligned(out + i);
        }
        for (; i < count; ++i) out[i] = from[i * step];
        return out;
    }

    const void* data_;
    const i32* (*read_)(const void* data, std::size_t offset, std::size_t step, std::size_t count, i32* out);
};

/// With Bytes, both sides are i8 or bool, and two terms share a word, so that one instruction multiplies both.
template <bool Bytes>
class integer_product {
public:
    integer_product(integer_elements left, integer_elements right, const contraction& plan)
        : left_(left), right_(right), plan_(plan) {
        if (plan_.columns > 1) return;
        std::swap(left_, right_);  // the tiles want the long side across their lanes
        plan_.swap_sides();
    }

    [[gnu::noinline]] void write(statement& pass, i32* out) const {
        if (plan_.depth == 0)
            std::fill_n(out, plan_.batches * plan_.rows * plan_.columns, 0);
        else if (plan_.rows == 1 && (plan_.columns == 1 || (plan_.right.step == 1 && plan_.depth >= simd::lanes)))
            by_dots(pass, out);
        else
            by_tiles(pass, out);
    }

private:
    static constexpr std::size_t terms_in_word = Bytes ? 2 : 1;
    static constexpr std::size_t block_rows = 64, block_columns = 128, block_words = 64;  // each part is about 32 KB
    static constexpr std::size_t dot_terms = 2048;

    WEFT_INLINE static simd::unsigned_ints load(const i32* from) {
        return std::bit_cast<simd::unsigned_ints>(simd::ints::load_unaligned(from));
    }
    WEFT_INLINE static void store(i32* to, simd::unsigned_ints v) { std::bit_cast<simd::ints>(v).store_unaligned(to); }
    static i32* integers_at(const workspace& work, std::size_t offset) {
        return reinterpret_cast<i32*>(work.floats + offset);
    }

    static std::uint32_t dot_run(const i32* a, const i32* b, std::size_t n) {
        simd::unsigned_ints sums(0U);
        std::size_t i = 0;
        for (; i + simd::lanes <= n; i += simd::lanes) sums += load(a + i) * load(b + i);
        std::uint32_t total = 0;
        for (const std::uint32_t sum : std::bit_cast<std::array<std::uint32_t, simd::lanes>>(sums)) total += sum;
        for (; i < n; ++i) total += static_cast<std::uint32_t>(a[i]) * static_cast<std::uint32_t>(b[i]);
        return total;
    }

    /// For one row on the left. A task multiplies a run of it by some columns.
    void by_dots(statement& pass, i32* out) const {
        const std::size_t results = plan_.batches * plan_.columns;
        const std::size_t runs = divide_up(plan_.depth, dot_terms);
        const std::size_t terms = std::min(plan_.depth, dot_terms);
        const std::size_t width = std::min(plan_.columns, task_elements / terms);
        const std::size_t bands = divide_up(plan_.columns, width);
        const std::size_t buffers = pass.reserve(2 * terms);
        auto* sums = pass.cpu.scratch.take<std::uint32_t>(results * runs);
        pass.for_each(plan_.batches * bands * runs, width * terms, [&](std::size_t item, const workspace& work) {
            const std::size_t batch = item / runs / bands;
            const std::size_t first = item / runs % bands * width;
            const std::size_t k = item % runs * dot_terms;
            const std::size_t n = std::min(dot_terms, plan_.depth - k);
            i32* buffer = integers_at(work, buffers);
            const i32* row =
                left_.read(plan_.start(plan_.left, batch) + k * plan_.left.step, plan_.left.step, n, buffer);
            const std::size_t start = plan_.start(plan_.right, batch) + k * plan_.right.step;
            for (std::size_t j = first; j < std::min(first + width, plan_.columns); ++j)
                sums[(batch * plan_.columns + j) * runs + item % runs] =
                    dot_run(row, right_.read(start + j * plan_.right.line, plan_.right.step, n, buffer + terms), n);
        });
        for (std::size_t result = 0; result < results; ++result) {
            std::uint32_t total = 0;
            for (std::size_t run = 0; run < runs; ++run) total += sums[result * runs + run];
            out[result] = static_cast<i32>(total);
        }
    }

    /// One task's share of the result, and its buffers.
    struct block {
        std::size_t left, right, rows, columns;  // the first two are offsets
        i32 *lefts, *rights, *sums, *spare;      // [row][word], [word][column], [row][column], and two rows
    };

    void by_tiles(statement& pass, i32* out) const {
        const std::size_t down = divide_up(plan_.rows, block_rows);
        const std::size_t across = divide_up(plan_.columns, block_columns);
        const std::size_t lefts = pass.reserve(block_rows * block_words);
        const std::size_t rights = pass.reserve(block_words * block_columns);
        const std::size_t sums = pass.reserve(block_rows * block_columns);
        const std::size_t spare = pass.reserve(2 * block_columns);
        const std::size_t cost = std::min(plan_.rows, block_rows) * block_columns * divide_up(plan_.depth, 4);
        pass.for_each(plan_.batches * down * across, cost, [&](std::size_t item, const workspace& work) {
            const std::size_t batch = item / across / down;
            const std::size_t row = item / across % down * block_rows;
            const std::size_t column = item % across * block_columns;
            const block part{plan_.start(plan_.left, batch) + row * plan_.left.line,
                             plan_.start(plan_.right, batch) + column * plan_.right.line,
                             std::min(block_rows, plan_.rows - row),
                             std::min(block_columns, plan_.columns - column),
                             integers_at(work, lefts),
                             integers_at(work, rights),
                             integers_at(work, sums),
                             integers_at(work, spare)};
            multiply(part);
            for (std::size_t i = 0; i < part.rows; ++i)
                std::copy_n(part.sums + i * block_columns, part.columns,
                            out + (batch * plan_.rows + row + i) * plan_.columns + column);
        });
    }

    void multiply(const block& part) const {
        std::fill_n(part.sums, part.rows * block_columns, 0);
        for (std::size_t k = 0; k < plan_.depth; k += block_words * terms_in_word) {
            const std::size_t terms = std::min(block_words * terms_in_word, plan_.depth - k);
            const std::size_t words = divide_up(terms, terms_in_word);
            pack(part, k, terms);
            for (std::size_t column = 0; column < part.columns; column += 2 * simd::lanes) {
                std::size_t row = 0;
                for (; row + 4 <= part.rows; row += 4) tile<4>(part, row, column, words);
                for (; row < part.rows; ++row) tile<1>(part, row, column, words);
            }
        }
    }

    /// Copies `terms` terms from k on. With Bytes, word w holds term w in its low half and w + words in its high half.
    void pack(const block& part, std::size_t k, std::size_t terms) const {
        const std::size_t words = divide_up(terms, terms_in_word);
        const std::size_t paired = terms - words;
        i32* second = part.spare + block_columns;
        for (std::size_t row = 0; row < part.rows; ++row) {
            const std::size_t step = plan_.left.step;
            const std::size_t start = part.left + row * plan_.left.line + k * step;
            join(left_.read(start, step, words, part.spare), words,
                 paired > 0 ? left_.read(start + words * step, step, paired, second) : nullptr, paired,
                 part.lefts + row * block_words);
        }
        for (std::size_t word = 0; word < words; ++word) {
            const auto term = [&](std::size_t at, i32* buffer) {
                return right_.read(part.right + (k + at) * plan_.right.step, plan_.right.line, part.columns, buffer);
            };
            i32* to = part.rights + word * block_columns;
            join(term(word, part.spare), part.columns, word < paired ? term(words + word, second) : nullptr,
                 word < paired ? part.columns : 0, to);
            std::fill(to + part.columns, to + round_up(part.columns, 2 * simd::lanes), 0);
        }
    }

    /// `count` words from their low halves, of which the first `paired` have high halves too.
    static void join(const i32* low, std::size_t count, const i32* high, std::size_t paired, i32* to) {
        if constexpr (Bytes) {
            std::size_t i = 0;
            for (; i + simd::lanes <= paired; i += simd::lanes)
                store(to + i, (load(low + i) & simd::unsigned_ints(0xffffU)) | load(high + i) << 16);
            for (; i < count; ++i) to[i] = (low[i] & 0xffff) | (i < paired ? high[i] << 16 : 0);
        } else {
            std::copy_n(low, count, to);
        }
    }

    WEFT_INLINE static simd::unsigned_ints multiply_terms(simd::unsigned_ints a, simd::unsigned_ints b) {
        if constexpr (Bytes)
            return std::bit_cast<simd::unsigned_ints>(
                simd::short_dot(std::bit_cast<simd::ints>(a), std::bit_cast<simd::ints>(b)));
        else
            return a * b;
    }

    template <std::size_t Rows>
    static void tile(const block& part, std::size_t row, std::size_t column, std::size_t words) {
        i32* out = part.sums + row * block_columns + column;
        std::array<simd::unsigned_ints, 2 * Rows> sums;
        WEFT_UNROLL
        for (std::size_t i = 0; i < 2 * Rows; ++i) sums[i] = load(out + i / 2 * block_columns + i % 2 * simd::lanes);
        for (std::size_t word = 0; word < words; ++word) {
            const i32* right = part.rights + word * block_columns + column;
            WEFT_UNROLL
            for (std::size_t i = 0; i < 2 * Rows; ++i) {
                const simd::unsigned_ints left(
                    static_cast<std::uint32_t>(part.lefts[(row + i / 2) * block_words + word]));
                sums[i] += multiply_terms(left, load(right + i % 2 * simd::lanes));
            }
        }
        WEFT_UNROLL
        for (std::size_t i = 0; i < 2 * Rows; ++i) store(out + i / 2 * block_columns + i % 2 * simd::lanes, sums[i]);
    }

    integer_elements left_, right_;
    contraction plan_;
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
