// GGUF's IQ4_XS.
#pragma once

#include <weft/dtype/i_quants/iq4_nl.hpp>

namespace weft {

/// 256 weights as 4-bit codes into iq4_nl's table, in groups of 32: weight = scale * sub_scale * values[code].
struct iq4_xs {};

template <>
struct dtype_traits<iq4_xs> {
    static constexpr std::string_view name = "iq4_xs";
    static constexpr std::size_t group_size = 32, block_size = 256;
    static constexpr int code_bits = 4;
    static constexpr auto values = dtype_traits<iq4_nl>::values;
    struct block {
        f16 scale;
        detail::bit_fields<2, 1, 8> sub_high;
        detail::bit_fields<4, 1, 8> sub_low;
        detail::bit_fields<4, 16, 256> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr int sub_scale(const block& b, std::size_t g) { return (b.sub_low[g] | b.sub_high[g] << 4) - 32; }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, detail::table_levels{values}, 32);
        block b{};
        b.scale = rounded.scale;
        for (std::size_t g = 0; g < block_size / group_size; ++g) {
            b.sub_low.set(g, rounded.sub_scales[g] + 32);
            b.sub_high.set(g, (rounded.sub_scales[g] + 32) >> 4);
        }
        for (std::size_t i = 0; i < block_size; ++i) b.codes.set(i, rounded.codes[i]);
        return b;
    }
};
static_assert(sizeof(block_t<iq4_xs>) == 136, "iq4_xs blocks are read straight from GGUF files");

}  // namespace weft
