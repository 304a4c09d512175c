// Small fields interleaved through an array of bytes, as the K-quants store them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace weft::detail {

/// Fields of `Bits` bits. The first `Run` take the lowest bits of `Run` bytes, the next `Run` the bits above, and so on
/// until those bytes are full; then the next `Run` bytes begin.
template <std::size_t Bits, std::size_t Run, std::size_t Count>
struct bit_fields {
    std::array<std::uint8_t, Count * Bits / 8> bytes;

    [[nodiscard]] constexpr int operator[](std::size_t i) const { return bytes[byte(i)] >> shift(i) & mask; }

    /// The four fields from i, which is a multiple of four, one to a byte.
    [[nodiscard]] std::uint32_t four(std::size_t i) const {
        static_assert(Run % 4 == 0 || (Run == 1 && Bits <= 2), "four fields must be in four bytes, or in one");
        std::uint32_t word = 0;
        if constexpr (Run == 1) {
            word = std::uint32_t{bytes[byte(i)]} >> shift(i) & ((1U << 4 * Bits) - 1);
            word |= word << (16 - 2 * Bits);
            word |= word << (8 - Bits);
        } else {
            std::memcpy(&word, &bytes[byte(i)], sizeof word);
            word >>= shift(i);
        }
        return word & 0x01010101U * mask;
    }

    /// Keeps the low bits of `value`, in a field that is still zero.
    constexpr void set(std::size_t i, int value) {
        bytes[byte(i)] |= static_cast<std::uint8_t>((value & mask) << shift(i));
    }

private:
    static constexpr int mask = (1 << Bits) - 1;
    static constexpr std::size_t byte(std::size_t i) { return i / (Run * 8 / Bits) * Run + i % Run; }
    static constexpr std::size_t shift(std::size_t i) { return i / Run % (8 / Bits) * Bits; }
};

/// Eight 6-bit sub-scales and as many sub-offsets, in 12 bytes. The first four of each have a byte to themselves; the
/// last four keep their low bits in `low`, and their top two in the spare bits of the first four's bytes.
struct six_bit_pairs {
    std::array<std::array<std::uint8_t, 4>, 2> first;  // sub-scales, then sub-offsets
    bit_fields<4, 4, 8> low;

    [[nodiscard]] constexpr int get(std::size_t which, std::size_t group) const {
        return group < 4 ? first[which][group] & 63 : low[4 * which + group - 4] | first[which][group - 4] >> 6 << 4;
    }
    constexpr void set(std::size_t which, std::size_t group, int value) {
        first[which][group % 4] |= static_cast<std::uint8_t>(group < 4 ? value : value >> 4 << 6);
        if (group >= 4) low.set(4 * which + group - 4, value);
    }
};

}  // namespace weft::detail
