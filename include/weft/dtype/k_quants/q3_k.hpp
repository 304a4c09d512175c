// GGUF's Q3_K.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/parts/scale_search.hpp>

namespace weft {

/// 256 weights as 3-bit codes, in groups of 16: weight = scale * sub_scale * (code - 4).
struct q3_k {};

template <>
struct dtype_traits<q3_k> {
    static constexpr std::string_view name = "q3_k";
    static constexpr std::size_t group_size = 16, block_size = 256;
    static constexpr int code_bits = 3, zero_code = 4;
    struct block {
        detail::bit_fields<1, 32, 256> high;
        detail::bit_fields<2, 32, 256> low;
        detail::bit_fields<4, 8, 16> sub_low;
        detail::bit_fields<2, 4, 16> sub_high;
        f16 scale;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.low[i] | b.high[i] << 2; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr int sub_scale(const block& b, std::size_t g) { return (b.sub_low[g] | b.sub_high[g] << 4) - 32; }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, detail::even_levels{zero_code}, 32);
        block b{};
        b.scale = rounded.scale;
        for (std::size_t g = 0; g < block_size / group_size; ++g) {
            b.sub_low.set(g, rounded.sub_scales[g] + 32);
            b.sub_high.set(g, (rounded.sub_scales[g] + 32) >> 4);
        }
        for (std::size_t i = 0; i < block_size; ++i) {
            b.low.set(i, rounded.codes[i]);
            b.high.set(i, rounded.codes[i] >> 2);
        }
        return b;
    }
};
static_assert(sizeof(block_t<q3_k>) == 110, "q3_k blocks are read straight from GGUF files");

}  // namespace weft
