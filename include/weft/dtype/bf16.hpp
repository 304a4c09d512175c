// The brain float: the upper half of an f32.
#pragma once

#include <weft/dtype/traits.hpp>

#include <bit>
#include <cstdint>

namespace weft {

/// 1 sign, 8 exponent and 7 fraction bits. Converts to and from float, rounding to nearest, ties to even.
struct bf16 {
    std::uint16_t bits;

    bf16() = default;
    constexpr bf16(float value) : bits(narrow(std::bit_cast<std::uint32_t>(value))) {}

    static constexpr bf16 from_bits(std::uint16_t pattern) { return std::bit_cast<bf16>(pattern); }

    constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

private:
    static constexpr std::uint16_t narrow(std::uint32_t all) {
        const bool is_nan = (all & 0x7fffffffU) > 0x7f800000;  // rounding could carry it to infinity
        return static_cast<std::uint16_t>((is_nan ? all | 0x400000 : all + 0x7fff + (all >> 16 & 1)) >> 16);
    }
};

template <>
struct dtype_traits<bf16> {
    static constexpr std::string_view name = "bf16";
    static constexpr float to_float(bf16 stored) { return stored; }
    static constexpr bf16 from_float(float value) { return value; }
};

}  // namespace weft
