// GGUF's Q1_0.
#pragma once

#include <weft/dtype/f16.hpp>
#include <weft/dtype/parts/bit_field.hpp>

namespace weft {

/// 128 weights as signs with one scale: weight = scale or -scale. It is only read.
struct q1_0 {};

template <>
struct dtype_traits<q1_0> {
    static constexpr std::string_view name = "q1_0";
    static constexpr std::size_t group_size = 128;
    static constexpr int code_bits = 1;
    static constexpr std::array<std::int8_t, 2> values{-1, 1};
    struct block {
        f16 scale;
        detail::bit_fields<1, 1, 128> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static std::uint32_t four_codes(const block& b, std::size_t i) { return b.codes.four(i); }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<q1_0>) == 18, "q1_0 blocks are read straight from GGUF files");

}  // namespace weft
