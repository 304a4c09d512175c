// How both back ends keep codes of 0 to 2: five to a byte.
//
// A byte is a fraction of 256, and its digits in base 3 are the codes. Multiplying it by 3^d, modulo 256, brings digit
// d to the front, where  byte * 3 / 256  reads it. A word holds five steps of four codes, a code of each in each byte.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::detail {

/// Where a step is: its word, and 3^d in both halves of 32 bits.
struct ternary_place {
    std::uint32_t word, power;
};

constexpr ternary_place ternary_place_of(unsigned step) {
    return {step / 5, static_cast<std::uint32_t>(0x511b090301ULL >> step % 5 * 8 & 0xff) * 0x00010001};
}

/// The word for `count` steps, of at most five, which have a code in each byte.
constexpr std::uint32_t ternary_word(const std::uint32_t* steps, std::size_t count) {
    std::uint32_t numbers = 0;
    for (std::size_t d = 0; d < 5; ++d) numbers = 3 * numbers + (d < count ? steps[d] : 0);
    // Each number up to 242 becomes the least byte that is not below number * 256 / 243. That is 13 / 243 more.
    const auto fractions = [](std::uint64_t pair) {
        return (pair * 877 + 0x00003ff000003ff0) >> 14 & 0x000000ff000000ff;
    };
    const std::uint64_t spread = numbers | std::uint64_t{numbers >> 16} << 32;
    const std::uint64_t more = fractions(spread & 0xff000000ff) | fractions(spread >> 8 & 0xff000000ff) << 8;
    return numbers + static_cast<std::uint32_t>(more | more >> 16);
}

/// One step's codes.
constexpr std::uint32_t ternary_step(std::uint32_t word, std::uint32_t power) {
    constexpr std::uint32_t even = 0x00ff00ff;
    const std::uint32_t low = ((word & even) * (power & 0xff) & even) * 3;
    const std::uint32_t high = ((word >> 8 & even) * (power & 0xff) & even) * 3;
    return (low >> 8 & even) | (high & ~even);
}

}  // namespace weft::detail
