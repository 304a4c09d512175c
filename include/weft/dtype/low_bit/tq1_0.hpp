// GGUF's TQ1_0.
#pragma once

#include <weft/dtype/f16.hpp>

#include <array>
#include <cstdint>

namespace weft {

/// 256 ternary weights, five to a byte, with one scale: weight = scale * (code - 1). It is only read.
struct tq1_0 {};

template <>
struct dtype_traits<tq1_0> {
    static constexpr std::string_view name = "tq1_0";
    static constexpr std::size_t group_size = 256;
    static constexpr int code_bits = 2, zero_code = 1;
    static constexpr bool ternary = true;
    /// A byte is a fraction of 256, whose digits in base 3 are codes. The bytes come in runs of 32, 16 and 4, and each
    /// run gives all its first digits, then all its second ones, and so on. The last has only four.
    struct block {
        std::array<std::uint8_t, 52> codes;
        f16 scale;
    };
    static constexpr int code(const block& b, std::size_t i) {
        const std::size_t run = i < 160 ? 32 : i < 240 ? 16 : 4;
        const std::size_t first = i < 160 ? 0 : i < 240 ? 160 : 240;
        const int power = std::array{1, 3, 9, 27, 81}[(i - first) / run];
        return (b.codes[first / 5 + i % run] * power & 0xff) * 3 >> 8;
    }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<tq1_0>) == 54, "tq1_0 blocks are read straight from GGUF files");

}  // namespace weft
