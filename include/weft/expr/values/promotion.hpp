// Which dtype an operation computes in.
#pragma once

#include <weft/dtype/boolean.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/tensor/operand.hpp>

namespace weft::detail {

template <class X>
using value_type_of = typename std::remove_cvref_t<X>::value_type;

template <class X>
concept of_booleans = std::same_as < value_type_of<X>,
bool > ;

/// Booleans count as the integers 0 and 1.
template <class X>
concept of_integers = std::is_integral_v<value_type_of<X>>;

/// What arithmetic on these expressions is done in: i32 if all are integers, and otherwise f32.
template <class... Xs>
using promoted = std::conditional_t<(of_integers<Xs> && ...), i32, f32>;

}  // namespace weft::detail
