// GGUF's Q4_K.
#pragma once

#include <weft/dtype/k_quants/six_bit_factors.hpp>

namespace weft {

/// 256 weights as 4-bit codes, in groups of 32: weight = scale * sub_scale * code - offset * sub_offset.
struct q4_k {};

namespace detail {
struct q4_k_block {
    f16 scale, offset;
    six_bit_pairs factors;
    bit_fields<4, 32, 256> codes;
};
}  // namespace detail

template <>
struct dtype_traits<q4_k> : detail::six_bit_factor_traits<detail::q4_k_block> {
    static constexpr std::string_view name = "q4_k";
    static constexpr int code_bits = 4;
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, 15, 63);
        block b = with_factors(rounded);
        for (std::size_t i = 0; i < block_size; ++i) b.codes.set(i, rounded.codes[i]);
        return b;
    }
};
static_assert(sizeof(block_t<q4_k>) == 144, "q4_k blocks are read straight from GGUF files");

}  // namespace weft
