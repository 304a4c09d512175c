// Reductions of dense elements. Long axes go in rounds, which both fills the device and keeps the error of a sum small.
//
// A fold has a `state` and its `identity()`, and gives `of(element, index, centre)`, `combine(a, b)` and
// `finish(state, centre, count, divisor)`. A centre is what an earlier reduction found for the same result.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/axes/reduction.hpp>
#include <weft/expr/axes/sorting.hpp>

namespace weft::detail::cuda {

/// Combines a state of one or two words over a warp, all of whose lanes get the result.
template <class State, class Combine>
WEFT_DEVICE State states_over_warp(State own, const Combine& combine) {
    using words = std::array<int, sizeof(State) / 4>;
    WEFT_DEVICE_UNROLL
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
        auto other = std::bit_cast<words>(own);
        for (int& word : other) word = __shfl_xor_sync(whole_warp, word, distance);
        own = combine(own, std::bit_cast<State>(other));
    }
    return own;
}

/// sum, mean, prod, max, min, any and all, of elements that count as T.
template <reduction Kind, class T>
struct plain_fold {
    using state = std::conditional_t<finds_truth(Kind), i32, T>;
    static constexpr bool exact = std::same_as<state, i32>;

    static WEFT_DEVICE state identity() {
        using limits = std::numeric_limits<state>;
        if constexpr (Kind == reduction::max)
            return exact ? limits::lowest() : -limits::infinity();
        else if constexpr (Kind == reduction::min)
            return exact ? limits::max() : limits::infinity();
        else
            return Kind == reduction::prod || Kind == reduction::all ? 1 : 0;
    }
    static WEFT_DEVICE state of(T x, std::size_t /*index*/, float /*centre*/) {
        if constexpr (finds_truth(Kind))
            return x != 0 ? 1 : 0;
        else
            return x;
    }
    static WEFT_DEVICE state combine(state a, state b) {
        using wrapping = std::conditional_t<exact, std::uint32_t, float>;
        if constexpr (is_extreme(Kind) && !exact)
            return Kind == reduction::max ? greater{}(a, b) : lesser{}(a, b);
        else if constexpr (Kind == reduction::max || Kind == reduction::any)
            return a > b ? a : b;
        else if constexpr (Kind == reduction::min || Kind == reduction::all)
            return a < b ? a : b;
        else if constexpr (Kind == reduction::prod)
            return static_cast<state>(static_cast<wrapping>(a) * static_cast<wrapping>(b));
        else
            return static_cast<state>(static_cast<wrapping>(a) + static_cast<wrapping>(b));
    }
    static WEFT_DEVICE state finish(state total, float /*centre*/, float /*count*/, [[maybe_unused]] float divisor) {
        if constexpr (Kind == reduction::mean)
            return total / divisor;
        else
            return total;
    }
};

/// argmax and argmin, as the least standing. A NaN has the least key for both.
template <bool Greatest, class T>
struct index_fold {
    using state = std::uint64_t;

    static WEFT_DEVICE state identity() { return ~state{0}; }
    static WEFT_DEVICE state of(T x, std::size_t index, float /*centre*/) {
        const std::uint32_t key = order_key(x);
        const bool is_nan = std::same_as<T, f32> && key == ~0U;
        return standing(Greatest || is_nan ? ~key : key, index);
    }
    static WEFT_DEVICE state combine(state a, state b) { return a < b ? a : b; }
    static WEFT_DEVICE i32 finish(state best, float /*centre*/, float /*count*/, float /*divisor*/) {
        return static_cast<i32>(index_in(best));
    }
};

/// var and stddev, around the rounded mean. The sum of the deviations takes out what that rounding adds.
template <bool Root>
struct deviation_fold {
    struct state {
        float sum, squares;
    };

    static WEFT_DEVICE state identity() { return {0, 0}; }
    static WEFT_DEVICE state of(float x, std::size_t /*index*/, float centre) {
        return {x - centre, (x - centre) * (x - centre)};
    }
    static WEFT_DEVICE state combine(state a, state b) { return {a.sum + b.sum, a.squares + b.squares}; }
    static WEFT_DEVICE float finish(state total, float /*centre*/, float count, float divisor) {
        const float excess = total.squares == infinity ? 0 : total.sum * (total.sum / count);
        const float variance = greater{}(total.squares - excess, 0) / divisor;
        return Root ? sqrtf(variance) : variance;
    }
};

