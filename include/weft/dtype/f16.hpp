// The IEEE 754 half-precision float.
#pragma once

#include <weft/dtype/traits.hpp>

#include <bit>
#include <cstdint>

namespace weft {

/// 1 sign, 5 exponent and 10 fraction bits. Converts to and from float, rounding to nearest, ties to even.
struct f16 {
    std::uint16_t bits;

    f16() = default;
    constexpr f16(float value) : bits(narrow(value)) {}

    static constexpr f16 from_bits(std::uint16_t pattern) { return std::bit_cast<f16>(pattern); }

    constexpr operator float() const {
        const std::uint32_t sign = (bits & 0x8000U) << 16;
        const std::uint32_t rest = bits & 0x7fffU;
        const std::uint32_t normal = (rest << 13) + (rest >= 0x7c00 ? 2 * bias_gap : bias_gap);
        const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(rest)) * 0x1p-24F);
        return std::bit_cast<float>(sign | (rest < 0x400 ? subnormal : normal));
    }

private:
    static constexpr std::uint32_t bias_gap = (127 - 15) << 23;

    static constexpr std::uint16_t narrow(float value) {
        const auto all = std::bit_cast<std::uint32_t>(value);
        const std::uint32_t rest = all & 0x7fffffffU;
        std::uint32_t half = (rest - bias_gap + 0xfff + (rest >> 13 & 1)) >> 13;
        // Below 2^-14, adding 0.5 leaves the rounded count of 2^-24 in the low bits.
        if (rest < 0x38800000) half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0x7ff;
        if (rest >= 0x47800000) half = rest > 0x7f800000 ? 0x7e00 : 0x7c00;
        return static_cast<std::uint16_t>((all >> 16 & 0x8000) | half);
    }
};

template <>
struct dtype_traits<f16> {
    static constexpr std::string_view name = "f16";
    static constexpr float to_float(f16 stored) { return stored; }
    static constexpr f16 from_float(float value) { return value; }
};

}  // namespace weft
