// How the integer codes of a tensor stand for real numbers.
#pragma once

#include <weft/dtype/integer.hpp>

namespace weft {

/// The least and the greatest code. The default is all of int8; weights usually take {-127, 127}.
struct code_range {
    i32 min = -128, max = 127;

    friend bool operator==(const code_range&, const code_range&) = default;
};

/// value = scale * (code - zero_point)
struct quantization {
    float scale = 1;
    i32 zero_point = 0;

    /// The nearest code, with ties to even; NaN gives the least. As in PyTorch, the value meets 1 / scale.
    [[nodiscard]] i32 code(float value, code_range codes = {}) const {
        const double nearest = double{std::nearbyint(value * (1 / scale))} + zero_point;
        return nearest >= codes.min ? static_cast<i32>(std::min<double>(nearest, codes.max)) : codes.min;
    }
    [[nodiscard]] float value(i32 of_code) const { return scale * static_cast<float>(of_code - zero_point); }

    friend bool operator==(const quantization&, const quantization&) = default;
};

namespace detail {

inline void check_quantization(std::string_view what, const quantization& q, code_range codes = {}) {
    if (!std::isnormal(q.scale) || q.scale < 0)
        fail<value_error>(what, ": the scale is ", q.scale, ", but it must be positive and finite");
    if (codes.min < -65536 || codes.max > 65536 || q.zero_point < codes.min || q.zero_point > codes.max)
        fail<value_error>(what, ": the zero point is ", q.zero_point, " and the codes run from ", codes.min, " to ",
                          codes.max, ", but it must be one of them, and they must be within 65536 of 0");
}

}  // namespace detail
}  // namespace weft
