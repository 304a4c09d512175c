// GGUF's Q2_0.
#pragma once

#include <weft/dtype/f16.hpp>
#include <weft/dtype/parts/bit_field.hpp>

namespace weft {

/// 64 weights as 2-bit codes with one scale: weight = scale * (code - 1). It is only read.
struct q2_0 {};

template <>
struct dtype_traits<q2_0> {
    static constexpr std::string_view name = "q2_0";
    static constexpr std::size_t group_size = 64;
    static constexpr int code_bits = 2, zero_code = 1;
    struct block {
        f16 scale;
        detail::bit_fields<2, 1, 64> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static std::uint32_t four_codes(const block& b, std::size_t i) { return b.codes.four(i); }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<q2_0>) == 18, "q2_0 blocks are read straight from GGUF files");

}  // namespace weft
