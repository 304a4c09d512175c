// Running sums. Floats are added in f64, and each result is rounded once.
#pragma once

#include <weft/cpu/axes/words.hpp>
#include <weft/expr/axes/cumsum.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Writes the running sums of [outer, length, inner] words of T. `out` may be x.
template <class T>
class running_sums {
public:
    running_sums(statement& pass, const float* x, const axis_split& whole, float* out)
        : pass_(pass), x_(x), whole_(whole), out_(out) {}

    [[gnu::noinline]] void run() const {
        if (whole_.inner >= group)
            across();
        else if (whole_.length <= piece_length)
            along_short_lines();
        else if (whole_.outer >= pass_.cpu.pool.size())
            along_long_lines();
        else
            along_shared_lines();
    }

private:
    using total = running_total<T>;
    static constexpr std::size_t group = 8;  // columns that the compiler makes vectors of
    static constexpr std::size_t piece_length = 4096;

    WEFT_INLINE static total term(const float* word) { return static_cast<total>(word_at<T>(word)); }

    /// The sum of n words that are `step` apart. With `Writes`, it stores `before` plus each running sum.
    /// Four at a time are summed apart, so that each addition need not wait for the last.
    template <bool Writes>
    WEFT_INLINE static total scan(const float* x, std::size_t n, std::size_t step, total before, float* out) {
        total sum = empty;
        const auto put = [&](std::size_t i, total value) WEFT_INLINE_LAMBDA {
            if constexpr (Writes) set_word(out + i * step, static_cast<T>(value));
        };
        std::size_t i = 0;
        for (; i + 4 <= n; i += 4) {
            const total one = term(x + i * step);
            const total two = one + term(x + (i + 1) * step);
            const total three = two + term(x + (i + 2) * step);
            const total four = three + term(x + (i + 3) * step);
            const total base = before + sum;
            put(i, base + one);
            put(i + 1, base + two);
            put(i + 2, base + three);
            put(i + 3, base + four);
            sum += four;
        }
        for (; i < n; ++i) {
            sum += term(x + i * step);
            put(i, before + sum);
        }
        return sum;
    }

    /// Scans one piece of each of the lines at an outer index. `totals` has an entry for each, and gains their sums.
    template <bool Writes>
    void scan_piece(std::size_t outer, std::size_t piece, total* totals) const {
        const std::size_t start = piece * piece_length;
        const std::size_t first = (outer * whole_.length + start) * whole_.inner;
        const std::size_t n = std::min(piece_length, whole_.length - start);
        for (std::size_t j = 0; j < whole_.inner; ++j)
            totals[j] += scan<Writes>(x_ + first + j, n, whole_.inner, totals[j], out_ + first + j);
    }

    void along_short_lines() const {
        const std::size_t size = whole_.length * whole_.inner;
        const std::size_t batch = divide_up(piece_length, size);
        pass_.for_each(divide_up(whole_.outer, batch), batch * size, [&](std::size_t index, const workspace& /*work*/) {
            const axis_split cut = whole_;
            const std::size_t end = std::min(cut.outer, (index + 1) * batch) * size;
            for (std::size_t j = 0; j < cut.inner; ++j)
                for (std::size_t first = index * batch * size + j; first < end; first += size)
                    scan<true>(x_ + first, cut.length, cut.inner, empty, out_ + first);
        });
    }

    void along_long_lines() const {
        pass_.for_each(whole_.outer, whole_.length, [&](std::size_t outer, const workspace& /*work*/) {
            std::array<total, group> totals{};
            totals.fill(empty);
            for (std::size_t i = 0; i * piece_length < whole_.length; ++i) scan_piece<true>(outer, i, totals.data());
        });
    }

    /// The same sums for lines that are fewer than the threads. The sum of each piece is found first.
    void along_shared_lines() const {
        const std::size_t pieces = divide_up(whole_.length, piece_length);
        const std::size_t inner = whole_.inner;
        total* totals = pass_.cpu.scratch.template take<total>(whole_.lines() * pieces);
        std::fill_n(totals, whole_.lines() * pieces, empty);
        pass_.for_each(whole_.outer * pieces, piece_length, [&](std::size_t i, const workspace& /*work*/) {
            scan_piece<false>(i / pieces, i % pieces, totals + i * inner);
        });
        for (std::size_t line = 0; line < whole_.lines(); ++line) {
            total* sums = totals + whole_.start_of(line, pieces);
            total before = empty;
            for (std::size_t i = 0; i < pieces; ++i) before += std::exchange(sums[i * inner], before);
        }
        pass_.for_each(whole_.outer * pieces, piece_length, [&](std::size_t i, const workspace& /*work*/) {
            scan_piece<true>(i / pieces, i % pieces, totals + i * inner);
        });
    }

    template <std::size_t Count>
    WEFT_INLINE static void advance(total* totals, const float* x, float* out) {
        std::array<T, Count> values;
        std::memcpy(values.data(), x, sizeof values);
        for (std::size_t j = 0; j < Count; ++j) {
            totals[j] += static_cast<total>(values[j]);
            values[j] = static_cast<T>(totals[j]);
        }
        std::memcpy(out, values.data(), sizeof values);
    }

    /// Strips of columns go down their rows. Columns do not meet, so the width may follow the threads.
    void across() const {
        constexpr std::size_t widest = 1024;
        const std::size_t share = divide_up(whole_.inner, divide_up(pass_.cpu.pool.size(), whole_.outer));
        const std::size_t width = std::min(round_up(share, 16), widest);
        const std::size_t strips = divide_up(whole_.inner, width);
        pass_.for_each(whole_.outer * strips, whole_.length * width, [&](std::size_t index, const workspace& /*work*/) {
            const axis_split cut = whole_;
            const std::size_t column = index % strips * width;
            const std::size_t count = std::min(width, cut.inner - column);
            const float* x = x_ + index / strips * cut.length * cut.inner + column;
            float* out = out_ + (x - x_);
            alignas(64) std::array<total, widest> totals;
            std::fill_n(totals.begin(), count, empty);
            for (std::size_t row = 0; row < cut.length * cut.inner; row += cut.inner) {
                std::size_t j = 0;
                for (; j + group <= count; j += group) advance<group>(&totals[j], x + row + j, out + row + j);
                for (; j < count; ++j) advance<1>(&totals[j], x + row + j, out + row + j);
            }
        });
    }

    static constexpr total empty = -total{0};  // -0 is the one float that leaves the sign of a zero alone

    statement& pass_;
    const float* x_;
    axis_split whole_;
    float* out_;
};

}  // namespace weft::detail::inline WEFT_ISA
