// Extents known at compile time or at run time, and the rules by which they combine.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/inline.hpp>
#include <weft/core/memory.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

/// Ends the message of a static_assert on extents, since the compiler prints the types beside it.
#define WEFT_DETAIL_DYN_NOTE " (an extent printed as 18446744073709551615 is dyn)"

namespace weft {

/// Stands for an extent that is known only at run time.
inline constexpr std::size_t dyn = static_cast<std::size_t>(-1);

/// The most axes that a tensor can have.
inline constexpr std::size_t max_rank = 6;

/// One number for each axis, outermost first.
template <std::size_t Rank>
using shape = std::array<std::size_t, Rank>;

namespace detail {

/// Whether two extents can be equal at run time.
constexpr bool may_equal(std::size_t a, std::size_t b) { return a == dyn || b == dyn || a == b; }

template <std::size_t A, std::size_t B>
constexpr bool may_equal(const shape<A>& a, const shape<B>& b) {
    if (A != B) return false;
    for (std::size_t axis = 0; axis < std::min(A, B); ++axis)
        if (!may_equal(a[axis], b[axis])) return false;
    return true;
}

/// Whether two run-time shapes are one. std::ranges::equal is much slower to compile.
inline bool same_shape(std::span<const std::size_t> a, std::span<const std::size_t> b) {
    if (a.size() != b.size()) return false;
    for (std::size_t axis = 0; axis < a.size(); ++axis)
        if (a[axis] != b[axis]) return false;
    return true;
}

/// The same for shapes of one rank, in registers.
template <std::size_t Rank>
constexpr bool same_sizes(const shape<Rank>& a, const shape<Rank>& b) {
    bool same = true;
    WEFT_UNROLL
    for (std::size_t axis = 0; axis != Rank; ++axis) same &= a[axis] == b[axis];
    return same;
}

/// The number of elements that static extents give, which is dyn if any of them is.
template <std::size_t Rank>
constexpr std::size_t static_count(const shape<Rank>& extents) {
    std::size_t count = 1;
    for (const std::size_t extent : extents) {
        if (extent == dyn || (extent != 0 && count > dyn / extent)) return dyn;
        count *= extent;
    }
    return count;
}

/// Whether no extent of any of these expressions is dyn, so that the compiler has checked all there is to check.
template <class... Xs>
inline constexpr bool all_static = ((static_count(std::remove_cvref_t<Xs>::extents) != dyn) && ...);

/// The extent `back` axes before the last. Axes that a shape lacks count as 1, as in NumPy.
constexpr std::size_t from_back(std::span<const std::size_t> extents, std::size_t back = 0) {
    return back < extents.size() ? extents[extents.size() - 1 - back] : 1;
}

/// Whether `from` can be stretched to exactly `to`.
constexpr bool stretches_to(std::span<const std::size_t> from, std::span<const std::size_t> to) {
    if (from.size() > to.size()) return false;
    for (std::size_t back = 0; back < from.size(); ++back)
        if (from_back(from, back) != 1 && !may_equal(from_back(from, back), from_back(to, back))) return false;
    return true;
}

/// NumPy's broadcast of two shapes. It means something only if both stretch to it.
template <std::size_t A, std::size_t B>
constexpr shape<std::max(A, B)> broadcast(const shape<A>& a, const shape<B>& b) {
    shape<std::max(A, B)> both{};
    for (std::size_t back = 0; back < both.size(); ++back) {
        const std::size_t x = from_back(a, back);
        const std::size_t y = from_back(b, back);
        both[both.size() - 1 - back] = x == 1 || (x == dyn && y != 1) ? y : x;
    }
    return both;
}
template <std::size_t A>
constexpr shape<A> broadcast(const shape<A>& a) {
    return a;
}
template <std::size_t A, std::size_t B, std::size_t C, std::size_t... Rest>
constexpr auto broadcast(const shape<A>& a, const shape<B>& b, const shape<C>& c, const shape<Rest>&... rest) {
    return broadcast(broadcast(a, b), c, rest...);
}

template <std::size_t... Ranks>
[[gnu::noinline]] auto broadcast_unequal(const shape<Ranks>... shapes) {
    const auto sizes = broadcast(shapes...);
    if ((stretches_to(shapes, sizes) && ...)) return sizes;
    std::string list;
    ((list += message(list.empty() ? "" : " and ", shapes)), ...);
    fail<shape_error>("the shapes ", list, " do not broadcast: from the last axis, extents must be equal or 1");
}

/// The broadcast of run-time shapes. Throws shape_error. The usual case, in which each is the end of the longest, costs
/// a comparison for each extent.
template <std::size_t... Ranks>
WEFT_INLINE auto checked_broadcast(const shape<Ranks>&... shapes) {
    constexpr std::size_t rank = std::max({Ranks...});
    shape<rank> sizes{};
    std::size_t known = 0;
    const auto agrees = [&]<std::size_t Own>(const shape<Own>& own) WEFT_INLINE_LAMBDA {
        bool same = true;
        WEFT_UNROLL
        for (std::size_t back = 0; back != Own; ++back) {
            if (back >= known) sizes[rank - 1 - back] = own[Own - 1 - back];
            same &= sizes[rank - 1 - back] == own[Own - 1 - back];
        }
        known = std::max(known, Own);
        return same;
    };
    if ((agrees(shapes) && ...)) [[likely]]
        return sizes;
    return broadcast_unequal<Ranks...>(shapes...);
}

template <std::size_t Rank>
constexpr shape<Rank> with_extent(shape<Rank> extents, std::size_t axis, std::size_t extent) {
    if constexpr (Rank > 0) extents[axis] = extent;
    return extents;
}

template <std::size_t Rank>
constexpr shape<Rank> with_last(const shape<Rank>& extents, std::size_t extent) {
    return with_extent(extents, Rank - 1, extent);
}

template <std::size_t Rank>
constexpr shape<Rank + 1> with_appended(const shape<Rank>& extents, std::size_t extent) {
    shape<Rank + 1> longer{};
    std::copy(extents.begin(), extents.end(), longer.begin());
    return with_last(longer, extent);
}

template <std::size_t Rank>
constexpr shape<Rank - 1> without_axis(const shape<Rank>& extents, std::size_t axis) {
    shape<Rank - 1> rest{};
    for (std::size_t i = 0; i + 1 < Rank; ++i) rest[i] = extents[i < axis ? i : i + 1];
    return rest;
}

template <std::size_t Rank>
constexpr shape<Rank> with_swapped(shape<Rank> extents, std::size_t a, std::size_t b) {
    std::swap(extents[a], extents[b]);
    return extents;
}

template <std::size_t Rank>
constexpr shape<Rank> all_dyn() {
    shape<Rank> extents{};
    for (std::size_t& extent : extents) extent = dyn;
    return extents;
}

/// Counts a negative axis from the end.
template <int Axis, std::size_t Rank>
constexpr std::size_t axis_index() {
    constexpr int rank = static_cast<int>(Rank);
    static_assert(-rank <= Axis && Axis < rank,
                  "weft: the axis is out of range for a tensor of this rank" WEFT_DETAIL_DYN_NOTE);
    return static_cast<std::size_t>(std::clamp(Axis < 0 ? Axis + rank : Axis, 0, std::max(rank - 1, 0)));
}

inline std::size_t element_count(std::span<const std::size_t> extents) {
    std::size_t count = 1;
    for (const std::size_t extent : extents) count = checked_product(count, extent);
    return count;
}

template <std::integral Integer>
std::size_t to_extent(Integer size) {
    if (std::cmp_less(+size, 0)) fail<shape_error>("an extent cannot be negative, but one is ", +size);
    return static_cast<std::size_t>(size);
}

/// Throws unless a run-time shape is one that the static extents allow.
inline void check_extents(std::span<const std::size_t> extents, std::span<const std::size_t> sizes) {
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
        if (extents[axis] != dyn && extents[axis] != sizes[axis])
            fail<shape_error>("the shape is ", sizes, ", but the type fixes axis ", axis, " at ", extents[axis]);
}

/// The same, but it folds away where the sizes are constants.
template <std::size_t... Extents>
WEFT_INLINE void check_static(const shape<sizeof...(Extents)>& sizes) {
    [[maybe_unused]] std::size_t axis = 0;
    if (!((sizes[axis++] == Extents || Extents == dyn) && ...))
        check_extents(shape<sizeof...(Extents)>{Extents...}, shape<sizeof...(Extents)>(sizes));
}

/// Row-major strides, counted in blocks of `block` values, for a shape that is known to fit in memory.
template <std::size_t Rank>
constexpr shape<Rank> row_major(const shape<Rank>& sizes, std::size_t block = 1) {
    shape<Rank> strides{};
    std::size_t stride = 1;
    WEFT_UNROLL
    for (std::size_t back = 0; back != Rank; ++back) {
        strides[Rank - 1 - back] = stride;
        stride *= back == 0 ? sizes[Rank - 1] / block : sizes[Rank - 1 - back];
    }
    return strides;
}

/// A run-time shape from a size for every axis, or for the dyn axes alone, or from none (dyn axes are then 0).
template <std::size_t... Extents, std::integral... Sizes>
shape<sizeof...(Extents)> make_shape(Sizes... sizes) {
    constexpr std::size_t rank = sizeof...(Extents);
    constexpr std::size_t given = sizeof...(Sizes);
    static_assert(given == 0 || given == rank || given == (std::size_t{Extents == dyn} + ... + 0),
                  "weft: give a size for every axis, or one for each dyn axis" WEFT_DETAIL_DYN_NOTE);
    const shape<given> list{to_extent(sizes)...};
    shape<rank> result{Extents...};
    if constexpr (given == rank) {
        return list;
    } else {
        std::size_t next = 0;
        for (std::size_t& extent : result)
            if (extent == dyn) extent = next != given ? list[next++] : 0;
        return result;
    }
}

/// Of<T, Memory, Extents[0], Extents[1], ...>
template <template <class, class, std::size_t...> class Of, class T, class Memory, auto Extents,
          class = std::make_index_sequence<Extents.size()>>
struct spread;
template <template <class, class, std::size_t...> class Of, class T, class Memory, auto Extents, std::size_t... Axes>
struct spread<Of, T, Memory, Extents, std::index_sequence<Axes...>> {
    using type = Of<T, Memory, Extents[Axes]...>;
};

}  // namespace detail
}  // namespace weft
