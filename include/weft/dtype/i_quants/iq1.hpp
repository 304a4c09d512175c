// GGUF's IQ1_S and IQ1_M, which are only read.
#pragma once

#include <weft/dtype/i_quants/grid_traits.hpp>
#include <weft/dtype/i_quants/iq1_grid.hpp>

namespace weft {

/// 256 weights in 1.56 bits each: eight levels of -1, 0 or 1 are one of 2048 entries. 32 weights have a sub-scale, and
/// a shift of 1/8 up or down.
struct iq1_s {};
/// The same in 1.75 bits, with a sub-scale for 16 weights and a shift for 8.
struct iq1_m {};

namespace detail {

template <class T>
struct iq1_traits : grid_traits<T> {
    static constexpr std::size_t entry_size = 8;
    static constexpr const auto& grid = iq1_grid;
    // In eighths. The sign is that of the shift.
    static constexpr std::array<std::int8_t, 16> values{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};
    static constexpr float sub_unit = 0.125F;
};

}  // namespace detail

template <>
struct dtype_traits<iq1_s> : detail::iq1_traits<iq1_s> {
    static constexpr std::string_view name = "iq1_s";
    static constexpr std::size_t group_size = 32;
    static constexpr auto sign_kind = detail::grid_signs::per_group;
    struct block {
        f16 scale;
        std::array<std::uint8_t, 32> low;
        std::array<std::uint16_t, 8> groups;  // the top 3 bits of four indices, a sub_code of 3 bits, and a sign
    };
    static constexpr int entry(const block& b, std::size_t k) {
        return b.low[k] | (b.groups[k / 4] >> k % 4 * 3 & 7) << 8;
    }
    static constexpr int signs(const block& b, std::size_t k) { return (b.groups[k / 4] >> 15) * 0xff; }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.groups[g] >> 12 & 7; }
    static constexpr f16 scale(const block& b) { return b.scale; }
};
static_assert(sizeof(block_t<iq1_s>) == 50, "iq1_s blocks are read straight from GGUF files");

template <>
struct dtype_traits<iq1_m> : detail::iq1_traits<iq1_m> {
    static constexpr std::string_view name = "iq1_m";
    static constexpr std::size_t group_size = 16;
    static constexpr auto sign_kind = detail::grid_signs::per_entry;
    struct block {
        std::array<std::uint8_t, 32> low;
        detail::bit_fields<4, 1, 32> high;     // an index's top 3 bits, and a sign
        std::array<std::uint16_t, 4> factors;  // four sub_codes of 3 bits, and a quarter of the scale's bits
    };
    static constexpr int entry(const block& b, std::size_t k) { return b.low[k] | (b.high[k] & 7) << 8; }
    static constexpr int signs(const block& b, std::size_t k) { return (b.high[k] >> 3) * 0xff; }
    static constexpr int sub_code(const block& b, std::size_t g) { return b.factors[g / 4] >> g % 4 * 3 & 7; }
    static constexpr f16 scale(const block& b) {
        int bits = 0;
        for (std::size_t i = 0; i < 4; ++i) bits |= b.factors[i] >> 12 << 4 * i;
        return f16::from_bits(static_cast<std::uint16_t>(bits));
    }
};
static_assert(sizeof(block_t<iq1_m>) == 56, "iq1_m blocks are read straight from GGUF files");

}  // namespace weft
