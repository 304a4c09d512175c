// Seeded random tensors. They are lazy, and an element depends only on the seed and on its index in row-major order.
#pragma once

#include <weft/dtype/bf16.hpp>
#include <weft/dtype/f16.hpp>
#include <weft/expr/creation/philox.hpp>
#include <weft/expr/creation/spaced.hpp>

namespace weft {

/// Chooses a random tensor: `rand({.seed = 7}, 2, 3)`. Different seeds give independent values.
struct random_seed {
    std::uint64_t seed;
};

namespace detail {

/// A rule's random bits come in blocks of four words. The counter is {the block's number in two words, Family, 0}, so
/// that the families are independent of each other under one seed.
template <std::uint32_t Family, std::size_t BlockElements>
struct random_blocks {
    static constexpr std::uint32_t family = Family;
    static constexpr std::size_t block_elements = BlockElements;

    std::uint64_t seed;

    /// The block that an element is made from.
    [[nodiscard]] constexpr std::array<std::uint32_t, 4> block_of(std::size_t index) const {
        const std::uint64_t block = index / BlockElements;
        return philox<std::uint32_t>(
            {static_cast<std::uint32_t>(block), static_cast<std::uint32_t>(block >> 32), Family, 0}, seed);
    }
    bool operator==(const random_blocks&) const = default;
};

/// An element is the top bits of one word, as a fraction.
struct uniform_rule {
    using value_type = f32;
    random_blocks<0, 4> blocks;
    std::size_t bits;  // as many as the dtype holds exactly, so that nothing rounds up to 1

    [[nodiscard]] constexpr int shift() const { return 32 - static_cast<int>(bits); }
    [[nodiscard]] constexpr float unit() const { return 1.0F / static_cast<float>(1U << bits); }
    constexpr float operator()(std::size_t index) const {
        const auto words = blocks.block_of(index);  // chosen without an index, which would take them out of registers
        const std::uint32_t even = index % 4 < 2 ? words[0] : words[2];
        const std::uint32_t odd = index % 4 < 2 ? words[1] : words[3];
        return static_cast<float>((index % 2 == 0 ? even : odd) >> shift()) * unit();
    }
    bool operator==(const uniform_rule&) const = default;
};

/// Box and Muller's: words a and b give the elements r cos t and r sin t, with t = 2 pi b / 2^32 and
/// r = sqrt(-2 ln((a / 2 + 0.5) / 2^31)), where a / 2 rounds down and is then converted to f32.
struct normal_rule {
    using value_type = f32;
    random_blocks<1, 4> blocks;

    bool operator==(const normal_rule&) const = default;
};

/// Two words are a 64-bit fraction of the range, so no two values' chances differ by more than one part in 2^32.
struct integer_rule {
    using value_type = i32;
    random_blocks<2, 2> blocks;
    std::uint32_t low, range;  // a range of 0 stands for 2^32

    template <class Word, class Multiply = multiply_words>
    [[nodiscard, gnu::always_inline]] constexpr Word pick(Word coarse, Word fine, Multiply multiply = {}) const {
        if (range == 0) return Word(low) + coarse;
        const wide_product<Word> whole = multiply(coarse, range);
        const Word rest = multiply(fine, range).high;
        const Word carry = ((whole.low & rest) | ((whole.low | rest) & ~(whole.low + rest))) >> 31;
        return Word(low) + whole.high + carry;
    }
    constexpr i32 operator()(std::size_t index) const {
        const auto words = blocks.block_of(index);
        return static_cast<i32>(index % 2 == 0 ? pick(words[0], words[1]) : pick(words[2], words[3]));
    }
    bool operator==(const integer_rule&) const = default;
};

inline integer_rule integers_between(std::uint64_t seed, std::int64_t low, std::int64_t high, std::int64_t least,
                                     std::int64_t most) {
    if (low >= high) fail<value_error>("randint: low is ", low, " and high is ", high, ", but low must be below high");
    if (low < least || high - 1 > most)
        fail<value_error>("randint: the values are ", low, " to ", high - 1, ", but the dtype has only ", least, " to ",
                          most);
    return {{seed}, static_cast<std::uint32_t>(low), static_cast<std::uint32_t>(high - low)};
}

}  // namespace detail

// Each of these takes a dtype and extents as `zeros` does.

/// Uniform values from 0 up to but not including 1, with the same bits on every CPU and GPU.
template <class T = f32, std::size_t... Extents, class... Sizes>
requires detail::size_list<Sizes...>
auto rand(random_seed from, Sizes... sizes) {
    static_assert(std::same_as<T, f32> || std::same_as<T, f16> || std::same_as<T, bf16>,
                  "weft::rand: the dtype must be f32, f16 or bf16; for integers, use randint");
    constexpr std::size_t bits = std::same_as<T, f16> ? 11 : std::same_as<T, bf16> ? 8 : 24;
    return detail::generated<T>(detail::sized_by<Extents...>(sizes...), detail::uniform_rule{{from.seed}, bits});
}

/// Normal values with mean 0 and variance 1. Their last bits may differ between instruction sets and back ends.
template <class T = f32, std::size_t... Extents, class... Sizes>
requires detail::size_list<Sizes...>
auto randn(random_seed from, Sizes... sizes) {
    static_assert(!std::is_integral_v<T>, "weft::randn: the dtype must be a float; for integers, use randint");
    return detail::generated<T>(detail::sized_by<Extents...>(sizes...), detail::normal_rule{{from.seed}});
}

/// Uniform integers from `low` up to but not including `high`, the same on every CPU and GPU. Throws value_error if
/// there are none, or the dtype lacks some.
template <class T = i32, std::size_t... Extents, std::integral Low, std::integral High, class... Sizes>
requires detail::size_list<Sizes...>
auto randint(random_seed from, Low low, High high, Sizes... sizes) {
    static_assert(std::is_integral_v<T>, "weft::randint: the dtype must be i32, i8 or bool; cast() the result");
    using limits = std::numeric_limits<std::conditional_t<std::is_integral_v<T>, T, i32>>;
    return detail::generated<T>(
        detail::sized_by<Extents...>(sizes...),
        detail::integers_between(from.seed, detail::to_int64("randint", low), detail::to_int64("randint", high),
                                 limits::min(), limits::max()));
}

}  // namespace weft
