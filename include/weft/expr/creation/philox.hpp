// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011): 128 random bits as a function of a counter and a key.
#pragma once

#include <array>
#include <cstdint>

namespace weft::detail {

/// The halves of a 64-bit product. A Word is 32 bits, or a vector of such.
template <class Word>
struct wide_product {
    Word high, low;
};

struct multiply_words {
    constexpr wide_product<std::uint32_t> operator()(std::uint32_t a, std::uint32_t b) const {
        const std::uint64_t product = std::uint64_t{a} * b;
        return {static_cast<std::uint32_t>(product >> 32), static_cast<std::uint32_t>(product)};
    }
};

template <class Word, class Multiply = multiply_words>
[[gnu::always_inline]] constexpr std::array<Word, 4> philox(std::array<Word, 4> counter, std::uint64_t key,
                                                            Multiply multiply = {}) {
    auto key_low = static_cast<std::uint32_t>(key);
    auto key_high = static_cast<std::uint32_t>(key >> 32);
    for (int round = 0; round < 10; ++round) {
        const wide_product<Word> first = multiply(counter[0], 0xd2511f53U);
        const wide_product<Word> second = multiply(counter[2], 0xcd9e8d57U);
        counter[0] = second.high ^ counter[1] ^ Word(key_low);
        counter[1] = second.low;
        counter[2] = first.high ^ counter[3] ^ Word(key_high);
        counter[3] = first.low;
        key_low += 0x9e3779b9U;
        key_high += 0xbb67ae85U;
    }
    return counter;
}

}  // namespace weft::detail
