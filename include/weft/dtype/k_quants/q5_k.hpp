// GGUF's Q5_K.
#pragma once

#include <weft/dtype/k_quants/six_bit_factors.hpp>

namespace weft {

/// 256 weights as 5-bit codes, in groups of 32: weight = scale * sub_scale * code - offset * sub_offset.
struct q5_k {};

namespace detail {
struct q5_k_block {
    f16 scale, offset;
    six_bit_pairs factors;
    bit_fields<1, 32, 256> high;
    bit_fields<4, 32, 256> low;
};
}  // namespace detail

template <>
struct dtype_traits<q5_k> : detail::six_bit_factor_traits<detail::q5_k_block> {
    static constexpr std::string_view name = "q5_k";
    static constexpr int code_bits = 5;
    static constexpr int code(const block& b, std::size_t i) { return b.low[i] | b.high[i] << 4; }

    static block encode(std::span<const float, block_size> weights) {
        const detail::rounded_block rounded(weights, group_size, 31, 63);
        block b = with_factors(rounded);
        for (std::size_t i = 0; i < block_size; ++i) {
            b.low.set(i, rounded.codes[i]);
            b.high.set(i, rounded.codes[i] >> 4);
        }
        return b;
    }
};
static_assert(sizeof(block_t<q5_k>) == 176, "q5_k blocks are read straight from GGUF files");

}  // namespace weft
