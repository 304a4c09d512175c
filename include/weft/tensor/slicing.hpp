// The operations that only change strides. Each gives a view of a tensor or a view, and is lazy on an expression.
// A negative axis counts from the last.
#pragma once

#include <weft/tensor/rearranging.hpp>

namespace weft {

/// Indices begin, begin + step, ... below `end` along one axis.
/// Throws shape_error if the range leaves the tensor or cuts a packed block.
template <int Axis = 0, expression X>
auto slice(X&& x, std::size_t begin, std::size_t end, std::size_t step = 1) {
    using namespace detail;
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    constexpr std::size_t block = axis + 1 == rank_of<X> ? last_block<X> : 1;
    if (begin > end || end > x.shape()[axis] || step == 0)
        fail<shape_error>("slice: ", begin, " to ", end, " in steps of ", step, " is not a range of axis ", axis,
                          " of ", x.shape());
    if (block > 1 && (begin % block != 0 || end % block != 0 || step != 1))
        fail<shape_error>("slice: ", begin, " to ", end, " in steps of ", step, " cuts blocks of ", block);
    const std::size_t count = begin == end ? 0 : (end - begin - 1) / step + 1;
    const auto sizes = with_extent(x.shape(), axis, count);
    const std::size_t first = element_count(sizes) == 0 ? 0 : begin / block;
    const std::size_t pace = count > 1 ? step : 1;
    return rearranged<with_extent(extents_of<X>, axis, dyn)>(std::forward<X>(x), sizes, [=](const auto& strides) {
        return relocation<rank_of<X>>{first * strides[axis], with_extent(strides, axis, strides[axis] * pace)};
    });
}

/// Swaps two axes, by default the last two.
template <int First = -2, int Second = -1, expression X>
WEFT_INLINE auto transpose(X&& x) {
    using namespace detail;
    constexpr std::size_t rank = rank_of<X>;
    constexpr auto axes = with_swapped(axes_in_order<rank>(), axis_index<First, rank>(), axis_index<Second, rank>());
    return with_axes<axes>(std::forward<X>(x));
}

/// The axes in another order: `permute<2, 0, 1>` of [a, b, c] is [c, a, b].
template <int... Axes, expression X>
WEFT_INLINE auto permute(X&& x) {
    using namespace detail;
    constexpr bool each_once = sizeof...(Axes) == rank_of<X> && axes_differ<rank_of<X>, Axes...>;
    static_assert(each_once, "weft::permute: name each axis once");
    constexpr shape<sizeof...(Axes)> axes{axis_index<Axes, rank_of<X>>()...};
    return with_axes<axes>(std::forward<X>(x));
}

/// x with a new axis of one element, which is axis `Axis` of the result.
template <int Axis, expression X>
WEFT_INLINE auto expand_dims(X&& x) {
    using namespace detail;
    constexpr auto axes = with_inserted(axes_in_order<rank_of<X>>(), axis_index<Axis, rank_of<X> + 1>(), new_axis);
    return with_axes<axes>(std::forward<X>(x));
}

/// x without the given axes, each of which has one element. With none given, the extents must be static, and all that
/// are 1 go. Throws shape_error.
template <int... Axes, expression X>
auto squeeze(X&& x) {
    using namespace detail;
    constexpr auto extents = extents_of<X>;
    if constexpr (sizeof...(Axes) == 0) {
        static_assert(static_count(extents) != dyn,
                      "weft::squeeze: name the axes, since some extents are dyn" WEFT_DETAIL_DYN_NOTE);
        constexpr unsigned ones = []<std::size_t... I>(std::index_sequence<I...>) {
            return (0U | ... | (unsigned{extents_of<X>[I] == 1} << I));
        }
        (std::make_index_sequence<rank_of<X>>{});
        return squeezed<ones>(std::forward<X>(x));
    } else {
        static_assert(axes_differ<rank_of<X>, Axes...>, "weft::squeeze: an axis is named twice" WEFT_DETAIL_DYN_NOTE);
        static_assert((may_equal(extents[axis_index<Axes, rank_of<X>>()], 1) && ...),
                      "weft::squeeze: the axis must have one element" WEFT_DETAIL_DYN_NOTE);
        return squeezed<bits_of_axes<rank_of<X>, Axes...>>(std::forward<X>(x));
    }
}

/// The same elements in the same order under another shape: `reshape(x, 2, 3)`, `reshape<2, 3>(x)`,
/// `reshape<dyn, 3>(x, 2)` or `reshape(x, y.shape())`. One size may be -1, for what the others leave.
/// Throws shape_error if the counts differ, or if gaps between a view's elements forbid another view.
template <std::size_t... Extents, expression X, std::integral... Sizes>
auto reshape(X&& x, Sizes... new_sizes) {
    if constexpr (sizeof...(Extents) == 0 && sizeof...(Sizes) > 0) {
        return reshape<(static_cast<void>(sizeof(Sizes)), dyn)...>(std::forward<X>(x), new_sizes...);
    } else {
        constexpr shape<sizeof...(Extents)> extents{Extents...};
        return detail::reshaped<extents>(std::forward<X>(x),
                                         detail::make_shape<Extents...>(detail::open_extent(new_sizes)...));
    }
}
template <expression X, std::size_t Rank>
auto reshape(X&& x, const shape<Rank>& sizes) {
    constexpr auto extents = detail::all_dyn<Rank>();
    return detail::reshaped<extents>(std::forward<X>(x), sizes);
}

namespace detail {

template <auto Extents, class X>
auto stretched_to(X&& x, const shape<Extents.size()>& sizes) {
    constexpr std::size_t rank = Extents.size();
    static_assert(stretches_to(extents_of<X>, Extents),
                  "weft::broadcast_to: from the last axis, each extent must be the new one or 1" WEFT_DETAIL_DYN_NOTE);
    check_extents(Extents, sizes);
    const auto old = x.shape();
    if (!stretches_to(old, sizes))
        fail<shape_error>("broadcast_to: ", old, " does not broadcast to ", sizes,
                          ": from the last axis, each extent must be the new one or 1");
    static_cast<void>(element_count(sizes));  // throws if it overflows
    const auto place = [&](const auto& strides) { return relocation<rank>{0, stretched<rank>(old, strides)}; };
    if constexpr (viewable<X>)
        return rearranged<Extents>(std::forward<X>(x).as_leaf().elements, sizes, place);
    else
        return rearranged<Extents>(std::forward<X>(x), sizes, place);
}

}  // namespace detail

/// x repeated to fill a shape, which is given as reshape's is, but for -1. A view that it gives is for reading only.
/// Throws shape_error unless x broadcasts to the shape.
template <std::size_t... Extents, expression X, std::integral... Sizes>
auto broadcast_to(X&& x, Sizes... new_sizes) {
    if constexpr (sizeof...(Extents) == 0 && sizeof...(Sizes) > 0) {
        return broadcast_to<(static_cast<void>(sizeof(Sizes)), dyn)...>(std::forward<X>(x), new_sizes...);
    } else {
        constexpr shape<sizeof...(Extents)> extents{Extents...};
        return detail::stretched_to<extents>(std::forward<X>(x), detail::make_shape<Extents...>(new_sizes...));
    }
}
template <expression X, std::size_t Rank>
auto broadcast_to(X&& x, const shape<Rank>& sizes) {
    constexpr auto extents = detail::all_dyn<Rank>();
    return detail::stretched_to<extents>(std::forward<X>(x), sizes);
}

}  // namespace weft
