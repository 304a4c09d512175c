// Cuts a reduction into pieces, and hands them to its kernels. The cut depends on the shape alone, never on the threads
// or on how the input is stored, and so does the order of every sum.
#pragma once

#include <weft/cpu/axes/words.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// `length` elements of each of `count` lines, to be reduced to `count` adjacent results.
struct piece {
    const float* words;
    std::size_t stride, length, count;
    std::size_t start;  // of these elements in their lines
    float* out;
    /// A kernel with several results for a line writes them so far apart. It writes the main one last, so that with 0
    /// it is the only one left.
    std::size_t plane;
};

/// A reduction's kernels, for the ways that a piece can lie.
struct piece_kernels {
    void (*along)(const piece&);   // each line is contiguous, and they are `stride` apart
    void (*across)(const piece&);  // each line is a column, and the rows are `stride` apart
    void (*turned)(const piece&);  // short contiguous lines, turned into columns in a copy that it may overwrite
};

/// [outer, length, inner] with each line cut into `pieces` of `each` elements, the last of which may be shorter.
struct piece_cut : axis_split {
    std::size_t each, pieces;

    /// `row` is the input's last extent: a source may need whole rows, if they are not too long.
    piece_cut(const axis_split& whole, std::size_t row)
        : axis_split(whole), each(piece_length(row)), pieces(divide_up(length, each)) {}

    [[nodiscard]] std::size_t results() const { return outer * pieces * inner; }
    /// Whether long lines lie in so few columns that most lanes would idle, and a piece is better transposed.
    [[nodiscard]] bool is_narrow() const { return inner > 1 && inner <= simd::lanes / 4 && length > 256; }

private:
    [[nodiscard]] std::size_t piece_length(std::size_t row) const {
        if (is_narrow()) return std::min<std::size_t>(length, 1024);
        // Wide rows are each a stream of their own, and a core prefetches only a few streams.
        if (inner > 1) return std::min<std::size_t>(length, inner <= 64 ? 256 : 16);
        if (length <= frame::longest_row || row == dyn) return length;
        return row <= frame::longest_row ? round_up(frame::run_columns, row) : frame::run_columns;
    }
};

/// Copies [count, length, inner] to [length, count, inner], after which short lines fill whole vectors.
template <class = void>
void turn_lines(const float* from, std::size_t count, std::size_t length, std::size_t inner, float* to) {
    std::size_t done = 0;
    if (length == 2 && inner == 1) {
        for (; done + simd::lanes <= count; done += simd::lanes) {
            simd::floats low = simd::load(from + 2 * done);
            simd::floats high = simd::load(from + 2 * done + simd::lanes);
            WEFT_UNROLL
            for (std::size_t width = simd::lanes; width > 1; width /= 2) {  // one more zip would restore them
                const simd::floats zipped = simd::zip_low(low, high);
                high = simd::zip_high(low, high);
                low = zipped;
            }
            simd::store(to + done, low);
            simd::store(to + count + done, high);
        }
    }
    for (std::size_t i = 0; i < length; ++i) {
        for (std::size_t j = 0; j < inner; ++j) {
            const float* origin = from + i * inner + j;
            float* target = to + i * count * inner + j;
#pragma GCC unroll 4
            for (std::size_t k = done; k < count; ++k)
                std::memcpy(target + k * inner, origin + k * length * inner, sizeof(float));
        }
    }
}

/// One round of a reduction, which writes [outer, pieces, inner].
template <class = void>
class piece_round {
public:
    piece_round(statement& pass, const word_reader& x, const piece_cut& cut, const piece_kernels& kernels, float* out,
                std::size_t plane)
        : pass_(pass), x_(x), cut_(cut), kernels_(kernels), out_(out), plane_(plane) {}

    [[gnu::noinline]] void run() const {
        if (cut_.length < simd::lanes && cut_.inner < simd::lanes && cut_.outer > 1)
            turned();
        else if (cut_.inner == 1)
            along();
        else if (cut_.is_narrow())
            transposed();
        else
            across();
    }

private:
    /// How many values of the outer index one read takes.
    [[nodiscard]] std::size_t batch() const {
        const std::size_t fitting = frame::run_columns / (cut_.length * cut_.inner);
        return std::min(cut_.outer, fitting < simd::lanes ? std::max<std::size_t>(fitting, 1)
                                                          : fitting / simd::lanes * simd::lanes);
    }

