// Running sums along an axis.
#pragma once

#include <weft/expr/axes/axis_set.hpp>

#include <cstdint>

namespace weft {
namespace detail {

/// T is f32 or i32. The result has the input's elements in row-major order, and `axis` is one of its own.
template <class T>
struct cumsum_op : dense_op {
    using value_type = T;
    std::size_t axis;
    bool operator==(const cumsum_op&) const = default;
};

/// What a running sum of T is kept in: a long one then has a small error, or wraps.
template <class T>
using running_total = std::conditional_t<std::same_as<T, f32>, double, std::uint32_t>;

}  // namespace detail

/// Each element plus all before it along an axis. Integers and booleans give an i32, which wraps.
template <int Axis, expression X>
auto cumsum(X&& x) {
    const detail::cumsum_op<detail::promoted<X>> op{{}, detail::axis_index<Axis, detail::rank_of<X>>()};
    const auto sizes = x.shape();
    return detail::make_node<detail::extents_of<X>>(op, sizes, detail::hold(std::forward<X>(x)));
}

/// The same over all elements in row-major order. The result has one axis.
template <expression X>
auto cumsum(X&& x) {
    constexpr shape<1> extents{detail::static_count(detail::extents_of<X>)};
    const shape<1> sizes{detail::element_count(x.shape())};
    return detail::make_node<extents>(detail::cumsum_op<detail::promoted<X>>{{}, 0}, sizes,
                                      detail::hold(std::forward<X>(x)));
}

}  // namespace weft
