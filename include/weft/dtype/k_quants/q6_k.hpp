// GGUF's Q6_K.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/parts/scale_search.hpp>

namespace weft {

/// 256 weights as 6-bit codes, in groups of 16: weight = scale * sub_scale * (code - 32).
struct q6_k {};

template <>
struct dtype_traits<q6_k> {
    static constexpr std::string_view name = "q6_k";
    static constexpr std::size_t group_size = 16, block_size = 256;
    static constexpr int code_bits = 6, zero_code = 32;
    struct block {
        detail::bit_fields<4, 64, 256> low;
        detail::bit_fields<2, 32, 256> high;
        std::array<std::int8_t, 16> sub_scales;
        f16 scale;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.low[i] | b.high[i] << 4; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr int sub_scale(const block& b, std::size_t g) { return b.sub_scales[g]; }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, detail::even_levels{zero_code}, 128);
        block b{};
        b.scale = rounded.scale;
        for (std::size_t g = 0; g < block_size / group_size; ++g)
            b.sub_scales[g] = static_cast<std::int8_t>(rounded.sub_scales[g]);
        for (std::size_t i = 0; i < block_size; ++i) {
            b.low.set(i, rounded.codes[i]);
            b.high.set(i, rounded.codes[i] >> 4);
        }
        return b;
    }
};
static_assert(sizeof(block_t<q6_k>) == 210, "q6_k blocks are read straight from GGUF files");

}  // namespace weft
