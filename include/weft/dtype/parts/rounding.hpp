// The rounding that GGUF's 32-weight formats share, step for step as the reference quantiser does it.
#pragma once

#include <weft/dtype/f16.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>

namespace weft::detail {

/// 1 / scale, or 0 where that is not finite, so that a group of zeros or of tiny values encodes as zeros.
inline float reciprocal_or_zero(float scale) {
    const float reciprocal = scale != 0 ? 1 / scale : 0;
    return std::isfinite(reciprocal) ? reciprocal : 0;
}

/// The first value of the greatest magnitude, with its sign.
inline float signed_peak(std::span<const float> values) {
    float peak = 0;
    for (const float value : values)
        if (std::abs(value) > std::abs(peak)) peak = value;
    return peak;
}

/// 32 codes with  value = scale * code + minimum  (or, for centred codes,  scale * (code - middle)).
struct rounded_group {
    float scale = 0, minimum = 0;
    std::array<std::uint8_t, 32> codes{};

    /// code = min(top, trunc((value - minimum) / scale + shift))
    void round(std::span<const float, 32> values, float shift, int top) {
        const float reciprocal = reciprocal_or_zero(scale);
        std::array<float, 32> scaled{};
        if (reciprocal != 0)
            for (std::size_t i = 0; i < scaled.size(); ++i) scaled[i] = (values[i] - minimum) * reciprocal;
        asm("" : "+m"(scaled));  // fusing that product with this sum changes about one code in 10,000
        for (std::size_t i = 0; i < codes.size(); ++i)
            codes[i] = static_cast<std::uint8_t>(std::min(top, static_cast<int>(scaled[i] + shift)));
    }

    /// Byte j holds the low four bits of code j in its low half, and of code j + 16 in its high half.
    [[nodiscard]] std::array<std::uint8_t, 16> nibbles() const {
        std::array<std::uint8_t, 16> bytes{};
        for (std::size_t j = 0; j < 16; ++j)
            bytes[j] = static_cast<std::uint8_t>((codes[j] & 0xf) | codes[j + 16] << 4);
        return bytes;
    }

    /// Bit j % 8 of byte j / 8 is the fifth bit of code j.
    [[nodiscard]] std::array<std::uint8_t, 4> fifth_bits() const {
        std::array<std::uint8_t, 4> bytes{};
        for (std::size_t j = 0; j < 32; ++j) bytes[j / 8] |= static_cast<std::uint8_t>((codes[j] >> 4) << (j % 8));
        return bytes;
    }
};

/// Reads code i back from rounded_group::nibbles().
constexpr int nibble(const std::array<std::uint8_t, 16>& bytes, std::size_t i) {
    return bytes[i % 16] >> (i / 16 * 4) & 0xf;
}

/// Reads code i back from rounded_group::nibbles() and fifth_bits().
constexpr int five_bits(const std::array<std::uint8_t, 16>& low, const std::array<std::uint8_t, 4>& high,
                        std::size_t i) {
    return nibble(low, i) | (high[i / 8] >> (i % 8) & 1) << 4;
}

/// Codes 0 to 2 * middle - 1, with the peak at code 0.
inline rounded_group round_centred(std::span<const float, 32> values, int middle) {
    rounded_group group{.scale = signed_peak(values) / static_cast<float>(-middle)};
    group.round(values, static_cast<float>(middle) + 0.5F, 2 * middle - 1);
    return group;
}

/// Codes 0 to top, from the least value to the greatest.
inline rounded_group round_range(std::span<const float, 32> values, int top) {
    const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
    rounded_group group{.scale = (*greatest - *least) / static_cast<float>(top), .minimum = *least};
    group.round(values, 0.5F, top);
    return group;
}

/// -value, exactly and without a conversion.
constexpr f16 negated(f16 value) { return f16::from_bits(value.bits ^ 0x8000U); }

}  // namespace weft::detail
