// Views made from other views: slice, transpose and reshape. None copies an element.
#pragma once

#include <weft/tensor/tensor.hpp>

namespace weft {
namespace detail {

template <class X>
auto borrow(X&& x) {
    static_assert(
        requires { x.as_view(); },
        "weft: only a tensor or a view can be sliced, transposed or reshaped; eval() the expression first");
    return std::forward<X>(x).as_view();
}

/// A view with another's dtype and memory space.
template <auto Extents, class T, class Memory, std::size_t... Old>
auto review(const basic_view<T, Memory, Old...>& from, std::size_t offset, const shape<Extents.size()>& sizes,
            const shape<Extents.size()>& strides) {
    return view_for<T, Memory, Extents>(from.data() + offset, sizes, strides, from.owner());
}

/// Finds strides that walk the same elements in the same order under new sizes, of the same product, if any do.
inline bool restride(std::span<const std::size_t> sizes, std::span<const std::size_t> strides,
                     std::span<const std::size_t> new_sizes, std::span<std::size_t> new_strides) {
    std::size_t axis = sizes.size();
    std::size_t left = 1;  // of the evenly spaced run that is being handed out
    std::size_t stride = 1;
    for (std::size_t to = new_sizes.size(); to-- > 0;) {
        while (left % new_sizes[to] != 0) {
            --axis;
            if (sizes[axis] == 1) continue;
            if (left == 1) stride = strides[axis];
            if (strides[axis] != stride * left) return false;
            left *= sizes[axis];
        }
        new_strides[to] = stride;
        stride *= new_sizes[to];
        left /= new_sizes[to];
    }
    return true;
}

}  // namespace detail

/// Indices begin, begin + step, ... below `end` along one axis; a negative axis counts from the last.
/// Throws shape_error if the range leaves the tensor or cuts a packed block.
template <int Axis = 0, expression X>
auto slice(X&& x, std::size_t begin, std::size_t end, std::size_t step = 1) {
    const auto from = detail::borrow(std::forward<X>(x));
    constexpr std::size_t axis = detail::axis_index<Axis, detail::rank_of<X>>();
    constexpr std::size_t block = axis + 1 == detail::rank_of<X> ? block_size<typename decltype(from)::value_type> : 1;
    if (begin > end || end > from.shape()[axis] || step == 0)
        detail::fail<shape_error>("slice: ", begin, " to ", end, " in steps of ", step, " is not a range of axis ",
                                  axis, " of ", from.shape());
    if (block > 1 && (begin % block != 0 || end % block != 0 || step != 1))
        detail::fail<shape_error>("slice: ", begin, " to ", end, " in steps of ", step, " cuts blocks of ", block);
    const std::size_t count = begin == end ? 0 : (end - begin - 1) / step + 1;
    const std::size_t stride = from.strides()[axis];
    return detail::review<detail::with_extent(detail::extents_of<X>, axis, dyn)>(
        from, count == 0 || from.empty() ? 0 : begin / block * stride, detail::with_extent(from.shape(), axis, count),
        detail::with_extent(from.strides(), axis, count > 1 ? stride * step : stride));
}

/// Swaps two axes, by default the last two.
template <int First = -2, int Second = -1, expression X>
auto transpose(X&& x) {
    const auto from = detail::borrow(std::forward<X>(x));
    constexpr std::size_t a = detail::axis_index<First, detail::rank_of<X>>();
    constexpr std::size_t b = detail::axis_index<Second, detail::rank_of<X>>();
    static_assert(scalar_dtype<typename decltype(from)::value_type> || std::max(a, b) + 1 < detail::rank_of<X>,
                  "weft::transpose: a packed tensor's last axis cannot move; convert it to f32 first");
    return detail::review<detail::with_swapped(detail::extents_of<X>, a, b)>(
        from, 0, detail::with_swapped(from.shape(), a, b), detail::with_swapped(from.strides(), a, b));
}

/// The same elements in the same order under another shape: `reshape(x, 2, 3)`, `reshape<2, 3>(x)` or
/// `reshape<dyn, 3>(x, 2)`. Throws shape_error if the counts differ, or if gaps between the elements forbid a view.
template <std::size_t... Extents, expression X, std::integral... Sizes>
auto reshape(X&& x, Sizes... new_sizes) {
    if constexpr (sizeof...(Extents) == 0 && sizeof...(Sizes) > 0) {
        return reshape<(static_cast<void>(sizeof(Sizes)), dyn)...>(std::forward<X>(x), new_sizes...);
    } else {
        const auto from = detail::borrow(std::forward<X>(x));
        using value_type = typename decltype(from)::value_type;
        constexpr shape<sizeof...(Extents)> extents{Extents...};
        constexpr auto count = [](const auto& list) {
            std::size_t product = 1;
            for (const std::size_t extent : list) product = extent == dyn || product == dyn ? dyn : product * extent;
            return product;
        };
        static_assert(detail::may_equal(count(extents), count(detail::extents_of<X>)),
                      "weft::reshape: the new shape must have as many elements as the old one");
        const auto sizes = detail::make_shape<Extents...>(new_sizes...);
        if (detail::element_count(sizes) != from.size())
            detail::fail<shape_error>("reshape: ", from.shape(), " and ", sizes, " differ in their number of elements");
        auto strides = detail::dense_strides<value_type>(sizes);
        const auto in_blocks = [](const auto& list) {
            return detail::with_last(list, detail::from_back(list) / block_size<value_type>);
        };
        if (!from.empty() && !detail::restride(in_blocks(from.shape()), from.strides(), in_blocks(sizes), strides))
            detail::fail<shape_error>("reshape: a view of ", from.shape(), " with strides ", from.strides(),
                                      " cannot be seen as ", sizes, "; copy it into a tensor first");
        return detail::review<extents>(from, 0, sizes, strides);
    }
}

}  // namespace weft
