// Tensors of one value, and identity matrices. They are lazy, and go with any memory space.
#pragma once

#include <weft/expr/creation/rules.hpp>

#include <limits>

namespace weft {
namespace detail {

/// Stands for a dtype that follows from the arguments.
struct deduced;

template <class T, class Otherwise>
using or_deduced = std::conditional_t<std::same_as<T, deduced>, Otherwise, T>;

/// The dtype of a tensor that is like X. Packed values count as f32.
template <class X>
using dtype_like = std::conditional_t<scalar_dtype<value_type_of<X>>, value_type_of<X>, f32>;

/// Throws value_error unless an integer is one of the integer dtype T's.
template <class T, std::integral Integer>
void check_fits(std::string_view name, Integer value) {
    if (std::cmp_less(+value, +std::numeric_limits<T>::min()) ||
        std::cmp_greater(+value, +std::numeric_limits<T>::max()))
        fail<value_error>(name, ": ", +value, " is outside the range of ", dtype_name<T>);
}

template <class T, auto Extents, class Number>
WEFT_INLINE auto filled(const sized<Extents>& extents, Number value) {
    static_assert(std::is_arithmetic_v<Number>, "weft::full: the last argument must be a number");
    if constexpr (std::is_integral_v<T> && std::is_integral_v<Number> && !std::same_as<T, bool>)
        check_fits<T>("full", value);
    if constexpr (std::same_as<T, i32>)
        return generated<T>(extents, constant_rule<i32>{number_as<i32>(hold(value))});
    else
        return generated<T>(extents, constant_rule<f32>{static_cast<float>(value)});
}

/// A size in braces, of any integer type.
struct any_size {
    template <std::integral Integer>
    any_size(Integer size) : value(to_extent(size)) {}
    std::size_t value;
};

constexpr diagonal_rule diagonal_of(std::size_t rows, std::size_t columns, std::ptrdiff_t offset) {
    const std::size_t row = offset < 0 ? -static_cast<std::size_t>(offset) : 0;
    const std::size_t column = offset > 0 ? static_cast<std::size_t>(offset) : 0;
    if (row >= rows || column >= columns) return {0, 1, 0};
    const std::size_t first = row * columns + column;
    return {first, columns + 1, first + (std::min(rows - row, columns - column) - 1) * (columns + 1) + 1};
}

}  // namespace detail

// Each of these takes a dtype and extents as a tensor does: `zeros(2, 3)`, `zeros(x.shape())`, `zeros<i32>(n)`,
// `zeros<f32, 4, 4>()` or `zeros<f32, dyn, 4>(n)`. Each throws shape_error for a size that is negative or too large.

/// Zeros.
template <class T = f32, std::size_t... Extents, class... Sizes>
requires detail::size_list<Sizes...> WEFT_INLINE auto zeros(Sizes... sizes) {
    return detail::filled<T>(detail::sized_by<Extents...>(sizes...), 0);
}

/// Ones.
template <class T = f32, std::size_t... Extents, class... Sizes>
requires detail::size_list<Sizes...> WEFT_INLINE auto ones(Sizes... sizes) {
    return detail::filled<T>(detail::sized_by<Extents...>(sizes...), 1);
}

/// One value everywhere: `full({2, 3}, 0.5)`, `full(n, 7)`, `full(x.shape(), true)` or `full<f32, 4, 4>(1)`. The dtype
/// is the value's own (bool, i32 or f32) unless one is given. Throws value_error for an integer that the dtype lacks.
template <class T = detail::deduced, std::size_t... Extents, class Sizes, class Number>
requires detail::size_list<Sizes> && std::is_arithmetic_v<Number> WEFT_INLINE auto full(Sizes sizes, Number value) {
    return detail::filled<detail::or_deduced<T, detail::computed_in<Number>>>(detail::sized_by<Extents...>(sizes),
                                                                              value);
}
template <class T = detail::deduced, std::size_t... Extents, std::size_t Rank, class Number>
WEFT_INLINE auto full(const detail::any_size (&sizes)[Rank], Number value) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return detail::filled<detail::or_deduced<T, detail::computed_in<Number>>>(
            detail::sized_by<Extents...>(sizes[I].value...), value);
    }
    (std::make_index_sequence<Rank>{});
}
template <class T, std::size_t... Extents, class Number>
WEFT_INLINE auto full(Number value) {
    static_assert(((Extents != dyn) && ...),
                  "weft::full: give the sizes of the dyn axes, and then the value" WEFT_DETAIL_DYN_NOTE);
    return detail::filled<T>(detail::sized_by<Extents...>(), value);
}

/// zeros and ones with the sizes in braces, as `full` has them.
template <class T = f32, std::size_t... Extents, std::size_t Rank>
WEFT_INLINE auto zeros(const detail::any_size (&sizes)[Rank]) {
    return weft::full<T, Extents...>(sizes, 0);
}
template <class T = f32, std::size_t... Extents, std::size_t Rank>
WEFT_INLINE auto ones(const detail::any_size (&sizes)[Rank]) {
    return weft::full<T, Extents...>(sizes, 1);
}

/// One value in the shape of x, which is not evaluated. The dtype is x's unless one is given.
template <class T = detail::deduced, expression X, class Number>
WEFT_INLINE auto full_like(const X& x, Number value) {
    return detail::filled<detail::or_deduced<T, detail::dtype_like<X>>>(detail::sized<X::extents>{x.shape()}, value);
}
/// The same with zeros.
template <class T = detail::deduced, expression X>
WEFT_INLINE auto zeros_like(const X& x) {
    return weft::full_like<T>(x, 0);
}
/// The same with ones.
template <class T = detail::deduced, expression X>
WEFT_INLINE auto ones_like(const X& x) {
    return weft::full_like<T>(x, 1);
}

/// A matrix with ones on one diagonal: the main one, or that which is `offset` columns to its right.
template <class T = f32, std::size_t Rows = dyn, std::size_t Columns = Rows, std::integral R, std::integral C>
WEFT_INLINE auto eye(R rows, C columns, std::ptrdiff_t offset = 0) {
    const auto extents = detail::sized_by<Rows, Columns>(rows, columns);
    return detail::generated<T>(extents, detail::diagonal_of(extents.sizes[0], extents.sizes[1], offset));
}
/// The identity matrix: `eye(n)` or `eye<f32, 4>()`.
template <class T = f32, std::size_t Rows = dyn, std::size_t Columns = Rows, std::integral Size>
WEFT_INLINE auto eye(Size size) {
    if constexpr (Rows == Columns) {
        return weft::eye<T, Rows, Columns>(size, size);
    } else {
        const auto sizes = detail::make_shape<Rows, Columns>(size);
        return weft::eye<T, Rows, Columns>(sizes[0], sizes[1]);
    }
}
template <class T, std::size_t Rows, std::size_t Columns = Rows>
WEFT_INLINE auto eye() {
    static_assert(Rows != dyn && Columns != dyn, "weft::eye: with a dyn extent, give the rows and the columns");
    return weft::eye<T, Rows, Columns>(Rows, Columns);
}

}  // namespace weft
