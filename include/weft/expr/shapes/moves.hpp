// flip, pad, tril and triu: each element of the result is one of the argument's, or a constant.
#pragma once

#include <weft/expr/shapes/restride.hpp>

#include <cstdint>

namespace weft {

/// What `pad` adds.
enum class pad_mode {
    constant,  ///< `value`
    edge,      ///< the nearest element: 1 1 | 1 2 3 | 3 3
    reflect,   ///< a mirror image about the nearest element: 3 2 | 1 2 3 | 2 1
};

/// Settings for `pad`.
struct pad_options {
    pad_mode mode = pad_mode::constant;
    double value = 0;  ///< converted to the tensor's dtype
};

/// How many elements `pad` adds at each end of an axis. Throws shape_error if either is negative.
struct pad_width {
    pad_width() = default;
    template <std::integral Before, std::integral After>
    pad_width(Before at_start, After at_end) : before(detail::to_extent(at_start)), after(detail::to_extent(at_end)) {}

    std::size_t before = 0, after = 0;
};

namespace detail {

// A rule's origin(axis, i) is the argument's index for the result's index i, or `nowhere`. GPU kernels hold rules, so
// they have no padding.

inline constexpr std::size_t nowhere = dyn;

struct flip_rule {
    shape<max_rank> flipped;  // the extent of each axis that is flipped, and 0 for the others

    [[nodiscard]] constexpr std::size_t origin(std::size_t axis, std::size_t i) const {
        return flipped[axis] == 0 ? i : flipped[axis] - 1 - i;
    }
    bool operator==(const flip_rule&) const = default;
};

struct pad_rule {
    shape<max_rank> before, sizes;  // the sizes are the argument's
    pad_mode mode;
    unsigned unused = 0;

    [[nodiscard]] constexpr std::size_t origin(std::size_t axis, std::size_t i) const {
        const bool early = i < before[axis];
        const std::size_t distance = early ? before[axis] - i : i - before[axis];
        if (!early && distance < sizes[axis]) return distance;
        if (mode == pad_mode::constant) return nowhere;
        const std::size_t last = sizes[axis] - 1;
        if (mode == pad_mode::edge || last == 0) return early ? 0 : last;
        const std::size_t phase = distance % (2 * last);
        return phase <= last ? phase : 2 * last - phase;
    }
    bool operator==(const pad_rule&) const = default;
};

/// Keeps the elements whose column less their row is from `least` to `most`.
struct band_rule {
    std::int64_t least, most;

    [[nodiscard]] static constexpr std::size_t origin(std::size_t /*axis*/, std::size_t i) { return i; }
    bool operator==(const band_rule&) const = default;
};

/// Argument: the values. `filler` stands wherever the rule gives none of them.
template <class T, class Rule>
struct move_op : dense_op {
    using value_type = T;
    Rule rule;
    element_for<T> filler;
    bool operator==(const move_op&) const = default;
};

/// A number as an element of the dtype T would hold it.
template <class T>
element_for<T> as_element(double value) {
    if constexpr (std::same_as<T, i32>) {
        return number_as<i32>({0, value});
    } else if constexpr (std::is_integral_v<T>) {
        return dtype_traits<T>::from_float(static_cast<float>(value));
    } else {
        return dtype_traits<T>::to_float(dtype_traits<T>::from_float(static_cast<float>(value)));
    }
}

template <auto Extents, class Rule, class X>
auto moved_by(const Rule& rule, const shape<Extents.size()>& sizes, X&& x, double filler = 0) {
    using T = moved_type<X>;
    return make_node<Extents>(move_op<T, Rule>{{}, rule, as_element<T>(filler)}, sizes, hold(std::forward<X>(x)));
}

/// Fills in the result's sizes.
inline pad_rule pad_rule_for(std::span<std::size_t> sizes, std::span<const pad_width> widths, pad_mode mode) {
    pad_rule rule{{}, {}, mode};
    std::copy(sizes.begin(), sizes.end(), rule.sizes.begin());
    const std::span old(rule.sizes.data(), sizes.size());
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        const auto [before, after] = widths[axis];
        if (std::max({before, after, sizes[axis]}) > dyn / 4)
            fail<shape_error>("pad: ", before, " and ", after, " more elements are too many for axis ", axis, " of ",
                              old);
        if (mode != pad_mode::constant && sizes[axis] == 0 && before + after > 0)
            fail<shape_error>("pad: axis ", axis, " of ", old, " is empty, so it can be padded only with a constant");
        rule.before[axis] = before;
        sizes[axis] += before + after;
    }
    return rule;
}

template <auto Extents, class X>
auto with_padding(X&& x, std::span<const pad_width> widths, const pad_options& options) {
    static_assert(rank_of<X> > 0, "weft::pad: the expression needs at least one axis" WEFT_DETAIL_DYN_NOTE);
    auto sizes = x.shape();
    const pad_rule rule = pad_rule_for(sizes, widths, options.mode);
    return moved_by<Extents>(rule, sizes, std::forward<X>(x), options.value);
}

/// Further than any diagonal, and safe to add an index to.
inline constexpr std::int64_t far_diagonal = std::int64_t{1} << 62;

template <class X>
auto within_band(X&& x, std::int64_t least, std::int64_t most) {
    static_assert(rank_of<X> >= 2, "weft: tril and triu need at least two axes" WEFT_DETAIL_DYN_NOTE);
    const auto sizes = x.shape();
    const band_rule rule{std::clamp(least, -far_diagonal, far_diagonal), std::clamp(most, -far_diagonal, far_diagonal)};
    return moved_by<extents_of<X>>(rule, sizes, std::forward<X>(x));
}

}  // namespace detail

