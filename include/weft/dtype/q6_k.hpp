// GGUF's Q6_K.
#pragma once

#include <weft/dtype/scale_search.hpp>

namespace weft {

/// 256 weights as 6-bit codes, in groups of 16: weight = scale * sub_scale * (code - 32).
struct q6_k {};

template <>
struct dtype_traits<q6_k> {
    static constexpr std::string_view name = "q6_k";
    static constexpr std::size_t group_size = 16, block_size = 256;
    static constexpr int code_bits = 6, zero_code = 32;
    // Each half of the block is four runs of 32 weights, a to d. For position j in a run:
    //   low[j] = c:a   low[32 + j] = d:b   (4 bits each)      high[j] = d:c:b:a   (2 bits each)
    struct block {
        std::array<std::uint8_t, 128> low;
        std::array<std::uint8_t, 64> high;
        std::array<std::int8_t, 16> sub_scales;
        f16 scale;
    };
    static constexpr int code(const block& b, std::size_t i) {
        const std::size_t run = i / 32 % 4;
        return (b.low[i / 128 * 64 + i % 64] >> (run / 2 * 4) & 0xf) | (b.high[i / 128 * 32 + i % 32] >> (run * 2) & 3)
                                                                           << 4;
    }
    static constexpr f16 scale(const block& b) { return b.scale; }
    static constexpr int sub_scale(const block& b, std::size_t group) { return b.sub_scales[group]; }

    static block encode(std::span<const float, block_size> values) {
        std::array<float, 16> scales{};
        for (std::size_t g = 0; g < scales.size(); ++g)
            scales[g] = detail::search_centred_scale(values.subspan(g * group_size, group_size), zero_code);
        block b{};
        b.scale = detail::signed_peak(scales) / -128;
        for (std::size_t g = 0; g < scales.size(); ++g) {
            const int factor = detail::nearest_level(scales[g] * detail::reciprocal_or_zero(b.scale), -128, 127);
            b.sub_scales[g] = static_cast<std::int8_t>(factor);
            const float reciprocal = detail::reciprocal_or_zero(b.scale * static_cast<float>(factor));
            for (std::size_t i = g * group_size; i < (g + 1) * group_size; ++i) {
                const int level = detail::nearest_level(values[i] * reciprocal, -zero_code, zero_code - 1) + zero_code;
                const std::size_t run = i / 32 % 4;
                b.low[i / 128 * 64 + i % 64] |= static_cast<std::uint8_t>((level & 0xf) << (run / 2 * 4));
                b.high[i / 128 * 32 + i % 32] |= static_cast<std::uint8_t>((level >> 4) << (run * 2));
            }
        }
        return b;
    }
};
static_assert(sizeof(block_t<q6_k>) == 210, "q6_k blocks are read straight from GGUF files");

}  // namespace weft
