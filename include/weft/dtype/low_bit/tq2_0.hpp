// GGUF's TQ2_0.
#pragma once

#include <weft/dtype/f16.hpp>
#include <weft/dtype/parts/bit_field.hpp>

namespace weft {

/// 256 ternary weights, four to a byte, with one scale: weight = scale * (code - 1). It is only read.
struct tq2_0 {};

template <>
struct dtype_traits<tq2_0> {
    static constexpr std::string_view name = "tq2_0";
    static constexpr std::size_t group_size = 256;
    static constexpr int code_bits = 2, zero_code = 1;
    struct block {
        detail::bit_fields<2, 32, 256> codes;
        f16 scale;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static std::uint32_t four_codes(const block& b, std::size_t i) { return b.codes.four(i); }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<tq2_0>) == 66, "tq2_0 blocks are read straight from GGUF files");

}  // namespace weft
