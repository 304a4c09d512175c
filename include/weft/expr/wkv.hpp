// RWKV's recurrences and token shift.
//
// `state` is `step.recurrent(layer, part)` in a block, or else a contiguous f32 tensor or view, which is borrowed and
// must not overlap anything else in the assignment. Each evaluation advances it past all the tokens, so evaluate such
// an expression once. The results have the same bits however the tokens are cut into calls.
#pragma once

#include <weft/expr/normalise.hpp>
#include <weft/expr/recurrent_state.hpp>

namespace weft {
namespace detail {

/// Their arguments are those of the functions below.
template <class Memory>
struct token_shift_op : recurrent_op<Memory> {
    bool operator==(const token_shift_op&) const = default;
};
template <class Memory>
struct wkv4_op : recurrent_op<Memory> {
    bool operator==(const wkv4_op&) const = default;
};
template <class Memory>
struct wkv6_op : recurrent_op<Memory> {
    bool operator==(const wkv6_op&) const = default;
};
template <class Memory>
struct wkv7_op : recurrent_op<Memory> {
    bool operator==(const wkv7_op&) const = default;
};

/// The shapes of states, from the shape of the first input.
inline constexpr auto one_row = [](const auto& x) { return shape<1>{from_back(x)}; };
inline constexpr auto three_rows = [](const auto& x) { return shape<2>{3, from_back(x)}; };
inline constexpr auto head_squares = [](const auto& x) {
    return shape<3>{from_back(x, 1), from_back(x), from_back(x)};
};

/// A node in the shape of its first input, to which the others broadcast.
template <template <class> class Op, class StateShape, class State, class First, class... Rest>
auto recurrent_node(std::string_view name, StateShape state_shape, State&& state, First first, Rest... rest) {
    static_assert((stretches_to(Rest::extents, First::extents) && ...),
                  "weft: each input of a WKV must have the first one's shape, or broadcast to it");
    const auto sizes = first.shape();
    [[maybe_unused]] const auto check = [&](std::span<const std::size_t> other) {
        if (!stretches_to(other, sizes))
            fail<shape_error>(name, ": the first input is ", sizes, " and another is ", other,
                              ", which does not broadcast to it");
    };
    (check(rest.shape()), ...);
    const Op<memory_of<State>> op{
        carry<StateShape{}(First::extents)>(name, std::forward<State>(state), sizes[0], state_shape(sizes))};
    return make_node<First::extents>(op, sizes, std::move(first), std::move(rest)...);
}

}  // namespace detail

/// Each row of x one token late: x is [tokens, width], the first row of the result is the state, [width], and the
/// state becomes x's last row. Throws shape_error.
template <expression X, class State>
auto token_shift(X&& x, State&& state) {
    using namespace detail;
    static_assert(rank_of<X> == 2, "weft::token_shift: the input must be [tokens, width]");
    return recurrent_node<token_shift_op>("token_shift", one_row, std::forward<State>(state), hold(std::forward<X>(x)));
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
    static_assert(rank_of<K> == 2, "weft::wkv4: the keys must be [tokens, channels]");
    return recurrent_node<wkv4_op>("wkv4", three_rows, std::forward<State>(state), hold(std::forward<K>(k)),
                                   hold(std::forward<V>(v)), hold(std::forward<W>(w)), hold(std::forward<U>(u)));
}

/// The recurrence of RWKV-5 and RWKV-6, which differ only in whether the decay w depends on the token. In each head,
///     y = r (diag(u) k^T v + S),  and then  S = diag(w) S + k^T v.
/// r and the result are [tokens, heads, size], and the other inputs broadcast to that. The state is
/// [heads, keys, values], at first 0. Throws shape_error.
template <expression R, expression K, expression V, operand W, operand U, class State>
auto wkv6(R&& r, K&& k, V&& v, W&& w, U&& u, State&& state) {
    using namespace detail;
    static_assert(rank_of<R> == 3, "weft::wkv6: r must be [tokens, heads, size]");
    return recurrent_node<wkv6_op>("wkv6", head_squares, std::forward<State>(state), hold(std::forward<R>(r)),
                                   hold(std::forward<K>(k)), hold(std::forward<V>(v)), hold(std::forward<W>(w)),
                                   hold(std::forward<U>(u)));
}

/// RWKV-7's delta rule, which removes what is stored under the unit key kappa, at the rate a. In each head,
///     S = S (diag(w) - kappa^T (a * kappa)) + v^T k,  and then  y = r S^T.
/// r and the result are [tokens, heads, size], and the other inputs broadcast to that. The state is
/// [heads, values, keys], at first 0. Throws shape_error.
template <expression R, expression K, expression V, operand W, expression Kappa, operand A, class State>
auto wkv7(R&& r, K&& k, V&& v, W&& w, Kappa&& kappa, A&& a, State&& state) {
    using namespace detail;
    static_assert(rank_of<R> == 3, "weft::wkv7: r must be [tokens, heads, size]");
    return recurrent_node<wkv7_op>("wkv7", head_squares, std::forward<State>(state), hold(std::forward<R>(r)),
                                   hold(std::forward<K>(k)), hold(std::forward<V>(v)), hold(std::forward<W>(w)),
                                   hold(std::forward<Kappa>(kappa)), hold(std::forward<A>(a)));
}

}  // namespace weft
