// GGUF's IQ2_XXS, IQ2_XS and IQ2_S, which are only read.
#pragma once

#include <weft/dtype/i_quants/grid_traits.hpp>
#include <weft/dtype/i_quants/iq2_grids.hpp>

namespace weft {

/// 256 weights in 2.06 bits each: eight magnitudes are one of 256 entries, and 32 weights have a sub-scale.
struct iq2_xxs {};
/// The same in 2.31 bits, with 512 entries and a sub-scale for 16 weights.
struct iq2_xs {};
/// The same in 2.56 bits, with 1024 entries, a sub-scale for 16 weights, and any signs.
struct iq2_s {};

namespace detail {

template <class T>
struct iq2_traits : grid_traits<T> {
    static constexpr std::size_t entry_size = 8;
    static constexpr auto values = signed_magnitudes({8, 25, 43});
    static constexpr float sub_unit = 0.125F;
};

}  // namespace detail

template <>
struct dtype_traits<iq2_xxs> : detail::iq2_traits<iq2_xxs> {
    static constexpr std::string_view name = "iq2_xxs";
    static constexpr std::size_t group_size = 32;
    static constexpr const auto& grid = detail::iq2_xxs_grid;
    static constexpr auto sign_kind = detail::grid_signs::even;
    struct group {
        std::array<std::uint8_t, 4> entries;
        detail::signs_and_sub_code rest;
    };
    struct block {
        f16 scale;
        std::array<group, 8> groups;
    };
    static constexpr int entry(const block& b, std::size_t k) { return b.groups[k / 4].entries[k % 4]; }
    static constexpr int signs(const block& b, std::size_t k) { return b.groups[k / 4].rest.signs(k % 4); }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.groups[g].rest.sub_code(); }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<iq2_xxs>) == 66, "iq2_xxs blocks are read straight from GGUF files");

template <>
struct dtype_traits<iq2_xs> : detail::iq2_traits<iq2_xs> {
    static constexpr std::string_view name = "iq2_xs";
    static constexpr std::size_t group_size = 16;
    static constexpr const auto& grid = detail::iq2_xs_grid;
    static constexpr auto sign_kind = detail::grid_signs::even;
    struct block {
        f16 scale;
        std::array<std::uint16_t, 32> entries;  // an index of 9 bits, under 7 signs
        detail::bit_fields<4, 1, 16> sub_codes;
    };
    static constexpr int entry(const block& b, std::size_t k) { return b.entries[k] & 511; }
    static constexpr int signs(const block& b, std::size_t k) { return detail::with_even_sign(b.entries[k] / 512U); }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.sub_codes[g]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<iq2_xs>) == 74, "iq2_xs blocks are read straight from GGUF files");

template <>
struct dtype_traits<iq2_s> : detail::iq2_traits<iq2_s> {
    static constexpr std::string_view name = "iq2_s";
    static constexpr std::size_t group_size = 16;
    static constexpr const auto& grid = detail::iq2_s_grid;
    static constexpr auto sign_kind = detail::grid_signs::each;
    struct block {
        f16 scale;
        std::array<std::uint8_t, 32> low, signs;
        detail::bit_fields<2, 1, 32> high;
        detail::bit_fields<4, 1, 16> sub_codes;
    };
    static constexpr int entry(const block& b, std::size_t k) { return b.low[k] | b.high[k] << 8; }
    static constexpr int signs(const block& b, std::size_t k) { return b.signs[k]; }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.sub_codes[g]; }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<iq2_s>) == 82, "iq2_s blocks are read straight from GGUF files");

}  // namespace weft
