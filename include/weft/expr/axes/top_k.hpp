// The greatest few of each row, and where they are.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/expr/kernel.hpp>

#include <cstdint>

namespace weft {

/// What `top_k` gives: two lazy expressions of [..., k]. Only those that are used are computed.
template <class Values, class Indices>
struct top_k_result {
    Values values;    ///< f32, the greatest first
    Indices indices;  ///< i32
};

namespace detail {

/// Argument: [..., n]. T is f32 for the values, and i32 for their indices.
template <class T>
struct top_k_op : dense_op {
    using value_type = T;
};

/// An element's standing in its row: of two, the one with the greater key comes first. No key is 0.
constexpr std::uint64_t top_k_key(float value, std::uint32_t index) {
    constexpr std::uint32_t sign = 0x80000000;
    constexpr std::uint32_t infinite = 0x7f800000;
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = bits & ~sign;
    std::uint32_t rank = (bits & sign) != 0 ? sign - size : sign + size;  // both zeros are equal
    if (size > infinite) rank = ~0U;
    return std::uint64_t{rank} << 32 | ~index;
}

constexpr std::uint32_t index_in_key(std::uint64_t key) { return ~static_cast<std::uint32_t>(key); }

}  // namespace detail

/// The k greatest along the last axis, from the greatest down: `auto [values, indices] = top_k(x, k)`. Of equal values
/// the one with the lower index comes first, and NaN is greater than any number. Throws shape_error if a row has fewer
/// than k elements, or more than 2^24.
template <expression X>
auto top_k(X&& x, std::size_t k) {
    using namespace detail;
    static_assert(rank_of<X> > 0, "weft::top_k: the input must have at least one axis");
    constexpr std::size_t longest = std::size_t{1} << 24;  // indices pass through f32
    const std::size_t n = from_back(x.shape());
    if (k > n || n > longest)
        fail<shape_error>("top_k: the input is ", x.shape(), ", but its last extent must be from ", k, " to ", longest);
    constexpr auto extents = with_last(extents_of<X>, dyn);
    const auto sizes = with_last(x.shape(), k);
    const auto input = hold(std::forward<X>(x));
    auto values = make_node<extents>(top_k_op<f32>{}, sizes, input);
    auto indices = make_node<extents>(top_k_op<i32>{}, sizes, input);
    return top_k_result<decltype(values), decltype(indices)>{std::move(values), std::move(indices)};
}

}  // namespace weft
