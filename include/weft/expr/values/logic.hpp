// Comparisons, logic and choosing, for each element, with NumPy's broadcasting.
#pragma once

#include <weft/expr/values/elementwise.hpp>

namespace weft {

/// a is close to b if |a - b| <= atol + rtol * |b|.
struct close_options {
    float rtol = 1e-5F;
    float atol = 1e-8F;
    bool equal_nan = false;  ///< whether NaN is close to NaN
};

namespace detail {

enum class comparison { equal, not_equal, less, less_equal, greater, greater_equal };
enum class connective { both, either, differ };
enum class number_class { nan, infinite, finite };

template <comparison C, class T>
struct compare_op : typed_op<T, bool> {};

template <connective C, class T>
struct bitwise_op : typed_op<T> {};

template <class T>
struct invert_op : typed_op<T> {};

template <number_class C>
struct classify_op : typed_op<f32, bool> {};

template <class T>
struct where_op : typed_op<T> {
    using first_input_type = bool;
};

struct isclose_op : typed_op<f32, bool> {
    float rtol, atol;
    i32 equal_nan;  // a whole word, to leave no padding
    bool operator==(const isclose_op&) const = default;
};

/// Whether an integer is from `low` to `high`, or with `outside` whether it is not. Every comparison of integers with
/// a plain number is one of these, and so is exact for a fraction, and for a number that no i32 holds.
struct interval_op : typed_op<i32, bool> {
    i32 low, high, outside;
    bool operator==(const interval_op&) const = default;
};

/// The integers x for which `x how number` holds.
inline interval_op interval_where(comparison how, double number) {
    using enum comparison;
    constexpr double least = std::numeric_limits<i32>::min();
    constexpr double most = std::numeric_limits<i32>::max();
    double low = how == greater ? std::floor(number) + 1 : std::ceil(number);
    double high = how == less ? std::ceil(number) - 1 : std::floor(number);
    if (how == less || how == less_equal) low = least;
    if (how == greater || how == greater_equal) high = most;
    const i32 outside = how == not_equal ? 1 : 0;
    if (low <= high && low <= most && high >= least)
        return {{}, static_cast<i32>(std::max(low, least)), static_cast<i32>(std::min(high, most)), outside};
    return {{}, 1, 0, outside};
}

/// The comparison that says the same with its sides exchanged.
constexpr comparison mirrored(comparison how) {
    using enum comparison;
    if (how == less) return greater;
    if (how == less_equal) return greater_equal;
    if (how == greater) return less;
    return how == greater_equal ? less_equal : how;
}

template <comparison C, class A, class B>
WEFT_INLINE auto compare(A&& a, B&& b) {
    using T = common_dtype<A, B>;
    if constexpr (of_integers<A> && !expression<B> && !std::same_as<T, bool>)
        return elementwise_node(interval_where(C, static_cast<double>(b)), hold(std::forward<A>(a)));
    else if constexpr (of_integers<B> && !expression<A> && !std::same_as<T, bool>)
        return elementwise_node(interval_where(mirrored(C), static_cast<double>(a)), hold(std::forward<B>(b)));
    else
        return elementwise_node(compare_op<C, T>{}, hold(std::forward<A>(a)), hold(std::forward<B>(b)));
}

/// What a bitwise operator works in. After a mistake it is bool, so that no second error follows.
template <class... Xs>
struct bits_in {
    static_assert((of_integers<Xs> && ...),
                  "weft: & | ^ and ~ take booleans or integers; put each comparison in parentheses, as in "
                  "(x > 0) & (x < 1), or call logical_and");
    using type = std::conditional_t<std::same_as<common_dtype<Xs...>, i32>, i32, bool>;
};

template <connective C, class A, class B>
auto bitwise(A&& a, B&& b) {
    return elementwise_node(bitwise_op<C, typename bits_in<A, B>::type>{}, hold(std::forward<A>(a)),
                            hold(std::forward<B>(b)));
}

template <connective C, class A, class B>
WEFT_INLINE auto logical(A&& a, B&& b) {
    return elementwise_node(bitwise_op<C, bool>{}, hold(std::forward<A>(a)), hold(std::forward<B>(b)));
}

/// nvcc garbles a concept that stands in an enable_if, on its way to the host's compiler.
template <class A, class B>
inline constexpr bool are_operands = operands<A, B>;

}  // namespace detail

// Each of these throws shape_error if its operands do not broadcast.

// std::less calls operator< by name on pointers, and Clang 14 would refuse that signature before it saw a `requires`.
#define WEFT_DETAIL_BINARY(name, maker, which)                                         \
    template <class A, class B, std::enable_if_t<detail::are_operands<A, B>, int> = 0> \
    WEFT_INLINE auto name(A&& a, B&& b) {                                              \
        return detail::maker<detail::which>(std::forward<A>(a), std::forward<B>(b));   \
    }
#define WEFT_DETAIL_UNARY(name, op)                                                      \
    template <expression X>                                                              \
    WEFT_INLINE auto name(X&& x) {                                                       \
        return detail::elementwise_node(detail::op{}, detail::hold(std::forward<X>(x))); \
    }

// Comparisons give bool. With NaN, all but != are false.
WEFT_DETAIL_BINARY(operator==, compare, comparison::equal)
WEFT_DETAIL_BINARY(operator!=, compare, comparison::not_equal)
WEFT_DETAIL_BINARY(operator<, compare, comparison::less)
WEFT_DETAIL_BINARY(operator<=, compare, comparison::less_equal)
WEFT_DETAIL_BINARY(operator>, compare, comparison::greater)
WEFT_DETAIL_BINARY(operator>=, compare, comparison::greater_equal)

// These are logical on booleans, and work on the bits of integers.
WEFT_DETAIL_BINARY(operator&, bitwise, connective::both)
WEFT_DETAIL_BINARY(operator|, bitwise, connective::either)
WEFT_DETAIL_BINARY(operator^, bitwise, connective::differ)
WEFT_DETAIL_UNARY(operator~, invert_op<typename detail::bits_in<X>::type>)

// These take any number but zero as true. Both sides are always evaluated.
WEFT_DETAIL_BINARY(logical_and, logical, connective::both)
WEFT_DETAIL_BINARY(logical_or, logical, connective::either)
WEFT_DETAIL_BINARY(logical_xor, logical, connective::differ)
WEFT_DETAIL_UNARY(logical_not, invert_op<bool>)
WEFT_DETAIL_BINARY(operator&&, logical, connective::both)
WEFT_DETAIL_BINARY(operator||, logical, connective::either)
WEFT_DETAIL_UNARY(operator!, invert_op<bool>)

WEFT_DETAIL_UNARY(isnan, classify_op<detail::number_class::nan>)
WEFT_DETAIL_UNARY(isinf, classify_op<detail::number_class::infinite>)
WEFT_DETAIL_UNARY(isfinite, classify_op<detail::number_class::finite>)  ///< neither NaN nor an infinity

#undef WEFT_DETAIL_BINARY
#undef WEFT_DETAIL_UNARY

/// Whether each a is close to b, in f32. An infinity is close only to itself.
template <class A, class B>
requires detail::operands<A, B>
auto isclose(A&& a, B&& b, const close_options& within = {}) {
    return detail::elementwise_node(detail::isclose_op{{}, within.rtol, within.atol, within.equal_nan ? 1 : 0},
                                    detail::hold(std::forward<A>(a)), detail::hold(std::forward<B>(b)));
}

/// a where the condition is not zero, and b elsewhere. Both are evaluated everywhere, but what is not chosen has no
/// effect, even if it is NaN.
template <class Condition, class A, class B>
requires detail::operands<Condition, A, B> WEFT_INLINE auto where(Condition&& condition, A&& a, B&& b) {
    return detail::elementwise_node(detail::where_op<detail::common_dtype<A, B>>{},
                                    detail::hold(std::forward<Condition>(condition)), detail::hold(std::forward<A>(a)),
                                    detail::hold(std::forward<B>(b)));
}

}  // namespace weft
