// Least-squares choice of a group's scale, for formats whose encoding no reference fixes bit for bit.
#pragma once

#include <weft/dtype/rounding.hpp>

namespace weft::detail {

/// The integer from `lowest` to `highest` that is nearest to `value`.
inline int nearest_level(float value, int lowest, int highest) {
    return static_cast<int>(std::lrint(std::clamp(value, static_cast<float>(lowest), static_cast<float>(highest))));
}

/// The scale s with the least squared error for  value = s * level,  with levels -middle to middle - 1.
/// It tries placing the peak around level -middle, and refits the scale to the levels that each try gives.
inline float search_centred_scale(std::span<const float> values, int middle) {
    const float peak = signed_peak(values);
    double best_scale = 0;
    double best_gain = 0;
    for (int tenths = -20; tenths <= 10; ++tenths) {
        const float reciprocal = reciprocal_or_zero(peak / (static_cast<float>(-middle * 10 - tenths) / 10));
        double products = 0;
        double squares = 0;
        for (const float value : values) {
            const double level = nearest_level(value * reciprocal, -middle, middle - 1);
            products += level * value;
            squares += level * level;
        }
        if (products * products > best_gain * squares) {
            best_scale = products / squares;
            best_gain = best_scale * products;
        }
    }
    return static_cast<float>(best_scale);
}

}  // namespace weft::detail
