// GGUF's MXFP4, the 4-bit microscaling format of the Open Compute Project.
#pragma once

#include <weft/dtype/parts/rounding.hpp>
#include <weft/dtype/small_floats/byte_scales.hpp>

namespace weft {

/// 32 weights as 4-bit floats with a scale that is a power of two.
struct mxfp4 {};

template <>
struct dtype_traits<mxfp4> {
    static constexpr std::string_view name = "mxfp4";
    static constexpr std::size_t group_size = 32;
    static constexpr int code_bits = 4;
    static constexpr std::array<std::int8_t, 16> values = detail::doubled_e2m1;
    struct block {
        detail::halved_e8m0 scale;
        std::array<std::uint8_t, 16> codes;  // byte j: weight j in the low half, weight j + 16 in the high
    };
    static constexpr int code(const block& b, std::size_t i) { return detail::nibble(b.codes, i); }
    static constexpr detail::halved_e8m0 scale(const block& b) { return b.scale; }

    /// As the format's specification and llama.cpp do, the scale puts the peak between 4 and 8, where 6 is the greatest
    /// level. Ties go towards zero.
    static block encode(std::span<const float, group_size> weights) {
        const auto exponent = std::bit_cast<std::uint32_t>(std::abs(detail::signed_peak(weights))) >> 23;
        const detail::halved_e8m0 power{static_cast<std::uint8_t>(std::max(exponent, 2U) - 2)};
        const float unit = power;
        detail::rounded_group group;
        for (std::size_t i = 0; i < group_size; ++i) {
            const float size = std::abs(weights[i]) / unit;
            int level = 0;
            for (std::size_t next = 1; next < 8; ++next)
                level += 2 * size > static_cast<float>(values[next - 1] + values[next]) ? 1 : 0;
            group.codes[i] = static_cast<std::uint8_t>(level > 0 && weights[i] < 0 ? level + 8 : level);
        }
        return {power, group.nibbles()};
    }
};
static_assert(sizeof(block_t<mxfp4>) == 17, "mxfp4 blocks are read straight from GGUF files");

}  // namespace weft
