// Plain integers: i8 for data, i32 for token ids and positions.
#pragma once

#include <weft/dtype/traits.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace weft {

using i8 = std::int8_t;
using i32 = std::int32_t;

namespace detail {

/// Floats round to nearest, ties to even, and saturate. NaN becomes 0.
template <class T>
struct integer_traits {
    static constexpr float to_float(T stored) { return static_cast<float>(stored); }
    static T from_float(float value) {
        using limits = std::numeric_limits<T>;
        if (std::isnan(value)) return 0;
        return static_cast<T>(std::clamp<double>(std::nearbyint(value), limits::min(), limits::max()));
    }
};

}  // namespace detail

template <>
struct dtype_traits<i8> : detail::integer_traits<i8> {
    static constexpr std::string_view name = "i8";
};

template <>
struct dtype_traits<i32> : detail::integer_traits<i32> {
    static constexpr std::string_view name = "i32";
};

}  // namespace weft
