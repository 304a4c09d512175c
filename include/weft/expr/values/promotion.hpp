// Which dtype an operation computes in: bool, i32 or f32, and of those the greatest among its operands'.
#pragma once

#include <weft/dtype/boolean.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/tensor/operand.hpp>

namespace weft::detail {

/// The one of the three that values of a dtype or a C++ type compute as.
template <class T>
using computed_in =
    std::conditional_t<std::is_same_v<T, bool>, bool, std::conditional_t<std::is_integral_v<T>, i32, f32>>;

template <class X, bool IsNumber = std::is_arithmetic_v<X>>
struct operand_values {
    using type = typename X::value_type;
};
template <class Number>
struct operand_values<Number, true> {
    using type = computed_in<Number>;
};

/// An operand's dtype. Ask before `hold`, which makes every plain number a `scalar` of f32.
template <class X>
using value_type_of = typename operand_values<std::remove_cvref_t<X>>::type;

template <class X>
concept of_booleans = std::is_same_v < value_type_of<X>,
bool > ;

/// Booleans count as the integers 0 and 1.
template <class X>
concept of_integers = std::is_integral_v<value_type_of<X>>;

/// What arithmetic on these operands is done in: i32 if all are integers, and otherwise f32.
template <class... Xs>
using promoted = std::conditional_t<(of_integers<Xs> && ...), i32, f32>;

/// The same for comparing, choosing and logic, in which booleans stay booleans.
template <class... Xs>
using common_dtype = std::conditional_t<(of_booleans<Xs> && ...), bool, promoted<Xs...>>;

/// The dtypes besides f32 that evaluators carry as they are. All others fit an f32, and travel as one.
template <class T>
concept exact_dtype = std::is_same_v<T, i32> || std::is_same_v<T, bool>;

template <class T>
concept computing_dtype = std::is_same_v<T, computed_in<T>>;

/// A plain number as a bool or an i32, converted as the dtype converts a float.
template <exact_dtype T>
T number_as(const scalar& x) {
    if constexpr (std::same_as<T, bool>) {
        return x.exact != 0;
    } else {
        using limits = std::numeric_limits<T>;
        if (std::isnan(x.exact)) return 0;
        return static_cast<T>(std::clamp<double>(std::nearbyint(x.exact), limits::min(), limits::max()));
    }
}

}  // namespace weft::detail