/// x in reverse order along the given axes, or along all if none is given.
template <int... Axes, expression X>
auto flip(X&& x) {
    using namespace detail;
    static_assert(rank_of<X> > 0, "weft::flip: the expression needs at least one axis" WEFT_DETAIL_DYN_NOTE);
    static_assert(axes_differ<rank_of<X>, Axes...>, "weft::flip: an axis is named twice" WEFT_DETAIL_DYN_NOTE);
    constexpr unsigned chosen = sizeof...(Axes) == 0 ? ~0U : bits_of_axes<rank_of<X>, Axes...>;
    const auto sizes = x.shape();
    flip_rule rule{};
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
        if ((chosen >> axis & 1U) != 0) rule.flipped[axis] = sizes[axis];
    return moved_by<extents_of<X>>(rule, sizes, std::forward<X>(x));
}

/// x with more elements at the ends of one axis. Throws shape_error if that is empty and the mode is not constant.
template <int Axis, expression X, std::integral Before, std::integral After>
auto pad(X&& x, Before before, After after, const pad_options& options = {}) {
    using namespace detail;
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    std::array<pad_width, max_rank> widths{};
    widths[axis] = {before, after};
    return with_padding<with_extent(extents_of<X>, axis, dyn)>(std::forward<X>(x), widths, options);
}

/// The same for every axis, outermost first: `pad(x, {{1, 1}, {0, 2}})`.
template <expression X, std::size_t Count>
auto pad(X&& x, const pad_width (&widths)[Count], const pad_options& options = {}) {  // NOLINT(*-avoid-c-arrays)
    static_assert(Count == detail::rank_of<X>, "weft::pad: give a pair of widths for each axis" WEFT_DETAIL_DYN_NOTE);
    return detail::with_padding<detail::all_dyn<detail::rank_of<X>>()>(std::forward<X>(x), widths, options);
}

/// The same with one width at both ends of every axis.
template <expression X, std::integral Width>
auto pad(X&& x, Width width, const pad_options& options = {}) {
    std::array<pad_width, max_rank> widths{};
    widths.fill({width, width});
    return detail::with_padding<detail::all_dyn<detail::rank_of<X>>()>(std::forward<X>(x), widths, options);
}

/// x with zeros above a diagonal of its last two axes. Diagonal 0 is the main one, and 1 is the next above it.
template <expression X>
auto tril(X&& x, std::int64_t diagonal = 0) {
    return detail::within_band(std::forward<X>(x), -detail::far_diagonal, diagonal);
}

/// x with zeros below that diagonal.
template <expression X>
auto triu(X&& x, std::int64_t diagonal = 0) {
    return detail::within_band(std::forward<X>(x), diagonal, detail::far_diagonal);
}

}  // namespace weft
