// Elements in order along an axis, all of them or the first few, and where they came from.
#pragma once

#include <weft/expr/axes/axis_set.hpp>

#include <cstdint>

namespace weft {

/// Settings for `sort` and `argsort`.
struct sort_options {
    bool descending = false;  ///< the greatest first, and NaN before it
};

/// Settings for `top_k`.
struct top_k_options {
    bool largest = true;  ///< false gives the least, from the least up
};

/// What `top_k` gives: two lazy expressions with k along the axis. Only those that are used are computed.
template <class Values, class Indices>
struct top_k_result {
    Values values;    ///< f32, or the input's dtype if that is an integer
    Indices indices;  ///< i32
};

namespace detail {

/// The first elements of each line in order, as many as the result has room for, or with `Indices` their places.
template <class T, bool Indices>
struct sort_op : dense_op {
    using value_type = T;
    std::size_t axis;
    bool descending;
    bool operator==(const sort_op&) const = default;
};

/// The same, for a count that is likely to be small.
template <class T, bool Indices>
struct top_k_op : sort_op<T, Indices> {
    bool operator==(const top_k_op&) const = default;
};

inline constexpr std::uint32_t sign_bit = 0x80000000;

/// A number that rises with the value. Both zeros have one key, and every NaN has the greatest.
constexpr std::uint32_t order_key(float value) {
    constexpr std::uint32_t infinite = 0x7f800000;
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = bits & ~sign_bit;
    const std::uint32_t negative = 0 - (bits >> 31);  // a mask, since a branch on the sign would be mispredicted
    return size > infinite ? ~0U : sign_bit + ((size ^ negative) - negative);
}
constexpr std::uint32_t order_key(i32 value) { return static_cast<std::uint32_t>(value) ^ sign_bit; }

/// What keys are xored with, so that the one that comes first is the least.
constexpr std::uint32_t key_flip(bool descending) { return descending ? ~0U : 0U; }

/// An element's standing in its line: of two, the lesser comes first. No two are equal, and none has all bits set.
constexpr std::uint64_t standing(std::uint32_t key, std::size_t index) { return std::uint64_t{key} << 32 | index; }
constexpr std::uint32_t index_in(std::uint64_t place) { return static_cast<std::uint32_t>(place); }

template <bool Indices, int Axis, class X>
auto sort_node(std::string_view name, X x, sort_options options) {
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    const auto sizes = x.shape();
    check_index_range(name, sizes, sizes[axis]);
    using Op = sort_op<std::conditional_t<Indices, i32, element_of<X>>, Indices>;
    return make_node<X::extents>(Op{{}, axis, options.descending}, sizes, std::move(x));
}

}  // namespace detail

/// The elements from the least up along an axis, by default the last, with NaN at the end. Integers keep their dtype.
/// Throws shape_error for an axis of 2^31 elements or more.
template <int Axis = -1, expression X>
auto sort(X&& x, sort_options options = {}) {
    return detail::sort_node<false, Axis>("sort", detail::hold(std::forward<X>(x)), options);
}

/// The i32 indices that sort x. Equal elements stay in their order, also when descending. Throws as sort does.
template <int Axis = -1, expression X>
auto argsort(X&& x, sort_options options = {}) {
    return detail::sort_node<true, Axis>("argsort", detail::hold(std::forward<X>(x)), options);
}

/// The k greatest along an axis, by default the last, from the greatest down: `auto [values, indices] = top_k(x, k)`.
/// Of equal values the one with the lower index comes first, and NaN is greater than any number. Throws shape_error if
/// the axis has fewer than k elements, or 2^31 or more.
template <int Axis = -1, expression X>
auto top_k(X&& x, std::size_t k, top_k_options options = {}) {
    using namespace detail;
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    const auto input = hold(std::forward<X>(x));
    const std::size_t length = input.shape()[axis];
    if (k > length)
        fail<shape_error>("top_k: the input is ", input.shape(), ", but axis ", axis, " must have at least ", k,
                          " elements");
    check_index_range("top_k", input.shape(), length);
    constexpr auto extents = with_extent(extents_of<X>, axis, dyn);
    const auto sizes = with_extent(input.shape(), axis, k);
    auto values = make_node<extents>(top_k_op<element_of<held<X>>, false>{{{}, axis, options.largest}}, sizes, input);
    auto indices = make_node<extents>(top_k_op<i32, true>{{{}, axis, options.largest}}, sizes, input);
    return top_k_result<decltype(values), decltype(indices)>{std::move(values), std::move(indices)};
}

}  // namespace weft
