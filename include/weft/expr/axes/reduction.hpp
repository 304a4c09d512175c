// Sums, means and extremes, of a whole expression or along one axis.
#pragma once

#include <weft/expr/kernel.hpp>

namespace weft {

/// Passed to a reduction to keep its axis with extent 1, so that the result broadcasts against the input.
inline constexpr struct keepdims_t {
} keepdims;

namespace detail {

enum class reduction { sum, mean, max, min };

/// Reduces the axes from `first_axis` up to `end_axis`.
struct reduce_op : dense_op {
    reduction kind;
    std::size_t first_axis, end_axis;
    bool operator==(const reduce_op&) const = default;
};

template <auto Extents, class X>
auto reduce_node(const reduce_op& op, const shape<Extents.size()>& sizes, X x) {
    const bool extreme = op.kind == reduction::max || op.kind == reduction::min;
    if (extreme && element_count(std::span(x.shape()).subspan(op.first_axis, op.end_axis - op.first_axis)) == 0)
        fail<shape_error>(op.kind == reduction::max ? "max" : "min", ": there is nothing to reduce in ", x.shape());
    return make_node<Extents>(op, sizes, std::move(x));
}

template <int Axis, bool Keep, class X>
auto reduce_axis(reduction kind, const X& x) {
    constexpr std::size_t axis = axis_index<Axis, rank_of<X>>();
    const reduce_op op{{}, kind, axis, axis + 1};
    if constexpr (Keep)
        return reduce_node<with_extent(X::extents, axis, 1)>(op, with_extent(x.shape(), axis, 1), x);
    else
        return reduce_node<without_axis(X::extents, axis)>(op, without_axis(x.shape(), axis), x);
}

}  // namespace detail

// `sum(x)` reduces everything, `sum<1>(x)` drops axis 1, and `sum<-1>(x, keepdims)` keeps the last axis as 1.
// A NaN gives NaN. The sum of nothing is 0 and its mean NaN; its max or min throws shape_error.

#define WEFT_DETAIL_REDUCTION(name)                                                                         \
    template <expression X>                                                                                 \
    auto name(X&& x) {                                                                                      \
        return detail::reduce_node<shape<0>{}>({{}, detail::reduction::name, 0, detail::rank_of<X>}, {},    \
                                               detail::hold(std::forward<X>(x)));                           \
    }                                                                                                       \
    template <int Axis, expression X>                                                                       \
    auto name(X&& x) {                                                                                      \
        return detail::reduce_axis<Axis, false>(detail::reduction::name, detail::hold(std::forward<X>(x))); \
    }                                                                                                       \
    template <int Axis, expression X>                                                                       \
    auto name(X&& x, keepdims_t) {                                                                          \
        return detail::reduce_axis<Axis, true>(detail::reduction::name, detail::hold(std::forward<X>(x)));  \
    }

WEFT_DETAIL_REDUCTION(sum)
WEFT_DETAIL_REDUCTION(mean)
WEFT_DETAIL_REDUCTION(max)
WEFT_DETAIL_REDUCTION(min)

#undef WEFT_DETAIL_REDUCTION

}  // namespace weft
