// The CRC-32 of zlib, PNG and ZIP.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace weft::detail {

/// Goes on from `crc`, the result for the bytes before these, as zlib's crc32 does.
inline std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc = 0) {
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

}  // namespace weft::detail
