// GGUF's IQ4_NL.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/parts/scale_search.hpp>

namespace weft {

/// 32 weights as 4-bit codes into a table that is denser near zero: weight = scale * values[code].
struct iq4_nl {};

template <>
struct dtype_traits<iq4_nl> {
    static constexpr std::string_view name = "iq4_nl";
    static constexpr std::size_t group_size = 32;
    static constexpr int code_bits = 4;
    static constexpr std::array<std::int8_t, 16> values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                        1,    13,   25,  38,  53,  69,  89,  113};
    struct block {
        f16 scale;
        detail::bit_fields<4, 16, 32> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr f16 scale(const block& b) { return b.scale; }

    static block encode(std::span<const float, group_size> weights) {
        const detail::table_levels levels{values};
        block b{detail::search_scale(weights, levels), {}};
        for (std::size_t i = 0; i < group_size; ++i)
            b.codes.set(i, levels.nearest(weights[i] * detail::reciprocal_or_zero(b.scale)));
        return b;
    }
};
static_assert(sizeof(block_t<iq4_nl>) == 18, "iq4_nl blocks are read straight from GGUF files");

}  // namespace weft
