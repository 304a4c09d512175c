// The 8-bit float of the Open Compute Project, which PyTorch calls float8_e4m3fn.
#pragma once

#include <weft/dtype/traits.hpp>

#include <bit>
#include <cstdint>

namespace weft {

/// 1 sign, 4 exponent and 3 fraction bits, with a NaN and no infinity. Converts to and from float, rounding to nearest,
/// ties to even. Greater magnitudes become 448, the largest.
struct f8_e4m3 {
    std::uint8_t bits;

    f8_e4m3() = default;
    constexpr f8_e4m3(float value) : bits(narrow(value)) {}

    static constexpr f8_e4m3 from_bits(std::uint8_t pattern) { return std::bit_cast<f8_e4m3>(pattern); }

    constexpr operator float() const {
        const std::uint32_t sign = (bits & 0x80U) << 24;
        const std::uint32_t rest = bits & 0x7fU;
        const std::uint32_t normal = (rest << 20) + bias_gap;
        const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(rest)) * 0x1p-9F);
        return std::bit_cast<float>(rest == 0x7f ? 0x7fc00000 : sign | (rest < 8 ? subnormal : normal));
    }

private:
    static constexpr std::uint32_t bias_gap = (127 - 7) << 23;

    static constexpr std::uint8_t narrow(float value) {
        const auto all = std::bit_cast<std::uint32_t>(value);
        const std::uint32_t rest = all & 0x7fffffffU;
        std::uint32_t byte = (rest - bias_gap + 0x7ffff + (rest >> 20 & 1)) >> 20;
        // Below 2^-6, adding 2^14 leaves the rounded count of 2^-9 in the low bits.
        if (rest < 0x3c800000) byte = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0x1p14F) & 0xf;
        if (rest >= 0x43e00000) byte = rest > 0x7f800000 ? 0x7f : 0x7e;
        return static_cast<std::uint8_t>((all >> 24 & 0x80) | byte);
    }
};

template <>
struct dtype_traits<f8_e4m3> {
    static constexpr std::string_view name = "f8_e4m3";
    static constexpr float to_float(f8_e4m3 stored) { return stored; }
    static constexpr f8_e4m3 from_float(float value) { return value; }
};

}  // namespace weft
