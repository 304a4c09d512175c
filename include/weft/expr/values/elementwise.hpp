// Arithmetic and functions that apply to each element, with NumPy's broadcasting.
// Arithmetic on integers is done in i32 and wraps. All else, and `/` always, is done in f32.
#pragma once

#include <weft/expr/kernel.hpp>

#include <cstring>

namespace weft {
namespace detail {

enum class function {
    add,
    subtract,
    multiply,
    divide,
    maximum,
    minimum,
    lerp,
    negate,
    abs,
    square,
    sqrt,
    exp,
    log,
    sigmoid,
    tanh,
    relu,
    silu,
    gelu,
    gelu_tanh,
};

template <function F>
struct builtin_op : elementwise_op {};

template <class In, class Out = In>
struct typed_op : elementwise_op {
    using input_type = In;
    using value_type = Out;
};

/// Whether a function of integers is an integer, and so has an integer_op.
constexpr bool keeps_integers(function f) {
    using enum function;
    return f == add || f == subtract || f == multiply || f == maximum || f == minimum || f == negate || f == abs ||
           f == square || f == relu;
}

template <function F>
struct integer_op : typed_op<i32> {};

template <class T>
struct sign_op : typed_op<T> {};
template <class T>
struct floor_divide_op : typed_op<T> {};
template <class T>
struct remainder_op : typed_op<T> {};

template <class T>
struct cast_op : elementwise_op {
    using value_type = T;
};
/// The evaluator converts its input, which leaves it nothing to do.
template <exact_dtype T>
struct cast_op<T> : typed_op<T> {};

template <class F>
struct map_op : elementwise_op {
    F callable;

