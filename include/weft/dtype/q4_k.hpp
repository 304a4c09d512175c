// GGUF's Q4_K.
#pragma once

#include <weft/dtype/bit_field.hpp>
#include <weft/dtype/scale_search.hpp>

namespace weft {

/// 256 weights as 4-bit codes, in groups of 32: weight = scale * sub_scale * code - offset * sub_offset.
struct q4_k {};

template <>
struct dtype_traits<q4_k> {
    static constexpr std::string_view name = "q4_k";
    static constexpr std::size_t group_size = 32, block_size = 256;
    static constexpr int code_bits = 4;
    struct block {
        f16 scale, offset;
        detail::six_bit_pairs factors;
        detail::bit_fields<4, 32, 256> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr f16 offset(const block& b) { return b.offset; }
    static constexpr int sub_scale(const block& b, std::size_t g) { return b.factors.get(0, g); }
    static constexpr int sub_offset(const block& b, std::size_t g) { return b.factors.get(1, g); }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, 15, 63);
        block b{};
        b.scale = rounded.scale;
        b.offset = rounded.offset;
        for (std::size_t g = 0; g < block_size / group_size; ++g) {
            b.factors.set(0, g, rounded.sub_scales[g]);
            b.factors.set(1, g, rounded.sub_offsets[g]);
        }
        for (std::size_t i = 0; i < block_size; ++i) b.codes.set(i, rounded.codes[i]);
        return b;
    }
};
static_assert(sizeof(block_t<q4_k>) == 144, "q4_k blocks are read straight from GGUF files");

}  // namespace weft
