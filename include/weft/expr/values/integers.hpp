// Arithmetic on integers that is assigned to integers. f32 holds 24 bits of an i32, so this either runs in f64, as an
// exact term, or does not compile. A term is a function from an index to a value, which any back end can call.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/expr/values/elementwise.hpp>

#include <limits>

namespace weft::detail {

/// What an expression does with integers.
struct integer_use {
    bool only = true;      // all its operands are integers or plain numbers
    bool exact = true;     // it has an exact term
    bool at_risk = false;  // in f32, it would drop an i32's low bits, or round a quotient up

    constexpr integer_use operator&(const integer_use& other) const {
        return {only && other.only, exact && other.exact, at_risk || other.at_risk};
    }
};

template <class X, function... Fs>
concept call_of_any = (node_of<X, builtin_op<Fs>> || ...);

/// A dense operation's i32 result, such as indices. It is stored before anything reads it, and so is exact.
template <class X>
concept gives_stored_integers = node_of<X, dense_op> && std::same_as<typename X::value_type, i32>;

template <class X>
constexpr integer_use integer_use_of();

template <class Arguments>
struct arguments_use;
template <class... Args>
struct arguments_use<std::tuple<Args...>> {
    static constexpr integer_use value = (integer_use{} & ... & integer_use_of<Args>());
};

template <class X>
constexpr integer_use integer_use_of() {
    using T = typename X::value_type;
    constexpr integer_use floats{false, false, false};
    constexpr integer_use inexact{true, false, false};
    if constexpr (std::same_as<X, scalar>) {
        return {};
    } else if constexpr (stored<X> || gives_stored_integers<X>) {
        return std::is_integral_v<T> ? integer_use{true, true, std::same_as<T, i32>} : floats;
    } else if constexpr ((node_of<X, cast_op<T>> && !std::is_integral_v<T>) ||
                         node_of<X, embedding_op<typename X::memory>>) {
        return floats;
    } else if constexpr (node_of<X, plain_embedding_op>) {
        return integer_use_of<std::tuple_element_t<1, decltype(X::args)>>() & inexact;
    } else if constexpr (node_of<X, plain_linear_op<false>> || node_of<X, plain_linear_op<true>>) {
        return integer_use_of<std::tuple_element_t<0, decltype(X::args)>>() &
               integer_use_of<std::tuple_element_t<2, decltype(X::args)>>() & inexact;
    } else if constexpr (std::is_integral_v<T> && !node_of<X, cast_op<T>>) {
        return inexact;  // codes, which quantisation has rounded on purpose
    } else {
        constexpr integer_use below = arguments_use<decltype(X::args)>::value;
        if (node_of<X, cast_op<T>>) return below.only ? below : inexact;
        if (call_of_any<X, function::divide>) return {below.only, false, true};
        const bool has_term =
            node_of<X, concat_op> ||
            call_of_any<X, function::add, function::subtract, function::multiply, function::maximum, function::minimum,
                        function::negate, function::abs, function::square, function::relu>;
        return has_term ? below : below & inexact;
    }
}

/// Whether x is assigned to elements of T through its exact term. It does not compile if x needs one and has none.
template <class T, class X>
constexpr bool needs_exact_term() {
    if constexpr (std::is_integral_v<T>) {
        constexpr integer_use use = integer_use_of<X>();
        static_assert(!use.only || use.exact || !use.at_risk,
                      "weft: this arithmetic on integers would run in f32, which rounds quotients to nearest and drops "
                      "the low bits of an i32 above 2^24; if that is meant, cast<f32>() an operand");
        return use.exact && (use.at_risk || std::same_as<T, i32>);
    } else {
        return false;
    }
}

/// The nearest T, as the dtype converts: ties go to even, it saturates, and NaN gives 0.
template <class T>
constexpr T nearest_integer(double value) {
    constexpr T least = std::numeric_limits<T>::min();
    constexpr T most = std::numeric_limits<T>::max();
    constexpr double rounder = 0x1.8p52;  // a sum with it keeps no fraction
    if (value > least && value < most) return static_cast<T>(value + rounder - rounder);
    if (value >= most) return most;
    return value <= least ? least : T{0};
}

// Terms have no padding, since CUDA graphs are found by comparing their bytes.

struct exact_constant {
    double value;

