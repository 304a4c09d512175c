// How a change of strides is worked out, for a view or for an expression.
#pragma once

#include <weft/tensor/tensor.hpp>

#include <bit>

namespace weft::detail {

/// A tensor or a view.
template <class X>
concept viewable = requires(X& x) {
    x.as_view();
};

/// The elements of a block along X's last axis, which must then stay last and be cut only between blocks.
template <class X>
inline constexpr std::size_t last_block = viewable<X> ? block_size<typename std::remove_cvref_t<X>::value_type> : 1;

/// Where the elements of a rearranged view lie among those of the original.
template <std::size_t Rank>
struct relocation {
    std::size_t offset;
    shape<Rank> strides;
};

/// A view with another's dtype and memory space.
template <auto Extents, class T, class Memory, std::size_t... Old>
WEFT_INLINE auto review(const basic_view<T, Memory, Old...>& from, std::size_t offset,
                        const shape<Extents.size()>& sizes, const shape<Extents.size()>& strides) {
    return view_for<T, Memory, Extents>(from.data() + offset, sizes, strides, from.owner());
}

/// Strides for `Rank` axes, with 0 along each that `sizes` lacks or has one element in.
template <std::size_t Rank>
constexpr shape<Rank> stretched(std::span<const std::size_t> sizes, std::span<const std::size_t> strides) {
    shape<Rank> all{};
    WEFT_UNROLL
    for (std::size_t back = 0; back != Rank; ++back)
        if (from_back(sizes, back) != 1) all[Rank - 1 - back] = from_back(strides, back);
    return all;
}

/// What becomes of an expression that is not stored. expr/shapes/restride.hpp defines it.
template <auto Extents>
struct lazily_shaped;

/// x under new sizes. place(strides) gives the relocation for any strides of x's present shape.
template <auto Extents, class X, class Place>
WEFT_INLINE auto rearranged(X&& x, const shape<Extents.size()>& sizes, const Place& place) {
    if constexpr (viewable<X>) {
        const auto from = std::forward<X>(x).as_view();
        const relocation<Extents.size()> to = place(from.strides());
        return review<Extents>(from, to.offset, sizes, to.strides);
    } else {
        return lazily_shaped<Extents>::template rearranged<rank_of<X>>(hold(std::forward<X>(x)), sizes, place);
    }
}

/// Stands for an axis of one element that is new.
inline constexpr std::size_t new_axis = max_rank;

template <std::size_t Rank, std::size_t From>
constexpr shape<Rank> picked(const shape<From>& list, const shape<Rank>& axes) {
    shape<Rank> chosen{};
    WEFT_UNROLL
    for (std::size_t i = 0; i != Rank; ++i) chosen[i] = axes[i] < From ? list[axes[i]] : 1;
    return chosen;
}

/// x with the given ones of its axes, in that order.
template <auto Axes, class X>
WEFT_INLINE auto with_axes(X&& x) {
    constexpr std::size_t rank = Axes.size();
    static_assert(last_block<X> == 1 || from_back(Axes) + 1 == rank_of<X>,
                  "weft: a packed tensor's last axis cannot move; convert it to f32 first" WEFT_DETAIL_DYN_NOTE);
    constexpr auto extents = picked(extents_of<X>, Axes);
    const auto sizes = picked(x.shape(), shape<rank>(Axes));
    return rearranged<extents>(std::forward<X>(x), sizes, [](const auto& strides) WEFT_INLINE_LAMBDA {
        return relocation<rank>{0, picked(strides, shape<rank>(Axes))};
    });
}

template <std::size_t Rank>
constexpr shape<Rank> axes_in_order() {
    shape<Rank> axes{};
    for (std::size_t i = 0; i < Rank; ++i) axes[i] = i;
    return axes;
}

template <std::size_t Rank>
constexpr shape<Rank + 1> with_inserted(const shape<Rank>& list, std::size_t axis, std::size_t entry) {
    shape<Rank + 1> longer{};
    for (std::size_t i = 0; i < Rank; ++i) longer[i < axis ? i : i + 1] = list[i];
    longer[axis] = entry;
    return longer;
}

/// A bit for each of the axes.
template <std::size_t Rank, int... Axes>
inline constexpr unsigned bits_of_axes = (0U | ... | (1U << axis_index<Axes, Rank>()));

/// Whether no axis is named twice.
template <std::size_t Rank, int... Axes>
inline constexpr bool axes_differ = (0U + ... + (1U << axis_index<Axes, Rank>())) == bits_of_axes<Rank, Axes...>;

/// x without the axes whose bits are set.
template <unsigned Dropped, class X>
auto squeezed(X&& x) {
    constexpr auto kept = [] {
        shape<rank_of<X> - static_cast<std::size_t>(std::popcount(Dropped))> axes{};
        for (std::size_t axis = 0, next = 0; next < axes.size(); ++axis)
            if ((Dropped >> axis & 1U) == 0) axes[next++] = axis;
        return axes;
    }();
    for (std::size_t axis = 0; const std::size_t size : x.shape()) {
        if ((Dropped >> axis & 1U) != 0 && size != 1)
            fail<shape_error>("squeeze: axis ", axis, " of ", x.shape(), " must have one element");
        ++axis;
    }
    return with_axes<kept>(std::forward<X>(x));
}

/// Gives the one size that is dyn, if there is one, what the others leave of `old`. Throws unless the counts agree.
inline void fit_sizes(std::span<const std::size_t> old, std::span<std::size_t> sizes) {
    std::size_t* open = nullptr;
    std::size_t known = 1;
    for (std::size_t& size : sizes) {
        if (size != dyn)
            known = checked_product(known, size);
        else if (std::exchange(open, &size) != nullptr)
            fail<shape_error>("reshape: only one of the new extents may be -1");
    }
    const std::size_t count = element_count(old);
    if (open == nullptr && known != count)
        fail<shape_error>("reshape: ", old, " and ", sizes, " differ in their number of elements");
    if (open == nullptr) return;
    if (known == 0 || count % known != 0)
        fail<shape_error>("reshape: no one extent in place of -1 fits ", old, ", as the others multiply to ", known);
    *open = count / known;
}

/// A size as reshape takes it, with dyn for -1.
template <std::integral Size>
std::size_t open_extent(Size size) {
    return std::cmp_equal(+size, -1) ? dyn : to_extent(size);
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

template <auto Extents, class X>
auto reshaped(X&& x, shape<Extents.size()> sizes) {
    static_assert(may_equal(static_count(Extents), static_count(extents_of<X>)),
                  "weft::reshape: the new shape must have as many elements as the old one" WEFT_DETAIL_DYN_NOTE);
    fit_sizes(x.shape(), sizes);
    if constexpr (viewable<X>) {
        const auto from = std::forward<X>(x).as_view();
        auto strides = dense_strides<typename decltype(from)::value_type>(sizes);
        const auto in_blocks = [](const auto& list) { return with_last(list, from_back(list) / last_block<X>); };
        if (!from.empty() && !restride(in_blocks(from.shape()), from.strides(), in_blocks(sizes), strides))
            fail<shape_error>("reshape: a view of ", from.shape(), " with strides ", from.strides(),
                              " cannot be seen as ", sizes, "; copy it into a tensor first");
        return review<Extents>(from, 0, sizes, strides);
    } else {
        return lazily_shaped<Extents>::reshaped(hold(std::forward<X>(x)), sizes);
    }
}

}  // namespace weft::detail
