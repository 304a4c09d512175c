// The 32-bit float, in which all arithmetic is done.
#pragma once

#include <weft/dtype/traits.hpp>

namespace weft {

using f32 = float;

template <>
struct dtype_traits<f32> {
    static constexpr std::string_view name = "f32";
    static constexpr float to_float(f32 stored) { return stored; }
    static constexpr f32 from_float(float value) { return value; }
};

}  // namespace weft
