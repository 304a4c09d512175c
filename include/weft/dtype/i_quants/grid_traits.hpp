// What the formats share whose weights come, four or eight at a time, from a fixed grid.
#pragma once

#include <weft/dtype/f16.hpp>
#include <weft/dtype/parts/bit_field.hpp>

#include <array>
#include <bit>
#include <cstdint>

namespace weft::detail {

/// How many of a format's signs are free, and so how many bits weights need for them.
enum class grid_signs {
    each,       ///< every weight has its own
    even,       ///< of each eight weights, an even number have theirs set
    per_entry,  ///< eight weights share one
    per_group,  ///< a group of 32 shares one, and its sub_code has only 3 bits
};

/// The base of such a dtype's traits. A weight's code is a digit of its entry, plus 8 if its sign is set. Besides
/// `name`, `block`, `group_size`, `values` and an f16 `scale`, the traits give:
///
///   grid                    256 to 2048 entries of 16 bits
///   entry_size              8 digits of 2 bits, lowest first; or 4 digits of 3 bits, at bits 0, 8, 4 and 12
///   entry(block, k)         the index of the block's kth entry
///   sign_kind               a grid_signs
///   signs(block, k)         a bit for each of the weights from 8 k to 8 k + 7
///   sub_code(block, g), sub_unit     group g's sub-scale is (2 * sub_code + 1) * sub_unit, and sub_code is 0 to 15
template <class T>
struct grid_traits {
    static constexpr std::size_t block_size = 256;
    static constexpr int code_bits = 4;

    template <class Block>
    static constexpr int code(const Block& b, std::size_t i) {
        using traits = dtype_traits<T>;
        const int entry = traits::grid[static_cast<std::size_t>(traits::entry(b, i / traits::entry_size))];
        const int digit = traits::entry_size == 8 ? entry >> i % 8 * 2 & 3 : entry >> (i % 2 * 8 + i / 2 % 2 * 4) & 7;
        return digit | (traits::signs(b, i / 8) >> i % 8 & 1) << 3;
    }
    template <class Block>
    static constexpr float sub_scale(const Block& b, std::size_t g) {
        return static_cast<float>(2 * dtype_traits<T>::sub_code(b, g) + 1) * dtype_traits<T>::sub_unit;
    }
};

template <class T>
concept grid_dtype = packed_dtype<T> && std::derived_from<dtype_traits<T>, grid_traits<T>>;

/// The values of codes whose sign negates the magnitude that their digit picks.
constexpr std::array<std::int8_t, 16> signed_magnitudes(const std::array<std::int8_t, 8>& magnitudes) {
    std::array<std::int8_t, 16> values{};
    for (std::size_t digit = 0; digit < 8; ++digit) {
        values[digit] = magnitudes[digit];
        values[8 + digit] = static_cast<std::int8_t>(-magnitudes[digit]);
    }
    return values;
}

/// Seven signs, and the eighth that makes their count even.
constexpr int with_even_sign(unsigned seven) { return static_cast<int>(seven) | (std::popcount(seven) & 1) << 7; }

/// For 32 weights: four times seven signs, and then a sub_code. Blocks align it to two bytes only.
struct signs_and_sub_code {
    std::uint16_t low, high;

    [[nodiscard]] constexpr int signs(std::size_t k) const {
        return with_even_sign((low | unsigned{high} << 16) >> 7 * k & 127);
    }
    [[nodiscard]] constexpr int sub_code() const { return high >> 12; }
};

}  // namespace weft::detail
