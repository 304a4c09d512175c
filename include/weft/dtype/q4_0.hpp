// GGUF's Q4_0.
#pragma once

#include <weft/dtype/parts/rounding.hpp>

namespace weft {

/// 32 weights as 4-bit codes with one scale: weight = scale * (code - 8).
struct q4_0 {};

template <>
struct dtype_traits<q4_0> {
    static constexpr std::string_view name = "q4_0";
    static constexpr std::size_t group_size = 32;
    static constexpr int code_bits = 4, zero_code = 8;
    struct block {
        f16 scale;
        std::array<std::uint8_t, 16> codes;  // byte j: weight j in the low half, weight j + 16 in the high
    };
    static constexpr int code(const block& b, std::size_t i) { return detail::nibble(b.codes, i); }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static block encode(std::span<const float, group_size> values) {
        const auto group = detail::round_centred(values, zero_code);
        return {group.scale, group.nibbles()};
    }
};
static_assert(sizeof(block_t<q4_0>) == 18, "q4_0 blocks are read straight from GGUF files");

}  // namespace weft
