// The axes that an operation works along, and how they cut a row-major shape.
#pragma once

#include <weft/expr/kernel.hpp>

#include <limits>

namespace weft {

/// Passed to a reduction to keep its axes with extent 1, so that the result broadcasts against the input.
inline constexpr struct keepdims_t {
} keepdims;

namespace detail {

/// Bit i stands for axis i.
using axis_set = unsigned;

constexpr bool has_axis(axis_set axes, std::size_t axis) { return (axes >> axis & 1) != 0; }

constexpr axis_set only_last_axis(std::size_t rank) { return 1U << rank >> 1; }

/// The axes that are named, or all if none is.
template <std::size_t Rank, int... Axes>
constexpr axis_set named_axes() {
    constexpr axis_set axes = (0U | ... | (1U << axis_index<Axes, Rank>()));
    constexpr int rank = static_cast<int>(Rank);
    constexpr bool in_range = ((-rank <= Axes && Axes < rank) && ...);
    static_assert(!in_range || std::popcount(axes) == sizeof...(Axes), "weft: an axis is named twice");
    return (sizeof...(Axes) == 0 ? ~0U : axes) & ((1U << Rank) - 1);
}

/// A shape without some axes, or with 1 for each of them.
template <axis_set Axes, bool Keep, std::size_t Rank>
constexpr auto reduced_shape(const shape<Rank>& sizes) {
    shape<Keep ? Rank : Rank - static_cast<std::size_t>(std::popcount(Axes))> result{};
    std::size_t axis = 0;
    for (std::size_t& extent : result) {
        while (!Keep && has_axis(Axes, axis)) ++axis;
        extent = has_axis(Axes, axis) ? 1 : sizes[axis];
        ++axis;
    }
    return result;
}

/// A shape as [outer, length, inner]. A line is the `length` elements at one outer and one inner index.
struct axis_split {
    std::size_t outer, length, inner;

    /// Around one axis.
    static axis_split around(std::span<const std::size_t> sizes, std::size_t axis) {
        return {element_count(sizes.first(axis)), sizes[axis], element_count(sizes.subspan(axis + 1))};
    }
    [[nodiscard]] constexpr std::size_t lines() const { return outer * inner; }
    /// Where a line starts, if lines had `extent` elements.
    [[nodiscard]] constexpr std::size_t start_of(std::size_t line, std::size_t extent) const {
        return inner == 1 ? line * extent : line / inner * extent * inner + line % inner;
    }
};

/// A shape with its neighbouring axes merged: [kept, chosen, kept, chosen, kept, chosen, kept], with 1 in front for
/// each group that it lacks.
struct axis_groups {
    static constexpr std::size_t most = (max_rank + 1) / 2;  // of the chosen groups
    shape<2 * most + 1> sizes;

    [[gnu::noinline]] axis_groups(std::span<const std::size_t> extents, axis_set axes) : sizes{} {
        sizes.fill(1);
        std::size_t group = 2 * most;
        for (std::size_t axis = extents.size(); axis-- > 0;) {
            if (extents[axis] == 1) continue;
            if (has_axis(axes, axis) != (group % 2 == 1)) --group;
            sizes[group] *= extents[axis];
        }
    }

    /// The number of elements that one result comes from.
    [[nodiscard]] constexpr std::size_t length() const { return sizes[1] * sizes[3] * sizes[5]; }
    [[nodiscard]] constexpr std::size_t results() const { return sizes[0] * sizes[2] * sizes[4] * sizes[6]; }

    /// Around the last chosen group.
    [[nodiscard]] constexpr axis_split last() const {
        return {sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4], sizes[5], sizes[6]};
    }
    [[nodiscard]] constexpr bool has_one_group() const { return sizes[3] == 1; }
    /// Changes to the shape that reducing the last chosen group leaves.
    constexpr void drop_last() { sizes = {1, 1, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4] * sizes[6]}; }

    /// Which result element `flat` goes into.
    [[nodiscard]] constexpr std::size_t result_of(std::size_t flat) const {
        std::size_t result = 0;
        std::size_t step = 1;
        for (std::size_t group = 2 * most; flat > 0; group -= 2) {
            result += flat % sizes[group] * step;
            if (group == 0) break;
            step *= sizes[group];
            flat /= sizes[group] * sizes[group - 1];
        }
        return result;
    }
};

/// Throws unless an i32 can tell `length` elements apart.
inline void check_index_range(std::string_view name, std::span<const std::size_t> sizes, std::size_t length) {
    constexpr std::size_t most = std::numeric_limits<i32>::max();
    if (length > most)
        fail<shape_error>(name, ": the input is ", sizes, ", but its indices are i32, so it can work along at most ",
                          most, " elements");
}

}  // namespace detail
}  // namespace weft
