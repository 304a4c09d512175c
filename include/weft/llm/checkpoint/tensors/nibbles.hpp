// Moves 4-bit codes from the order of folders, where neighbours share a byte, to that of blocks.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>

#include <cstddef>
#include <cstdint>

namespace weft::detail {

/// A word's eight 4-bit codes, one to a byte.
constexpr std::uint64_t spread_nibbles(std::uint64_t word) {
    word = (word | word << 16) & 0x0000ffff0000ffff;
    word = (word | word << 8) & 0x00ff00ff00ff00ff;
    return (word | word << 4) & 0x0f0f0f0f0f0f0f0f;
}

/// Byte j of `to` gets code j in its low half, and code j + Count / 2 in its high half.
template <std::size_t Count>
void pair_halves(const std::byte* from, std::byte* to) {
    for (std::size_t j = 0; j < Count / 2; j += 8) {
        const std::uint64_t low = spread_nibbles(read_bytes<std::uint32_t>(from + j / 2));
        const std::uint64_t high = spread_nibbles(read_bytes<std::uint32_t>(from + j / 2 + Count / 4));
        write_bytes(to + j, low | high << 4);
    }
}

}  // namespace weft::detail
