// What GGUF's Q4_K and Q5_K share: all but the codes.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/parts/scale_search.hpp>

namespace weft::detail {

/// 256 weights in groups of 32, with 6-bit factors: weight = scale * sub_scale * code - offset * sub_offset.
/// A block starts with `f16 scale, offset` and `six_bit_pairs factors`.
template <class Block>
struct six_bit_factor_traits {
    using block = Block;
    static constexpr std::size_t group_size = 32, block_size = 256;
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr f16 offset(const block& b) { return b.offset; }
    static constexpr int sub_scale(const block& b, std::size_t g) { return b.factors.get(0, g); }
    static constexpr int sub_offset(const block& b, std::size_t g) { return b.factors.get(1, g); }

protected:
    /// A block with no codes yet.
    static block with_factors(const rounded_block& rounded) {
        block b{};
        b.scale = rounded.scale;
        b.offset = rounded.offset;
        for (std::size_t g = 0; g < block_size / group_size; ++g) {
            b.factors.set(0, g, rounded.sub_scales[g]);
            b.factors.set(1, g, rounded.sub_offsets[g]);
        }
        return b;
    }
};

}  // namespace weft::detail
