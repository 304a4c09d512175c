// Reading and adding at indices. An index is an i32, and a negative one counts from the end of its axis.
#pragma once

#include <weft/expr/shapes/restride.hpp>

namespace weft {
namespace detail {

/// The axis that indices run along, and where each index of the operation finds its own among the row-major ones.
struct index_layout {
    std::string_view name;
    std::size_t axis;
    shape<max_rank> strides;
    bool operator==(const index_layout&) const = default;
};

/// Arguments: x and the indices. The result's element is x's, with an index in place of its own along the axis.
template <class T>
struct take_op : dense_op {
    using value_type = T;
    index_layout indices;
    bool operator==(const take_op&) const = default;
};

/// Arguments: x, the indices and the values. There is an addition for each element of `sizes`, in row-major order.
template <class T>
struct scatter_op : dense_op {
    using value_type = T;
    index_layout indices;
    shape<max_rank> sizes, value_strides;
    bool operator==(const scatter_op&) const = default;
};

/// An index as a position along an axis. It is not below `size` if the index is out of range.
constexpr std::size_t position_of(i32 index, std::size_t size) {
    return static_cast<std::size_t>(index) + (index < 0 ? size : 0);
}

/// Throws value_error for the first index that is out of range.
inline void check_each_index(const index_layout& layout, std::span<const i32> indices, std::size_t size) {
    for (std::size_t i = 0; i < indices.size(); ++i)
        if (position_of(indices[i], size) >= size)
            fail<value_error>(layout.name, ": index ", indices[i], " at position ", i, " is out of range for axis ",
                              layout.axis, ", which has ", size, " elements");
}

constexpr i32 wrapping_sum(i32 a, i32 b) {
    return static_cast<i32>(static_cast<unsigned>(a) + static_cast<unsigned>(b));
}
constexpr float wrapping_sum(float a, float b) { return a + b; }

template <std::size_t Rank>
shape<max_rank> in_most_axes(const shape<Rank>& list) {
    shape<max_rank> all{};
    std::copy(list.begin(), list.end(), all.begin());
    return all;
}

/// The strides of x's row-major elements, broadcast to `Rank` axes.
template <std::size_t Rank, class X>
shape<max_rank> dense_layout(const X& x) {
    return in_most_axes(stretched<Rank>(x.shape(), dense_strides<f32>(x.shape())));
}

template <class Indices>
constexpr void check_index_dtype() {
    static_assert(std::same_as<value_type_of<Indices>, i32>, "weft: indices must be i32; cast<i32>() them first");
}

/// `list` with `entries` in place of one axis.
template <std::size_t Rank, std::size_t Count>
constexpr auto with_replaced(const shape<Rank>& list, std::size_t axis, const shape<Count>& entries) {
    shape<Rank + Count - 1> all{};
    for (std::size_t i = 0; i < all.size(); ++i)
        all[i] = i < axis ? list[i] : i < axis + Count ? entries[i - axis] : list[i + 1 - Count];
    return all;
}

/// Whether each of the indices' extents is within x's, but along the axis, and within the values' unless that is 1.
constexpr bool scatter_fits(std::span<const std::size_t> x, std::span<const std::size_t> indices,
                            std::span<const std::size_t> values, std::size_t axis) {
    if (indices.size() != x.size() || values.size() > x.size()) return false;
    for (std::size_t i = 0; i < x.size(); ++i) {
        const std::size_t given = from_back(values, x.size() - 1 - i);
        if (indices[i] != dyn && ((i != axis && indices[i] > x[i]) || (given != 1 && indices[i] > given))) return false;
    }
    return true;
}

template <class T, class X, class Indices, class Values>
auto scattered(const index_layout& layout, const shape<rank_of<X>>& additions, X x, Indices indices, Values values) {
    const auto sizes = x.shape();
    const scatter_op<T> op{{}, layout, in_most_axes(additions), dense_layout<rank_of<X>>(values)};
    return make_node<X::extents>(op, sizes, std::move(x), std::move(indices), std::move(values));
}

}  // namespace detail

// Evaluating any of these throws value_error for an index that is out of range.

/// x at the indices along one axis, which their shape replaces: take<1> of [a, n, c] at [i, j] is [a, i, j, c].
template <int Axis, expression X, expression Indices>
auto take(X&& x, Indices&& indices) {
    using namespace detail;
    check_index_dtype<Indices>();
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    constexpr auto listed = with_extent(extents_of<X>, axis, static_count(extents_of<Indices>));
    [[maybe_unused]] const auto sizes = with_replaced(x.shape(), axis, indices.shape());
    const auto listed_sizes = with_extent(x.shape(), axis, element_count(indices.shape()));
    const take_op<moved_type<X>> op{{}, {"take", axis, with_extent(shape<max_rank>{}, axis, 1)}};
    auto listing = make_node<listed>(op, listed_sizes, hold(std::forward<X>(x)), hold(std::forward<Indices>(indices)));
    if constexpr (rank_of<Indices> == 1) {
        return listing;
    } else {
        constexpr auto extents = with_replaced(extents_of<X>, axis, extents_of<Indices>);
        return lazily_shaped<extents>::reshaped(std::move(listing), sizes);
    }
}

/// x's elements, counted in row-major order, at the indices. The result has their shape.
template <expression X, expression Indices>
auto take(X&& x, Indices&& indices) {
    if constexpr (detail::rank_of<X> == 1) {
        return take<0>(std::forward<X>(x), std::forward<Indices>(indices));
    } else {
        // As a leaf, a view with gaps is reshaped lazily too.
        return take<0>(reshape(detail::hold(std::forward<X>(x)), -1), std::forward<Indices>(indices));
    }
}

/// For axis 1 of a matrix, result[i][j] = x[i][indices[i][j]]. The two have one rank, and broadcast together along the
/// other axes. Throws shape_error.
template <int Axis, expression X, expression Indices>
auto take_along_axis(X&& x, Indices&& indices) {
    using namespace detail;
    check_index_dtype<Indices>();
    static_assert(rank_of<Indices> == rank_of<X>,
                  "weft::take_along_axis: the indices must have x's rank" WEFT_DETAIL_DYN_NOTE);
    if constexpr (rank_of<Indices> == rank_of<X>) {
        constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
        constexpr auto others = with_extent(extents_of<X>, axis, 1);
        constexpr auto extents = broadcast(others, extents_of<Indices>);
        static_assert(stretches_to(others, extents) && stretches_to(extents_of<Indices>, extents),
                      "weft::take_along_axis: along the other axes, extents must be equal or 1" WEFT_DETAIL_DYN_NOTE);
        const auto other_sizes = with_extent(x.shape(), axis, 1);
        const auto sizes = broadcast(other_sizes, indices.shape());
        if (!stretches_to(other_sizes, sizes) || !stretches_to(indices.shape(), sizes))
            fail<shape_error>("take_along_axis: x is ", x.shape(), " and the indices are ", indices.shape(),
                              ", but except along axis ", axis, " their extents must be equal or 1");
        const take_op<moved_type<X>> op{{}, {"take_along_axis", axis, dense_layout<rank_of<X>>(indices)}};
        return make_node<extents>(op, sizes, hold(std::forward<X>(x)), hold(std::forward<Indices>(indices)));
    }
}

/// x with values added at indices: for axis 0 of a matrix, result[indices[i][j]][j] += values[i][j], in the order of i.
/// The indices have x's rank, and are no longer than x along the other axes, nor than the values along any, unless
/// those broadcast. The result is i32 if x and the values are integers, and otherwise f32. Throws shape_error.
template <int Axis, expression X, expression Indices, operand Values>
auto scatter_add(X&& x, Indices&& indices, Values&& values) {
    using namespace detail;
    check_index_dtype<Indices>();
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    constexpr bool fits = scatter_fits(extents_of<X>, extents_of<Indices>, extents_of<held<Values>>, axis);
    static_assert(fits,
                  "weft::scatter_add: the indices must have x's rank, and be no longer than the values, nor than x "
                  "along the other axes" WEFT_DETAIL_DYN_NOTE);
    if constexpr (fits) {
        auto added = hold(std::forward<Values>(values));
        const auto additions = indices.shape();
        if (!scatter_fits(x.shape(), additions, added.shape(), axis))
            fail<shape_error>("scatter_add: x is ", x.shape(), ", the indices ", additions, " and the values ",
                              added.shape(), ", but the indices may be no longer than the values, nor than x except ",
                              "along axis ", axis);
        const index_layout layout{"scatter_add", axis, dense_layout<rank_of<X>>(indices)};
        return scattered<promoted<X, Values>>(layout, additions, hold(std::forward<X>(x)),
                                              hold(std::forward<Indices>(indices)), std::move(added));
    }
}

/// x with whole slices added at a list of indices: for axis 0, result[indices[i]] += values[i], in the order of i.
/// The values broadcast to x's shape with an entry for each index along the axis. The dtype is as scatter_add's.
/// Throws shape_error.
template <int Axis, expression X, expression Indices, operand Values>
auto index_add(X&& x, Indices&& indices, Values&& values) {
    using namespace detail;
    check_index_dtype<Indices>();
    static_assert(rank_of<Indices> == 1, "weft::index_add: the indices must have one axis" WEFT_DETAIL_DYN_NOTE);
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    static_assert(
        stretches_to(extents_of<held<Values>>, with_extent(extents_of<X>, axis, from_back(extents_of<Indices>))),
        "weft::index_add: the values must have x's shape, but for an entry for each index along the "
        "axis" WEFT_DETAIL_DYN_NOTE);
    auto added = hold(std::forward<Values>(values));
    const auto additions = with_extent(x.shape(), axis, from_back(indices.shape()));
    if (!stretches_to(added.shape(), additions))
        fail<shape_error>("index_add: x is ", x.shape(), " and the indices are ", indices.shape(),
                          ", so the values must broadcast to ", additions, ", but they are ", added.shape());
    const index_layout layout{"index_add", axis, with_extent(shape<max_rank>{}, axis, 1)};
    return scattered<promoted<X, Values>>(layout, additions, hold(std::forward<X>(x)),
                                          hold(std::forward<Indices>(indices)), std::move(added));
}

}  // namespace weft