    bool operator==(const map_op& other) const {
        // Padding can only make equal functions look different, which costs a second evaluation.
        if constexpr (std::is_empty_v<F>)
            return true;
        else if constexpr (std::is_trivially_copyable_v<F>)
            return std::memcmp(&callable, &other.callable, sizeof(F)) == 0;  // NOLINT(bugprone-suspicious-memory-*)
        else
            return false;
    }
};

/// True, or else the one error for a function that cannot be mapped at all.
template <bool TakesFloats>
constexpr bool check_mapped_function() {
    static_assert(TakesFloats,
                  "weft::map: the function must take one `float` for each operand, return a number and not be "
                  "mutable, as in map([](float a, float b) { return a * b; }, x, y)");
    return TakesFloats;
}

template <class X>
void check_integer_operand([[maybe_unused]] const X& x) {
    if constexpr (std::same_as<held<X>, scalar>) check_fits_i32(hold(x));
}

template <class X>
WEFT_INLINE decltype(auto) operand_shape([[maybe_unused]] const X& x) {
    if constexpr (expression<X>)
        return x.shape();
    else
        return shape<0>{};
}

/// Operands are held only after the checks. What must be destroyed if one throws has to be built in memory.
template <class Op, class... Xs>
WEFT_INLINE auto elementwise_node(Op op, Xs&&... xs) {
    if constexpr (std::same_as<taken_by<Op, 1>, i32>) (check_integer_operand(xs), ...);
    constexpr auto extents = broadcast(held<Xs>::extents...);
    static_assert((stretches_to(held<Xs>::extents, extents) && ...),
                  "weft: the operands' shapes do not broadcast: from the last axis, extents must be equal or "
                  "1" WEFT_DETAIL_DYN_NOTE);
    auto sizes = extents;
    if constexpr (!all_static<held<Xs>...>) sizes = checked_broadcast(operand_shape(xs)...);
    return make_node<extents>(std::move(op), sizes, hold(std::forward<Xs>(xs))...);
}

template <function F, class... Xs>
WEFT_INLINE auto call(Xs&&... xs) {
    using op = std::conditional_t<keeps_integers(F) && (of_integers<Xs> && ...), integer_op<F>, builtin_op<F>>;
    return elementwise_node(op{}, std::forward<Xs>(xs)...);
}

/// An Op that works in either i32 or f32.
template <template <class> class Op, class... Xs>
WEFT_INLINE auto call_promoted(Xs&&... xs) {
    return elementwise_node(Op<promoted<Xs...>>{}, std::forward<Xs>(xs)...);
}

/// Operands of which at least one is not a plain number.
template <class... Xs>
concept operands = (operand<Xs> && ...) && (expression<Xs> || ...);

}  // namespace detail

// Each of these throws shape_error if its operands do not broadcast, and value_error if it works in i32 and a
// C++ integer does not fit one.

#define WEFT_DETAIL_BINARY(name, which)                                                       \
    template <class A, class B>                                                               \
    requires detail::operands<A, B> WEFT_INLINE auto name(A&& a, B&& b) {                     \
        return detail::call<detail::function::which>(std::forward<A>(a), std::forward<B>(b)); \
    }
#define WEFT_DETAIL_UNARY(name, which)                                    \
    template <expression X>                                               \
    WEFT_INLINE auto name(X&& x) {                                        \
        return detail::call<detail::function::which>(std::forward<X>(x)); \
    }

WEFT_DETAIL_BINARY(operator+, add)
WEFT_DETAIL_BINARY(operator-, subtract)
WEFT_DETAIL_BINARY(operator*, multiply)
WEFT_DETAIL_BINARY(operator/, divide)
WEFT_DETAIL_BINARY(maximum, maximum)  ///< the greater of each pair; NaN if either is
WEFT_DETAIL_BINARY(minimum, minimum)  ///< the lesser of each pair; NaN if either is

WEFT_DETAIL_UNARY(operator-, negate)
WEFT_DETAIL_UNARY(abs, abs)
WEFT_DETAIL_UNARY(square, square)
WEFT_DETAIL_UNARY(sqrt, sqrt)
WEFT_DETAIL_UNARY(exp, exp)
WEFT_DETAIL_UNARY(log, log)
WEFT_DETAIL_UNARY(sigmoid, sigmoid)  ///< 1 / (1 + exp(-x))
WEFT_DETAIL_UNARY(tanh, tanh)
WEFT_DETAIL_UNARY(relu, relu)            ///< maximum(x, 0)
WEFT_DETAIL_UNARY(silu, silu)            ///< x * sigmoid(x)
WEFT_DETAIL_UNARY(gelu, gelu)            ///< x * (1 + erf(x / sqrt(2))) / 2, PyTorch's default
WEFT_DETAIL_UNARY(gelu_tanh, gelu_tanh)  ///< GPT-2's approximation of gelu

#undef WEFT_DETAIL_BINARY
#undef WEFT_DETAIL_UNARY

/// from + weight * (to - from)
template <class A, class B, class W>
requires detail::operands<A, B, W> WEFT_INLINE auto lerp(A&& from, B&& to, W&& weight) {
    return detail::call<detail::function::lerp>(std::forward<A>(from), std::forward<B>(to), std::forward<W>(weight));
}

/// -1, 0 or 1; NaN stays NaN.
template <expression X>
WEFT_INLINE auto sign(X&& x) {
    return detail::call_promoted<detail::sign_op>(std::forward<X>(x));
}

/// minimum(maximum(x, low), high): `high` wins if the bounds cross, and any NaN gives NaN.
template <class X, class Low, class High>
requires detail::operands<X, Low, High> WEFT_INLINE auto clamp(X&& x, Low&& low, High&& high) {
    using detail::function;
    return detail::call<function::minimum>(detail::call<function::maximum>(std::forward<X>(x), std::forward<Low>(low)),
                                           std::forward<High>(high));
}

/// a / b rounded down, as Python's `//`. For integers it is exact, and 0 where b is.
template <class A, class B>
requires detail::operands<A, B>
auto floor_divide(A&& a, B&& b) {
    return detail::call_promoted<detail::floor_divide_op>(std::forward<A>(a), std::forward<B>(b));
}

/// What floor_divide leaves over, which has the sign of b. Where b is 0, it is 0 for integers and NaN for floats.
template <class A, class B>
requires detail::operands<A, B>
auto remainder(A&& a, B&& b) {
    return detail::call_promoted<detail::remainder_op>(std::forward<A>(a), std::forward<B>(b));
}
template <class A, class B>
requires detail::operands<A, B>
auto operator%(A&& a, B&& b) { return weft::remainder(std::forward<A>(a), std::forward<B>(b)); }

/// Each value rounded to the scalar dtype T, which becomes the dtype that eval() gives.
template <class T, expression X>
auto cast(X&& x) {
    static_assert(scalar_dtype<T>,
                  "weft::cast: the dtype must be a scalar one; to pack values, assign them to a packed tensor");
    return detail::elementwise_node(detail::cast_op<T>{}, detail::hold(std::forward<X>(x)));
}

/// Your own function of each element, fused with what surrounds it. One that takes `float` is called for each element;
/// one that takes `auto` is called on whole SIMD vectors. It may be called from several threads, and on padding.
template <class F, class... Xs>
requires detail::operands<Xs...> WEFT_INLINE auto map(F function, Xs&&... xs) {
    return detail::elementwise_node(detail::map_op<F>{{}, std::move(function)}, detail::hold(std::forward<Xs>(xs))...);
}

}  // namespace weft