/// The sum of exp(x - centre), or with `Log` the logsumexp. An infinite centre counts as 0.
template <bool Log>
struct exponential_fold {
    using state = float;

    static WEFT_DEVICE float finite(float centre) { return fabsf(centre) == infinity ? 0 : centre; }
    static WEFT_DEVICE state identity() { return 0; }
    static WEFT_DEVICE state of(float x, std::size_t /*index*/, float centre) { return expf(x - finite(centre)); }
    static WEFT_DEVICE state combine(state a, state b) { return a + b; }
    static WEFT_DEVICE float finish(state total, float centre, float /*count*/, float /*divisor*/) {
        return Log ? logf(total) + finite(centre) : total;
    }
};

/// [outer, length, inner] to [outer, pieces, inner]. A warp takes a piece that is contiguous, and otherwise a thread
/// does, so that loads are always adjacent. The first round reads `x` and the last writes `out`; the rest is states.
template <class Fold, class T, class Element, class Result>
struct fold_kernel : kernel_base {
    using state = typename Fold::state;

    const Element* x;
    const state* earlier;
    state* later;
    Result* out;
    const float* centres;
    axis_groups groups;
    std::size_t length, inner, piece, pieces, results, lanes;
    float count, divisor;

    WEFT_DEVICE void operator()() const {
        const std::size_t result = thread_in_grid() / lanes;
        if (result >= results) return;
        const std::size_t first = result / inner % pieces * piece;
        const std::size_t end = first + piece < length ? first + piece : length;
        const std::size_t start = result / inner / pieces * length * inner + result % inner;
        const std::size_t own = thread_in_grid() % lanes;
        const bool centred = centres != nullptr && earlier == nullptr && length > 0;
        const float centre = centred ? centres[groups.result_of(start)] : 0;
        state total = Fold::identity();
        for (std::size_t i = first + own; i < end; i += lanes) {
            const std::size_t at = start + i * inner;
            total = Fold::combine(total, earlier != nullptr ? earlier[at] : Fold::of(static_cast<T>(x[at]), i, centre));
        }
        if (lanes > 1) total = cuda::states_over_warp(total, [](state a, state b) { return Fold::combine(a, b); });
        if (own > 0) return;
        if (out == nullptr)
            later[result] = total;
        else
            out[result] =
                static_cast<Result>(Fold::finish(total, centres != nullptr ? centres[result] : 0, count, divisor));
    }
};

/// Reduces x, whose elements count as T.
template <class Fold, class T, class Element, class Result>
void fold_axes(engine& gpu, const Element* x, const axis_groups& groups, Result* out, float divisor = 1,
               const float* centres = nullptr) {
    using state = typename Fold::state;
    axis_groups left = groups;
    axis_split whole = groups.length() == 0 ? axis_split{groups.results(), 0, 1} : groups.last();
    for (const state* earlier = nullptr;;) {
        const std::size_t lanes = whole.inner == 1 && whole.length > 2 ? warp_size : 1;
        const std::size_t piece = 64 * lanes;
        const std::size_t pieces = std::max<std::size_t>(1, divide_up(whole.length, piece));
        const std::size_t results = whole.lines() * pieces;
        const bool is_last = pieces == 1 && (left.has_one_group() || whole.length == 0);
        state* later = is_last ? nullptr : gpu.scratch.take<state>(results);
        const fold_kernel<Fold, T, Element, Result> round{{},
                                                          x,
                                                          earlier,
                                                          later,
                                                          is_last ? out : nullptr,
                                                          centres,
                                                          groups,
                                                          whole.length,
                                                          whole.inner,
                                                          piece,
                                                          pieces,
                                                          results,
                                                          lanes,
                                                          static_cast<float>(groups.length()),
                                                          divisor};
        gpu.work.launch_threads(round, results * lanes);
        if (is_last) return;
        earlier = later;
        whole.length = pieces;
        if (pieces > 1) continue;
        left.drop_last();
        whole = left.last();
    }
}

/// A plain reduction of floats, into scratch.
template <reduction Kind>
const float* centres_of(engine& gpu, const float* x, const axis_groups& groups) {
    float* centres = gpu.scratch.take<float>(groups.results());
    cuda::fold_axes<plain_fold<Kind, f32>, f32>(gpu, x, groups, centres, static_cast<float>(groups.length()));
    return centres;
}

}  // namespace weft::detail::cuda
