// The one-byte scales of the 4-bit float formats. Each reads as half its value, to go with levels that are doubled to
// make them whole numbers.
#pragma once

#include <weft/dtype/f8_e4m3.hpp>

#include <array>
#include <bit>
#include <cstdint>

namespace weft::detail {

/// Twice the values of E2M1, the 4-bit float.
inline constexpr std::array<std::int8_t, 16> doubled_e2m1{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// MXFP4's scale: 2^(bits - 128). As in ggml, 255 is a number too.
struct halved_e8m0 {
    std::uint8_t bits;

    constexpr operator float() const {
        return std::bit_cast<float>(bits < 2 ? 0x00200000U << bits : (bits - 1U) << 23);
    }
};

/// NVFP4's scale: an E4M3 with no sign. As in ggml, 0x7f is zero, and the top bit otherwise counts for nothing.
struct halved_ue4m3 {
    std::uint8_t bits;

    constexpr operator float() const {
        if ((bits & 0x7f) == 0x7f) return bits == 0x7f ? 0.0F : 240.0F;
        return f8_e4m3::from_bits(static_cast<std::uint8_t>(bits & 0x7f)) * 0.5F;
    }
    /// The same number, in bits that need no special case.
    [[nodiscard]] constexpr halved_ue4m3 with_plain_zero() const { return bits == 0x7f ? halved_ue4m3{0} : *this; }
};

}  // namespace weft::detail