    template <std::size_t Rank>
    constexpr double operator()(const shape<Rank>& /*at*/) const {
        return value;
    }
};

template <class T, std::size_t Rank>
struct exact_elements {
    const T* data;
    shape<Rank> strides;  // 0 along each axis that is broadcast

    constexpr double operator()(const shape<Rank>& at) const {
        std::size_t offset = 0;
        for (std::size_t axis = 0; axis < Rank; ++axis) offset += at[axis] * strides[axis];
        return data[offset];
    }
};

template <std::size_t Rank, class T>
exact_elements<T, Rank> broadcast_elements(const T* data, std::span<const std::size_t> sizes,
                                           std::span<const std::size_t> strides) {
    exact_elements<T, Rank> term{data, {}};
    for (std::size_t back = 0; back < Rank; ++back)
        if (from_back(sizes, back) != 1) term.strides[Rank - 1 - back] = from_back(strides, back);
    return term;
}

template <class Op, class A>
struct exact_unary {
    A argument;

    template <std::size_t Rank>
    constexpr double operator()(const shape<Rank>& at) const {
        const double x = argument(at);
        if constexpr (std::same_as<Op, builtin_op<function::negate>>)
            return -x;
        else if constexpr (std::same_as<Op, builtin_op<function::abs>>)
            return x < 0 ? -x : x;
        else if constexpr (std::same_as<Op, builtin_op<function::square>>)
            return x * x;
        else if constexpr (std::same_as<Op, builtin_op<function::relu>>)
            return x < 0 ? 0 : x;
        else
            return nearest_integer<typename Op::value_type>(x);
    }
};

template <class Op, class A, class B>
struct exact_binary {
    A left;
    B right;

    template <std::size_t Rank>
    constexpr double operator()(const shape<Rank>& at) const {
        const double a = left(at);
        const double b = right(at);
        if constexpr (std::same_as<Op, builtin_op<function::add>>)
            return a + b;
        else if constexpr (std::same_as<Op, builtin_op<function::subtract>>)
            return a - b;
        else if constexpr (std::same_as<Op, builtin_op<function::multiply>>)
            return a * b;
        else if constexpr (std::same_as<Op, builtin_op<function::maximum>>)
            return a > b ? a : b;
        else
            return a < b ? a : b;
    }
};

template <class A, class B>
struct exact_concat {
    A first;
    B rest;
    std::size_t first_columns, columns;

    template <std::size_t Rank>
    constexpr double operator()(shape<Rank> at) const {
        if (columns == 1) at[Rank - 1] = 0;  // a single column broadcasts
        if (at[Rank - 1] < first_columns) return first(at);
        at[Rank - 1] -= first_columns;
        return rest(at);
    }
};

/// The term of x from its argument `First` on, broadcast to `Rank` axes. store(node) gives a dense node's elements.
template <std::size_t Rank, std::size_t First = 0, class X, class Store>
auto exact_term(const X& x, const Store& store) {
    if constexpr (std::same_as<X, scalar>) {
        return exact_constant{x.exact};
    } else if constexpr (stored<X>) {
        return broadcast_elements<Rank>(x.elements.data(), x.shape(), x.elements.strides());
    } else if constexpr (gives_stored_integers<X>) {
        return broadcast_elements<Rank>(store(x), x.shape(), dense_strides<i32>(x.shape()));
    } else {
        auto first = exact_term<Rank>(std::get<First>(x.args), store);
        constexpr bool is_last = First + 1 == std::tuple_size_v<decltype(X::args)>;
        if constexpr (node_of<X, concat_op> && is_last) {
            return first;
        } else if constexpr (node_of<X, concat_op>) {
            auto rest = exact_term<Rank, First + 1>(x, store);
            return exact_concat<decltype(first), decltype(rest)>{
                first, rest, from_back(std::get<First>(x.args).shape()), from_back(x.shape())};
        } else if constexpr (is_last) {
            return exact_unary<typename X::op_type, decltype(first)>{first};
        } else {
            auto second = exact_term<Rank>(std::get<1>(x.args), store);
            return exact_binary<typename X::op_type, decltype(first), decltype(second)>{first, second};
        }
    }
}

}  // namespace weft::detail
