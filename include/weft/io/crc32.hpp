// The CRC-32 of zlib, PNG and ZIP.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace weft::detail {

inline std::uint32_t crc32_by_table(std::span<const std::byte> bytes, std::uint32_t crc) {
    // Table n has each byte's effect once n more have followed it, so that eight are taken at a time.
    static const auto tables = [] {
        std::array<std::array<std::uint32_t, 256>, 8> made{};
        for (std::uint32_t byte = 0; byte < 256; ++byte) {
            std::uint32_t rest = byte;
            for (auto& table : made) {
                for (int bit = 0; bit < 8; ++bit) rest = rest >> 1 ^ ((rest & 1) != 0 ? 0xedb88320 : 0);
                table[byte] = rest;
            }
        }
        return made;
    }();
    crc = ~crc;
    for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes.data(), sizeof word);
        word ^= crc;
        const auto part = [&](std::size_t i) { return tables[7 - i][word >> 8 * i & 0xff]; };
        crc = part(0) ^ part(1) ^ part(2) ^ part(3) ^ part(4) ^ part(5) ^ part(6) ^ part(7);
    }
    for (const std::byte byte : bytes) crc = crc >> 8 ^ tables[0][(crc ^ std::to_integer<std::uint32_t>(byte)) & 0xff];
    return ~crc;
}

/// Goes on from `crc`, the result for the bytes before these, as zlib's crc32 does.
///
/// The CRC's polynomial divides x^300 + x^155 + x^117 + x^89 + 1, and so also that to the power of 64, which is the
/// same with 64-bit words for bits. So a word may be dropped once it is xored into those 145, 183, 211 and 300 places
/// later. That folds a long input into its last 300 words, with no table and no special instruction.
inline std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc = 0) {
    constexpr std::size_t reach = 300;
    constexpr std::size_t block = 2048;  // words; the window stays in the L1 cache
    constexpr std::size_t word_bytes = sizeof(std::uint64_t);
    if (bytes.size() < (block + reach) * word_bytes) return crc32_by_table(bytes, crc);

    std::vector<std::uint64_t> buffer(reach + block);  // the last `reach` dropped words, and then a block
    std::uint64_t* const window = buffer.data();
    window[0] = ~crc;  // from here it reaches only the first word, where a CRC's register starts
    const auto folded = [window](const std::byte* input, std::size_t i) {
        std::uint64_t word = 0;
        std::memcpy(&word, input + i * word_bytes, word_bytes);
        return word ^ window[i] ^ window[i + 89] ^ window[i + 117] ^ window[i + 155];
    };
    for (; bytes.size() >= (block + reach) * word_bytes; bytes = bytes.subspan(block * word_bytes)) {
        for (std::size_t i = 0; i < block; ++i) window[reach + i] = folded(bytes.data(), i);
        std::copy_n(window + block, reach, window);
    }
    std::fill_n(window + reach, reach, 0);  // the words that stay are xored into no others
    std::array<std::uint64_t, reach> last{};
    for (std::size_t i = 0; i < reach; ++i) last[i] = folded(bytes.data(), i);
    return crc32_by_table(bytes.subspan(sizeof last), crc32_by_table(std::as_bytes(std::span(last)), UINT32_MAX));
}

}  // namespace weft::detail
