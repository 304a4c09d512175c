// Refuses an assignment that would take integers through f32 and back, where nothing written asks for floats.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/expr/values/elementwise.hpp>

namespace weft::detail {

/// What an expression does with integers.
struct integer_use {
    bool only = true;      // it is made of integers and plain numbers alone
    bool wide = false;     // among them is an i32, of which f32 holds 24 bits
    bool rounded = false;  // it has divided them, or has put an i32 through f32

    constexpr integer_use operator&(const integer_use& other) const {
        return {only && other.only, wide || other.wide, rounded || other.rounded};
    }
};

template <class X>
constexpr integer_use integer_use_of();

template <class X, std::size_t... I>
constexpr integer_use use_of_arguments(std::index_sequence<I...> /*which*/) {
    return (integer_use{} & ... & integer_use_of<argument<I, X>>());
}

/// Arithmetic that would be done in i32, but for a C++ float among its operands.
template <class X>
inline constexpr bool meets_float_number = false;
template <function F, auto Extents, class... Args>
inline constexpr bool meets_float_number<node<builtin_op<F>, Extents, Args...>> = keeps_integers(F) &&
                                                                                  ((of_integers<Args> ||
                                                                                    std::same_as<Args, scalar>)&&...);

template <class X>
constexpr integer_use integer_use_of() {
    using T = typename X::value_type;
    constexpr integer_use floats{false};
    constexpr integer_use integers{true, std::same_as<T, i32>};
    if constexpr (std::same_as<X, scalar>) {
        return {};
    } else if constexpr (node_of<X, cast_op<T>> && of_integers<X>) {
        constexpr integer_use below = integer_use_of<argument<0, X>>();
        return below.only ? below : integer_use{};
    } else if constexpr (node_of<X, elementwise_op> && std::same_as<T, i32>) {
        constexpr integer_use below = use_of_arguments<X>(every_argument<X>{});
        return {true, true, below.only && below.rounded};
    } else if constexpr (of_integers<X>) {
        return integers;
    } else if constexpr (!node_of<X, basic_op> || node_of<X, cast_op<T>> || meets_float_number<X> ||
                         node_of<X, embedding_op<typename X::memory>>) {
        return floats;
    } else {
        using arguments = std::conditional_t<node_of<X, plain_linear_op<false>> || node_of<X, plain_linear_op<true>>,
                                             std::index_sequence<0, 2>, every_argument<X>>;  // 1 is the bias
        constexpr integer_use below = use_of_arguments<X>(arguments{});
        return {below.only && arguments::size() > 0, false,
                below.rounded || below.wide || node_of<X, builtin_op<function::divide>>};
    }
}

/// Does not compile if assigning X to elements of T is such a round trip.
template <class T, class X>
constexpr void refuse_round_trip() {
    if constexpr (std::is_integral_v<T> && !std::same_as<T, bool>) {
        constexpr integer_use use = integer_use_of<X>();
        static_assert(!use.only || !use.rounded,
                      "weft: this arithmetic on integers would run in f32, which rounds quotients to nearest and drops "
                      "the low bits of an i32 above 2^24; for a whole quotient write floor_divide(a, b), and if f32 "
                      "is meant, cast<f32>() an operand");
    }
}

}  // namespace weft::detail
