// Truth values, a byte each, as comparisons give them.
#pragma once

#include <weft/dtype/traits.hpp>

namespace weft {

/// As a number, true is 1 and false is 0. Any number but zero is true, NaN included.
template <>
struct dtype_traits<bool> {
    static constexpr std::string_view name = "bool";
    static constexpr float to_float(bool stored) { return stored ? 1.0F : 0.0F; }
    static constexpr bool from_float(float value) { return value != 0; }
};

}  // namespace weft
