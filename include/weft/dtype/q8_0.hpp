// GGUF's Q8_0.
#pragma once

#include <weft/dtype/parts/rounding.hpp>

namespace weft {

/// 32 weights as signed bytes with one scale: weight = scale * byte.
struct q8_0 {};

template <>
struct dtype_traits<q8_0> {
    static constexpr std::string_view name = "q8_0";
    static constexpr std::size_t group_size = 32;
    static constexpr int code_bits = 8, zero_code = 128;
    struct block {
        f16 scale;
        std::array<std::int8_t, 32> bytes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.bytes[i] + zero_code; }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static block encode(std::span<const float, group_size> values) {
        const float step = std::abs(detail::signed_peak(values)) / 127;
        const float reciprocal = detail::reciprocal_or_zero(step);
        block b{step, {}};
        for (std::size_t i = 0; i < group_size; ++i)
            b.bytes[i] = static_cast<std::int8_t>(std::round(values[i] * reciprocal));
        return b;
    }
};
static_assert(sizeof(block_t<q8_0>) == 34, "q8_0 blocks are read straight from GGUF files");

}  // namespace weft
