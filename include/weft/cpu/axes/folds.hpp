// The kernels of reductions that combine two values at a time, and of logsumexp.
#pragma once

#include <weft/cpu/axes/pieces.hpp>
#include <weft/cpu/simd/integers.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/axes/reduction.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// How a reduction combines words of T. For any and all, a float counts as the i32 1 unless it is zero.
template <reduction Kind, class T>
struct combiner {
    static constexpr bool exact = std::same_as<T, i32>;

    /// The word that changes no result.
    WEFT_INLINE static float neutral() {
        using limits = std::numeric_limits<T>;
        if constexpr (Kind == reduction::max)
            return std::bit_cast<float>(exact ? limits::lowest() : -limits::infinity());
        else if constexpr (Kind == reduction::min)
            return std::bit_cast<float>(exact ? limits::max() : limits::infinity());
        else if constexpr (Kind == reduction::all)
            return std::bit_cast<float>(i32{1});
        else
            return std::bit_cast<float>(static_cast<T>(Kind == reduction::prod ? 1 : 0));
    }

    /// What words stand for in a combination.
    WEFT_INLINE static simd::floats counted(simd::floats words) {
        if constexpr (finds_truth(Kind))  // by the bits, since the word for true is a subnormal float
            return simd::from_bits(xsimd::min(simd::bits_of(words) & simd::ints(0x7fffffff), simd::ints(1)));
        else
            return words;
    }

    WEFT_INLINE simd::floats operator()(simd::floats a, simd::floats b) const {
        if constexpr (exact || finds_truth(Kind))
            return simd::from_bits(exactly(simd::bits_of(a), simd::bits_of(b)));
        else if constexpr (Kind == reduction::max)
            return simd::maximum(a, b);
        else if constexpr (Kind == reduction::min)
            return simd::minimum(a, b);
        else if constexpr (Kind == reduction::prod)
            return a * b;
        else
            return a + b;
    }

private:
    WEFT_INLINE static simd::ints exactly(simd::ints a, simd::ints b) {
        if constexpr (Kind == reduction::max)
            return xsimd::max(a, b);
        else if constexpr (Kind == reduction::min)
            return xsimd::min(a, b);
        else if constexpr (Kind == reduction::prod)
            return simd::wrapping_multiply(a, b);
        else if constexpr (Kind == reduction::any)
            return a | b;
        else if constexpr (Kind == reduction::all)
            return a & b;
        else
            return simd::wrapping_add(a, b);
    }
};

template <reduction Kind, class T>
struct fold_kernels {
    using combine = combiner<Kind, T>;

    WEFT_INLINE static float of_line(const float* words, std::size_t n) {
        const auto step = [&](simd::floats total, auto chunk) WEFT_INLINE_LAMBDA {
            return combine{}(total, chunk.padded(combine::counted(chunk.load(words)), combine::neutral()));
        };
        return simd::fold(n, combine::neutral(), step, combine{});
    }

    template <class Chunk>
    WEFT_INLINE static simd::floats of_columns(const piece& p, Chunk chunk) {
        simd::floats total(combine::neutral());
        for (std::size_t i = 0; i < p.length; ++i)
            total = combine{}(total, combine::counted(chunk.load(p.words + i * p.stride)));
        return total;
    }

    static void along(const piece& p) {
        for (std::size_t i = 0; i < p.count; ++i) set_word(p.out + i, of_line(p.words + i * p.stride, p.length));
    }

    static void across(const piece& p) {
        simd::for_each_chunk(p.count, [p](auto chunk) WEFT_INLINE_LAMBDA { chunk.store(p.out, of_columns(p, chunk)); });
    }

    /// Combines in the order of simd::reduce, so that a line has the bits that `along` would give it.
    static void turned(const piece& p) {
        piece rest = p;
        for (std::size_t half = simd::lanes / 2; half > 0; half /= 2) {
            if (rest.length <= half) continue;
            float* low = const_cast<float*>(p.words);
            const float* high = low + half * p.stride;
            simd::for_each_chunk((rest.length - half) * p.stride, [&](auto chunk) WEFT_INLINE_LAMBDA {
                chunk.store(low, combine{}(combine::counted(chunk.load(low)), combine::counted(chunk.load(high))));
            });
            rest.length = half;
        }
        across(rest);
    }

    static constexpr piece_kernels all{along, across, turned};
};

/// log(sum(exp(x - top))) + top, where top is the greatest element, made finite so that no infinity meets another.
template <class T>
struct fold_kernels<reduction::logsumexp, T> {
    using greatest = fold_kernels<reduction::max, T>;

    WEFT_INLINE static simd::floats finite(simd::floats top) {
        const simd::floats most(std::numeric_limits<float>::max());
        return xsimd::select(top > most, most, simd::at_least(-most, top));
    }

    static void along(const piece& p) {
        for (std::size_t first = 0; first < p.count; first += simd::lanes) {
            const std::size_t count = std::min(simd::lanes, p.count - first);
            std::array<float, simd::lanes> tops{};
            std::array<float, simd::lanes> totals{};
            for (std::size_t i = 0; i < count; ++i) {
                const float* x = p.words + (first + i) * p.stride;
                const simd::floats top = finite(greatest::of_line(x, p.length));
                const auto add = [&](simd::floats total, auto chunk) WEFT_INLINE_LAMBDA {
                    return total + chunk.padded(simd::exp(chunk.load(x) - top), 0);
                };
                tops[i] = simd::to_array(top)[0];
                totals[i] = simd::fold(p.length, 0, add, simd::plus);
            }
            const auto results = simd::to_array(simd::log(simd::load(totals.data())) + simd::load(tops.data()));
            std::copy_n(results.begin(), count, p.out + first);
        }
    }

    static void across(const piece& p) {
        simd::for_each_chunk(p.count, [p](auto chunk) WEFT_INLINE_LAMBDA {
            const simd::floats top = finite(greatest::of_columns(p, chunk));
            simd::floats total(0);
            for (std::size_t i = 0; i < p.length; ++i) total += simd::exp(chunk.load(p.words + i * p.stride) - top);
            chunk.store(p.out, simd::log(total) + top);
        });
    }

    static constexpr piece_kernels all{along, across, across};
};

/// Writes the words of a reduction of x, whose last extent is `row`.
template <reduction Kind, class T>
void fold_axes(statement& pass, const word_reader& x, const axis_groups& groups, std::size_t row, float* out) {
    if (groups.length() > 0) return reduce_in_rounds(pass, x, groups, row, fold_kernels<Kind, T>::all, out);
    constexpr reduction like = Kind == reduction::logsumexp ? reduction::max : Kind;
    const float nothing = combiner<like, T>::neutral();
    for (std::size_t i = 0; i < groups.results(); ++i) set_word(out + i, nothing);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
