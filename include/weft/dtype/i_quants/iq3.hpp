// GGUF's IQ3_XXS and IQ3_S, which are only read.
#pragma once

#include <weft/dtype/i_quants/grid_traits.hpp>
#include <weft/dtype/i_quants/iq3_grids.hpp>

namespace weft {

/// 256 weights in 3.06 bits each: four magnitudes are one of 256 entries, and 32 weights have a sub-scale.
struct iq3_xxs {};
/// The same in 3.44 bits, with 512 entries and any signs.
struct iq3_s {};

template <>
struct dtype_traits<iq3_xxs> : detail::grid_traits<iq3_xxs> {
    static constexpr std::string_view name = "iq3_xxs";
    static constexpr std::size_t group_size = 32, entry_size = 4;
    static constexpr const auto& grid = detail::iq3_xxs_grid;
    static constexpr auto values = detail::signed_magnitudes({4, 12, 20, 28, 36, 44, 52, 62});
    static constexpr auto sign_kind = detail::grid_signs::even;
    static constexpr float sub_unit = 0.25F;
    struct block {
        f16 scale;
        std::array<std::uint8_t, 64> entries;
        std::array<detail::signs_and_sub_code, 8> groups;
    };
    static constexpr int entry(const block& b, std::size_t k) { return b.entries[k]; }
    static constexpr int signs(const block& b, std::size_t k) { return b.groups[k / 4].signs(k % 4); }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.groups[g].sub_code(); }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<iq3_xxs>) == 98, "iq3_xxs blocks are read straight from GGUF files");

template <>
struct dtype_traits<iq3_s> : detail::grid_traits<iq3_s> {
    static constexpr std::string_view name = "iq3_s";
    static constexpr std::size_t group_size = 32, entry_size = 4;
    static constexpr const auto& grid = detail::iq3_s_grid;
    static constexpr auto values = detail::signed_magnitudes({1, 3, 5, 7, 9, 11, 13, 15});
    static constexpr auto sign_kind = detail::grid_signs::each;
    static constexpr float sub_unit = 1;
    struct block {
        f16 scale;
        std::array<std::uint8_t, 64> low;
        detail::bit_fields<1, 1, 64> high;
        std::array<std::uint8_t, 32> signs;
        detail::bit_fields<4, 1, 8> sub_codes;
    };
    static constexpr int entry(const block& b, std::size_t k) { return b.low[k] | b.high[k] << 8; }
    static constexpr int signs(const block& b, std::size_t k) { return b.signs[k]; }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.sub_codes[g]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<iq3_s>) == 110, "iq3_s blocks are read straight from GGUF files");

}  // namespace weft
