// RWKV's recurrences and token shift.
//
// `state` is `step.recurrent(layer, part)` in a block, or else a contiguous f32 tensor or view, which is borrowed and
// must not overlap anything else in the assignment. Each evaluation advances it past all the tokens, so evaluate such
// an expression once. The results have the same bits however the tokens are cut into calls.
#pragma once

#include <weft/expr/normalise.hpp>
#include <weft/expr/operation.hpp>

namespace weft {
namespace detail {

// Their arguments are those of the functions below.

struct token_shift_op : scan_op {
    static constexpr std::string_view name = "token_shift";
    static constexpr shape<1> state_shape(std::span<const std::size_t> x) { return {from_back(x)}; }
};
struct wkv4_op : scan_op {
    static constexpr std::string_view name = "wkv4";
    static constexpr shape<2> state_shape(std::span<const std::size_t> k, const auto&... /*others*/) {
        return {3, from_back(k)};
    }
};
struct square_per_head_op : scan_op {
    static constexpr shape<3> state_shape(std::span<const std::size_t> r, const auto&... /*others*/) {
        return {from_back(r, 1), from_back(r), from_back(r)};
    }
};
struct wkv6_op : square_per_head_op {
    static constexpr std::string_view name = "wkv6";
};
struct wkv7_op : square_per_head_op {
    static constexpr std::string_view name = "wkv7";
};

template <class Op, class State, class First, class... Rest>
auto rwkv_scan(State&& state, First&& first, Rest&&... rest) {
    if constexpr (expression<State>)
        static_assert(may_equal(extents_of<State>, Op::state_shape(extents_of<First>)),
                      "weft: the state must be [width] for token_shift, [3, channels] for wkv4, and "
                      "[heads, size, size] for wkv6 and wkv7" WEFT_DETAIL_DYN_NOTE);
    return make_scan(Op{}, std::forward<State>(state), std::forward<First>(first), std::forward<Rest>(rest)...);
}

}  // namespace detail

/// Each row of x one token late: x is [tokens, width], the first row of the result is the state, [width], and the
/// state becomes x's last row. Throws shape_error.
template <expression X, class State>
auto token_shift(X&& x, State&& state) {
    using namespace detail;
    static_assert(rank_of<X> == 2, "weft::token_shift: the input must be [tokens, width]" WEFT_DETAIL_DYN_NOTE);
    return rwkv_scan<token_shift_op>(std::forward<State>(state), std::forward<X>(x));
}

/// The last row of a fresh wkv4 state: the logarithm of nothing, yet finite.
inline constexpr float wkv4_empty_exponent = -1e30F;

/// RWKV-4's mean of the values so far. Each is weighted by exp(k + w * tokens in between), and the newest by
/// exp(k + u); no key is too large. k and the result are [tokens, channels], and v, w (at most 0) and u broadcast to
/// that. The state is [3, channels]: a numerator and a denominator, at first 0, and the exponent that has been taken
/// out of both, at first wkv4_empty_exponent. Throws shape_error.
template <expression K, expression V, operand W, operand U, class State>
auto wkv4(K&& k, V&& v, W&& w, U&& u, State&& state) {
    using namespace detail;
    static_assert(rank_of<K> == 2, "weft::wkv4: the keys must be [tokens, channels]" WEFT_DETAIL_DYN_NOTE);
    return rwkv_scan<wkv4_op>(std::forward<State>(state), std::forward<K>(k), std::forward<V>(v), std::forward<W>(w),
                              std::forward<U>(u));
}

/// The recurrence of RWKV-5 and RWKV-6, which differ only in whether the decay w depends on the token. In each head,
///     y = r (diag(u) k^T v + S),  and then  S = diag(w) S + k^T v.
/// r and the result are [tokens, heads, size], and the other inputs broadcast to that. The state is
/// [heads, keys, values], at first 0. Throws shape_error.
template <expression R, expression K, expression V, operand W, operand U, class State>
auto wkv6(R&& r, K&& k, V&& v, W&& w, U&& u, State&& state) {
    using namespace detail;
    static_assert(rank_of<R> == 3, "weft::wkv6: r must be [tokens, heads, size]" WEFT_DETAIL_DYN_NOTE);
    return rwkv_scan<wkv6_op>(std::forward<State>(state), std::forward<R>(r), std::forward<K>(k), std::forward<V>(v),
                              std::forward<W>(w), std::forward<U>(u));
}

/// RWKV-7's delta rule, which removes what is stored under the unit key kappa, at the rate a. In each head,
///     S = S (diag(w) - kappa^T (a * kappa)) + v^T k,  and then  y = r S^T.
/// r and the result are [tokens, heads, size], and the other inputs broadcast to that. The state is
/// [heads, values, keys], at first 0. Throws shape_error.
template <expression R, expression K, expression V, operand W, expression Kappa, operand A, class State>
auto wkv7(R&& r, K&& k, V&& v, W&& w, Kappa&& kappa, A&& a, State&& state) {
    using namespace detail;
    static_assert(rank_of<R> == 3, "weft::wkv7: r must be [tokens, heads, size]" WEFT_DETAIL_DYN_NOTE);
    return rwkv_scan<wkv7_op>(std::forward<State>(state), std::forward<R>(r), std::forward<K>(k), std::forward<V>(v),
                              std::forward<W>(w), std::forward<Kappa>(kappa), std::forward<A>(a));
}

}  // namespace weft
