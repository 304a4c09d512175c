// GGUF's Q2_K.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/parts/scale_search.hpp>

namespace weft {

/// 256 weights as 2-bit codes, in groups of 16: weight = scale * sub_scale * code - offset * sub_offset.
struct q2_k {};

template <>
struct dtype_traits<q2_k> {
    static constexpr std::string_view name = "q2_k";
    static constexpr std::size_t group_size = 16, block_size = 256;
    static constexpr int code_bits = 2, sub_bits = 4;
    struct block {
        detail::bit_fields<4, 16, 32> factors;  // 16 sub-scales, then 16 sub-offsets
        detail::bit_fields<2, 32, 256> codes;
        f16 scale, offset;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr f16 offset(const block& b) { return b.offset; }
    static constexpr int sub_scale(const block& b, std::size_t g) { return b.factors[g]; }
    static constexpr int sub_offset(const block& b, std::size_t g) { return b.factors[16 + g]; }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, 3, 15);
        block b{};
        b.scale = rounded.scale;
        b.offset = rounded.offset;
        for (std::size_t g = 0; g < block_size / group_size; ++g) {
            b.factors.set(g, rounded.sub_scales[g]);
            b.factors.set(16 + g, rounded.sub_offsets[g]);
        }
        for (std::size_t i = 0; i < block_size; ++i) b.codes.set(i, rounded.codes[i]);
        return b;
    }
};
static_assert(sizeof(block_t<q2_k>) == 84, "q2_k blocks are read straight from GGUF files");

}  // namespace weft
