// Hard inputs for functions of each element, their right values, and errors in units of the last place.
#pragma once

#include <support/values.hpp>

#include <array>

namespace weft::test {

/// How far a float is from the right value, in the spacing of floats there. A NaN where none belongs, a missing one,
/// or the wrong sign on a zero gives infinity.
inline double ulps_between(float got, double right) {
    if (std::isnan(got) || std::isnan(right)) return std::isnan(got) && std::isnan(right) ? 0 : HUGE_VAL;
    if (std::signbit(got) != std::signbit(right)) return HUGE_VAL;
    const double size = std::min(std::abs(right), 0x1p128);  // infinity stands for the next float after the last
    const auto power_of_two = std::bit_cast<double>(std::bit_cast<std::uint64_t>(size) >> 52 << 52);
    return std::abs(std::min<double>(std::abs(got), 0x1p128) - size) /
           std::clamp(power_of_two * 0x1p-23, 0x1p-149, 0x1p104);
}

/// Special values, ties, the ends of ranges, and the floats that come closest to multiples of pi / 2, with both signs.
inline std::vector<float> edge_values() {
    std::vector<float> all{not_a_number};
    for (const float size : {0.0F,       0x1p-149F,   0x1.8p-140F, 0x1p-126F,      0x1p-25F,       0.49999997F,
                             0.5F,       0.99999994F, 1.0F,        1.0000001F,     1.5F,           1.5707964F,
                             2.0F,       2.5F,        3.0F,        3.1415927F,     4.0F,           88.72283F,
                             88.72284F,  100.0F,      252.89821F,  6400.0F,        0x1p18F,        8388607.5F,
                             8388609.0F, 16777215.0F, 0x1p31F,     0x1.47d0fep34F, 0x1.f37c8ap95F, 0x1.fffffep127F,
                             infinity}) {
        all.push_back(size);
        all.push_back(-size);
    }
    return all;
}

inline constexpr std::array<std::int32_t, 16> edge_integers{0,  1,  -1, 2,    -2,    3,        -3,        7,
                                                            19, 31, 32, 1000, 46341, 16777217, INT32_MAX, INT32_MIN};

inline double exact_softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

/// x^y modulo 2^32. With a negative y, it is the whole part of 1 / x^-y, and 0 for a zero x.
inline std::int32_t exact_power(std::int32_t x, std::int32_t y) {
    if (y < 0) return x == 0 ? 0 : static_cast<std::int32_t>(std::pow(x, y));
    if (y == 0) return 1;
    const auto root = static_cast<std::uint32_t>(exact_power(x, y / 2));
    return static_cast<std::int32_t>(root * root * static_cast<std::uint32_t>(y % 2 == 1 ? x : 1));
}

}  // namespace weft::test
