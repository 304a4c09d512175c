// GGUF's Q4_1.
#pragma once

#include <weft/dtype/parts/rounding.hpp>

namespace weft {

/// 32 weights as 4-bit codes with a scale and a minimum: weight = scale * code + minimum.
struct q4_1 {};

template <>
struct dtype_traits<q4_1> {
    static constexpr std::string_view name = "q4_1";
    static constexpr std::size_t group_size = 32;
    static constexpr int code_bits = 4;
    struct block {
        f16 scale, minimum;
        std::array<std::uint8_t, 16> codes;  // byte j: weight j in the low half, weight j + 16 in the high
    };
    static constexpr int code(const block& b, std::size_t i) { return detail::nibble(b.codes, i); }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr f16 offset(const block& b) { return detail::negated(b.minimum); }
    static block encode(std::span<const float, group_size> values) {
        const auto group = detail::round_range(values, 15);
        return {group.scale, group.minimum, group.nibbles()};
    }
};
static_assert(sizeof(block_t<q4_1>) == 20, "q4_1 blocks are read straight from GGUF files");

}  // namespace weft
