// Powers, trigonometry, rounding and the other functions of each element that NumPy and PyTorch have.
// An error is the worst on a CPU, in units of the last place (ULP). A GPU calls CUDA's functions, and has their errors.
#pragma once

#include <weft/core/inline.hpp>
#include <weft/expr/values/elementwise.hpp>

namespace weft {
namespace detail {

struct rsqrt_op : elementwise_op {};
struct sin_op : elementwise_op {};
struct cos_op : elementwise_op {};
struct erf_op : elementwise_op {};
struct log1p_op : elementwise_op {};
struct expm1_op : elementwise_op {};
struct softplus_op : elementwise_op {};
struct floor_op : elementwise_op {};
struct ceil_op : elementwise_op {};
struct round_op : elementwise_op {};
struct pow_op : elementwise_op {};
struct integer_pow_op : typed_op<i32> {};

enum class parity : i32 { even, odd, neither };

constexpr parity parity_of(float number) {
    if (!(number > -0x1p30F && number < 0x1p30F)) return parity::neither;  // which is never wrong, only slower
    const auto whole = static_cast<i32>(number);
    if (static_cast<float>(whole) != number) return parity::neither;
    return whole % 2 == 0 ? parity::even : parity::odd;
}

/// A power whose exponent is a plain number. The commonest have a quicker way, which is also correctly rounded.
struct fixed_pow_op : elementwise_op {
    float exponent;
    detail::parity parity = parity_of(exponent);

    bool operator==(const fixed_pow_op& other) const { return exponent == other.exponent; }
};

template <class Op, class X>
WEFT_INLINE auto each_element(X&& x) {
    return elementwise_node(Op{}, hold(std::forward<X>(x)));
}

/// Integers are whole already, and would lose their low bits as floats.
template <class Op, class X>
WEFT_INLINE auto to_whole_numbers(X&& x) {
    if constexpr (of_integers<X>)
        return weft::cast<value_type_of<X>>(std::forward<X>(x));
    else
        return each_element<Op>(std::forward<X>(x));
}

}  // namespace detail

/// Each base to the power of its exponent. Either may be a number. Throws shape_error if they do not broadcast.
/// For floats it is within 1 ULP, with the special cases of C's pow. If both are integers, the result is an exact i32
/// that wraps, and a negative exponent gives 0 unless the base is 1 or -1, as in PyTorch.
template <class A, class B>
requires detail::operands<A, B> WEFT_INLINE auto pow(A&& base, B&& exponent) {
    using namespace detail;
    if constexpr (of_integers<A> && of_integers<B>)
        return elementwise_node(integer_pow_op{}, hold(std::forward<A>(base)), hold(std::forward<B>(exponent)));
    else if constexpr (expression<B>)
        return elementwise_node(pow_op{}, hold(std::forward<A>(base)), hold(std::forward<B>(exponent)));
    else
        return elementwise_node(fixed_pow_op{{}, static_cast<float>(exponent)}, hold(std::forward<A>(base)));
}

/// 1 / sqrt(x), within 1.5 ULP.
template <expression X>
WEFT_INLINE auto rsqrt(X&& x) {
    return detail::each_element<detail::rsqrt_op>(std::forward<X>(x));
}

/// The sine of x in radians, within 1.6 ULP however large x is.
template <expression X>
WEFT_INLINE auto sin(X&& x) {
    return detail::each_element<detail::sin_op>(std::forward<X>(x));
}

/// The cosine of x in radians, within 1.6 ULP however large x is.
template <expression X>
WEFT_INLINE auto cos(X&& x) {
    return detail::each_element<detail::cos_op>(std::forward<X>(x));
}

/// The error function, within 1.4 ULP.
template <expression X>
WEFT_INLINE auto erf(X&& x) {
    return detail::each_element<detail::erf_op>(std::forward<X>(x));
}

/// log(1 + x), within 1.6 ULP however small x is.
template <expression X>
WEFT_INLINE auto log1p(X&& x) {
    return detail::each_element<detail::log1p_op>(std::forward<X>(x));
}

/// exp(x) - 1, within 1.7 ULP however small x is.
template <expression X>
WEFT_INLINE auto expm1(X&& x) {
    return detail::each_element<detail::expm1_op>(std::forward<X>(x));
}

/// log(1 + exp(x)), within 2.6 ULP and with no overflow.
template <expression X>
WEFT_INLINE auto softplus(X&& x) {
    return detail::each_element<detail::softplus_op>(std::forward<X>(x));
}

/// The greatest whole number at or below x, exactly. Integers come back unchanged.
template <expression X>
WEFT_INLINE auto floor(X&& x) {
    return detail::to_whole_numbers<detail::floor_op>(std::forward<X>(x));
}

/// The least whole number at or above x, exactly. Integers come back unchanged.
template <expression X>
WEFT_INLINE auto ceil(X&& x) {
    return detail::to_whole_numbers<detail::ceil_op>(std::forward<X>(x));
}

/// The nearest whole number, exactly. Ties go to even, as in NumPy and unlike C. Integers come back unchanged.
template <expression X>
WEFT_INLINE auto round(X&& x) {
    return detail::to_whole_numbers<detail::round_op>(std::forward<X>(x));
}

}  // namespace weft
