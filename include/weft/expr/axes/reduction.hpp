// Reductions of a whole expression, or along some of its axes.
#pragma once

#include <weft/expr/axes/axis_set.hpp>
#include <weft/expr/values/logic.hpp>

namespace weft {

/// Settings for `var` and `stddev`.
struct variance_options {
    std::size_t ddof = 0;  ///< the divisor is the number of elements less this; 1 gives the unbiased estimate
};

namespace detail {

enum class reduction { sum, mean, prod, max, min, logsumexp, any, all, argmax, argmin, var, stddev };

constexpr bool is_extreme(reduction kind) { return kind == reduction::max || kind == reduction::min; }
constexpr bool finds_index(reduction kind) { return kind == reduction::argmax || kind == reduction::argmin; }
constexpr bool finds_truth(reduction kind) { return kind == reduction::any || kind == reduction::all; }
constexpr bool finds_spread(reduction kind) { return kind == reduction::var || kind == reduction::stddev; }
constexpr bool accumulates(reduction kind) { return kind == reduction::sum || kind == reduction::prod; }

/// What a reduction reads X as: i32 where the result must be exact, and otherwise f32.
template <reduction Kind, class X>
using reduced_as = std::conditional_t<accumulates(Kind) || is_extreme(Kind) || finds_index(Kind), promoted<X>, f32>;

template <reduction Kind, class X>
using reduced_to =
    std::conditional_t<finds_truth(Kind), bool,
                       std::conditional_t<finds_index(Kind), i32,
                                          std::conditional_t<is_extreme(Kind), element_of<X>, reduced_as<Kind, X>>>>;

template <reduction Kind, class T>
struct reduce_op : dense_op {
    using value_type = T;
    axis_set axes;
    std::size_t ddof;
    bool operator==(const reduce_op&) const = default;

    /// What the sum of `length` elements, or of their squared deviations, is divided by.
    [[nodiscard]] float divisor(std::size_t length) const {
        return static_cast<float>(length - std::min(length, ddof));
    }
};

/// Whether one of the axes has no elements.
constexpr bool is_empty_along(std::span<const std::size_t> sizes, axis_set axes) {
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
        if (has_axis(axes, axis) && sizes[axis] == 0) return true;
    return false;
}

template <reduction Kind, bool Keep, int... Axes, class X>
WEFT_INLINE auto reduce_node([[maybe_unused]] std::string_view name, X x, std::size_t ddof = 0) {
    constexpr axis_set axes = named_axes<rank_of<X>, Axes...>();
    if constexpr (is_extreme(Kind) || finds_index(Kind)) {
        static_assert(!is_empty_along(X::extents, axes),
                      "weft: an empty axis has no greatest or least element" WEFT_DETAIL_DYN_NOTE);
        if (is_empty_along(x.shape(), axes)) fail<shape_error>(name, ": there is nothing to reduce in ", x.shape());
    }
    if constexpr (finds_index(Kind)) {
        static_assert(sizeof...(Axes) <= 1, "weft: argmax and argmin take one axis, or none for a flat index");
        check_index_range(name, x.shape(), axis_groups(x.shape(), axes).length());
    }
    const auto sizes = reduced_shape<axes, Keep>(x.shape());
    return make_node<reduced_shape<axes, Keep>(X::extents)>(reduce_op<Kind, reduced_to<Kind, X>>{{}, axes, ddof}, sizes,
                                                            std::move(x));
}

}  // namespace detail

// `sum(x)` reduces everything, `sum<1>(x)` drops axis 1, and `sum<0, -1>(x, keepdims)` keeps two axes with extent 1.

#define WEFT_DETAIL_REDUCTION(name)                                                                                   \
    template <int... Axes, expression X>                                                                              \
    WEFT_INLINE auto name(X&& x) {                                                                                    \
        return detail::reduce_node<detail::reduction::name, false, Axes...>(#name, detail::hold(std::forward<X>(x))); \
    }                                                                                                                 \
    template <int... Axes, expression X>                                                                              \
    WEFT_INLINE auto name(X&& x, keepdims_t) {                                                                        \
        return detail::reduce_node<detail::reduction::name, true, Axes...>(#name, detail::hold(std::forward<X>(x)));  \
    }

#define WEFT_DETAIL_SPREAD(name)                                                                                     \
    template <int... Axes, expression X>                                                                             \
    auto name(X&& x, variance_options options = {}) {                                                                \
        return detail::reduce_node<detail::reduction::name, false, Axes...>(#name, detail::hold(std::forward<X>(x)), \
                                                                            options.ddof);                           \
    }                                                                                                                \
    template <int... Axes, expression X>                                                                             \
    auto name(X&& x, keepdims_t, variance_options options = {}) {                                                    \
        return detail::reduce_node<detail::reduction::name, true, Axes...>(#name, detail::hold(std::forward<X>(x)),  \
                                                                           options.ddof);                            \
    }

WEFT_DETAIL_REDUCTION(sum)        ///< 0 of nothing. Integers and booleans give an i32, which wraps
WEFT_DETAIL_REDUCTION(prod)       ///< 1 of nothing. Integers and booleans give an i32, which wraps
WEFT_DETAIL_REDUCTION(mean)       ///< f32; NaN of nothing
WEFT_DETAIL_REDUCTION(max)        ///< NaN if any is. Integers keep their dtype. Throws shape_error for an empty axis
WEFT_DETAIL_REDUCTION(min)        ///< the same for the least
WEFT_DETAIL_REDUCTION(argmax)     ///< the i32 index of the first NaN, or else of the first greatest; flat with no axis
WEFT_DETAIL_REDUCTION(argmin)     ///< the same for the least. Both throw shape_error as max does, or past i32's range
WEFT_DETAIL_REDUCTION(logsumexp)  ///< log(sum(exp(x))), without overflow; -infinity of nothing
WEFT_DETAIL_REDUCTION(any)        ///< whether an element is not zero; false of nothing
WEFT_DETAIL_REDUCTION(all)        ///< whether no element is zero; true of nothing
WEFT_DETAIL_SPREAD(var)           ///< sum((x - mean)^2) / max(n - ddof, 0), which a large mean does not spoil
WEFT_DETAIL_SPREAD(stddev)        ///< the square root of var

#undef WEFT_DETAIL_REDUCTION
#undef WEFT_DETAIL_SPREAD

/// Whether every a is close to its b, as `isclose` has it. It is evaluated at once. Throws shape_error.
template <class A, class B>
requires detail::operands<A, B>
[[nodiscard]] bool allclose(A&& a, B&& b, const close_options& within = {}) {
    return weft::item(weft::all(weft::isclose(std::forward<A>(a), std::forward<B>(b), within)));
}

}  // namespace weft
