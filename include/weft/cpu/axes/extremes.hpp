// Finds where the greatest or least element of each line is.
#pragma once

#include <weft/cpu/axes/folds.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Each piece gives its extreme, and then that one's index. The first NaN beats every number.
template <bool Greatest, class T>
struct extreme_kernels {
    using combine = combiner<Greatest ? reduction::max : reduction::min, T>;
    using vector = decltype(words_as<T>(simd::floats()));

    WEFT_INLINE static vector choose(typename vector::batch_bool_type which, vector a, vector b) {
        if constexpr (std::same_as<T, f32>)
            return xsimd::select(which, a, b);
        else
            return simd::choose(simd::mask_of(which), a, b);
    }

    /// The best word so far in each lane, and the number of the step that it came in.
    struct leader {
        vector best;
        vector step;

        WEFT_INLINE void meet(simd::floats words, vector now) {
            const vector x = words_as<T>(words);
            auto stays = Greatest ? x <= best : best <= x;
            if constexpr (std::same_as<T, f32>) stays = stays | xsimd::isnan(best);
            best = choose(stays, best, x);
            step = choose(stays, step, now);
        }
        [[nodiscard]] WEFT_INLINE simd::floats words() const { return std::bit_cast<simd::floats>(best); }
    };

    WEFT_INLINE static simd::ints to_indices(vector steps) {
        if constexpr (std::same_as<T, f32>)
            return xsimd::to_int(steps);  // a piece is far shorter than 2^24
        else
            return steps;
    }

    /// Writes the extreme of n words, and gives its index.
    WEFT_INLINE static i32 find(const float* x, std::size_t n, float* extreme) {
        static constexpr std::array<T, 16> lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        const vector stride(static_cast<T>(simd::lanes));
        vector at = vector::load_unaligned(lane.data());
        leader even{words_as<T>(combine::neutral()), at};  // two chains hide the latency
        leader odd = even;
        std::size_t i = 0;
        for (; i + 2 * simd::lanes <= n; i += 2 * simd::lanes, at += stride + stride) {
            even.meet(simd::load(x + i), at);
            odd.meet(simd::load(x + i + simd::lanes), at + stride);
        }
        if (i + simd::lanes <= n) {
            even.meet(simd::load(x + i), at);
            i += simd::lanes;
            at += stride;
        }
        if (const simd::short_chunk end{i, n - i}; i < n) odd.meet(end.padded(end.load(x), combine::neutral()), at);
        const float top = simd::reduce(combine{}(even.words(), odd.words()), combine{});
        set_word(extreme, top);
        const auto places = [&](const leader& of) WEFT_INLINE_LAMBDA {
            auto found = of.best == words_as<T>(top);
            if constexpr (std::same_as<T, f32>) found = found | xsimd::isnan(of.best);
            return to_indices(choose(found, of.step, vector(static_cast<T>(n))));
        };
        const simd::floats first = simd::from_bits(xsimd::min(places(even), places(odd)));
        return std::bit_cast<i32>(simd::reduce(first, combiner<reduction::min, i32>{}));
    }

    static void along(const piece& p) {
        for (std::size_t i = 0; i < p.count; ++i) {
            const i32 index = find(p.words + i * p.stride, p.length, p.out + i);
            set_word(p.out + p.plane + i, static_cast<i32>(p.start) + index);
        }
    }

    static void across(const piece& p) {
        simd::for_each_chunk(p.count, [p](auto chunk) WEFT_INLINE_LAMBDA {
            vector now(T{0});
            leader all{words_as<T>(chunk.load(p.words)), now};
            for (std::size_t i = 1; i < p.length; ++i) {
                now += vector(T{1});
                all.meet(chunk.load(p.words + i * p.stride), now);
            }
            chunk.store(p.out, all.words());
            chunk.store(p.out + p.plane, simd::from_bits(to_indices(all.step) + simd::ints(static_cast<i32>(p.start))));
        });
    }

    static constexpr piece_kernels all{along, across, across};
};

/// Writes the index of each line's extreme. No extent is 0, and x's last is `row`.
template <bool Greatest, class T>
[[gnu::noinline]] void find_extremes(statement& pass, word_reader x, axis_split whole, std::size_t row, float* out) {
    const piece_cut cut(whole, x.dense() != nullptr ? frame::longest_row : row);  // no cut changes an index
    const piece_kernels& kernels = extreme_kernels<Greatest, T>::all;
    if (cut.pieces == 1) return piece_round<>(pass, x, cut, kernels, out, 0).run();
    float* extremes = pass.cpu.scratch.take<float>(2 * cut.results());
    const float* indices = extremes + cut.results();
    piece_round<>(pass, x, cut, kernels, extremes, cut.results()).run();
    whole.length = cut.pieces;
    find_extremes<Greatest, T>(pass, word_reader(extremes), whole, 1, out);
    for (std::size_t line = 0; line < whole.lines(); ++line) {
        const auto winner = static_cast<std::size_t>(word_at<i32>(out + line));
        set_word(out + line, word_at<i32>(indices + whole.start_of(line, cut.pieces) + winner * whole.inner));
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