    void turned() const {
        const std::size_t size = cut_.length * cut_.inner;
        const std::size_t most = batch();
        const std::size_t buffer = x_.reserve(pass_, most * size);
        const std::size_t copy = pass_.reserve(most * size);
        pass_.for_each(divide_up(cut_.outer, most), most * size, [&](std::size_t index, const workspace& work) {
            const std::size_t first = index * most;
            const std::size_t count = std::min(most, cut_.outer - first);
            const float* words = x_.read(first * size, count * size, work.floats + buffer, work);
            turn_lines(words, count, cut_.length, cut_.inner, work.floats + copy);
            const std::size_t lines = count * cut_.inner;
            const auto reduce = cut_.inner == 1 ? kernels_.turned : kernels_.across;
            reduce({work.floats + copy, lines, cut_.length, lines, 0, out_ + first * cut_.inner, plane_});
        });
    }

    void along() const {
        const std::size_t most = cut_.pieces == 1 ? batch() : 1;
        const std::size_t buffer = x_.reserve(pass_, most * cut_.each);
        pass_.for_each(
            divide_up(cut_.results(), most), most * cut_.each, [&](std::size_t index, const workspace& work) {
                const std::size_t first = index * most;
                const std::size_t count = std::min(most, cut_.results() - first);
                const std::size_t start = first % cut_.pieces * cut_.each;
                const std::size_t length = std::min(cut_.each, cut_.length - start);
                const float* words =
                    x_.read(first / cut_.pieces * cut_.length + start, count * length, work.floats + buffer, work);
                kernels_.along({words, length, length, count, start, out_ + first, plane_});
            });
    }

    void transposed() const {
        const std::size_t size = cut_.each * cut_.inner;
        const std::size_t buffer = x_.reserve(pass_, size);
        const std::size_t copy = pass_.reserve(size);
        pass_.for_each(cut_.outer * cut_.pieces, size, [&](std::size_t index, const workspace& work) {
            const std::size_t start = index % cut_.pieces * cut_.each;
            const std::size_t length = std::min(cut_.each, cut_.length - start);
            const std::size_t first = (index / cut_.pieces * cut_.length + start) * cut_.inner;
            const float* words = x_.read(first, length * cut_.inner, work.floats + buffer, work);
            turn_lines(words, length, cut_.inner, 1, work.floats + copy);
            kernels_.along({work.floats + copy, length, length, cut_.inner, start, out_ + index * cut_.inner, plane_});
        });
    }

    void across() const {
        const bool in_place = x_.dense() != nullptr;
        const std::size_t width = std::min(cut_.inner, in_place ? frame::run_columns : round_up(1024, x_.grain()));
        const std::size_t strips = divide_up(cut_.inner, width);
        const std::size_t buffer = x_.reserve(pass_, cut_.each * width);
        const std::size_t items = cut_.outer * cut_.pieces * strips;
        pass_.for_each(items, cut_.each * width, [&](std::size_t index, const workspace& work) {
            const std::size_t row = index / strips;  // of the results
            const std::size_t column = index % strips * width;
            const std::size_t start = row % cut_.pieces * cut_.each;
            const std::size_t first = (row / cut_.pieces * cut_.length + start) * cut_.inner + column;
            float* const room = work.floats + buffer;
            piece p{room,
                    cut_.inner,
                    std::min(cut_.each, cut_.length - start),
                    std::min(width, cut_.inner - column),
                    start,
                    out_ + row * cut_.inner + column,
                    plane_};
            if (in_place || strips == 1) {
                p.words = x_.read(first, p.length * cut_.inner, room, work);
            } else {
                p.stride = width;
                for (std::size_t i = 0; i < p.length; ++i)
                    x_.copy(first + i * cut_.inner, p.count, room + i * width, work);
            }
            kernels_.across(p);
        });
    }

    statement& pass_;
    const word_reader& x_;
    const piece_cut& cut_;
    const piece_kernels& kernels_;
    float* out_;
    std::size_t plane_;
};

/// A reduction whose results can be reduced again by the same kernels, in as many rounds as it takes. No extent is 0.
template <class = void>
[[gnu::noinline]] void reduce_in_rounds(statement& pass, word_reader x, axis_groups groups, std::size_t row,
                                        const piece_kernels& kernels, float* out) {
    for (axis_split whole = groups.last();; row = dyn) {
        const piece_cut cut(whole, row);
        const bool is_last = cut.pieces == 1 && groups.has_one_group();
        float* to = is_last ? out : pass.cpu.scratch.take<float>(cut.results());
        piece_round<>(pass, x, cut, kernels, to, 0).run();
        if (is_last) return;
        x = word_reader(to);
        whole.length = cut.pieces;
        if (cut.pieces > 1) continue;
        groups.drop_last();
        whole = groups.last();
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
