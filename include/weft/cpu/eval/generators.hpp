// make_elements(rule, first, count, out) writes a run of a rule's elements, a vector at a time.
// An element has the same bits wherever its run starts and ends.
#pragma once

#include <weft/cpu/simd/math.hpp>
#include <weft/cpu/simd/wide_products.hpp>
#include <weft/expr/creation/random.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// make(group, to) writes the Size elements from group * Size on. A group that the run cuts goes through a buffer.
template <std::size_t Size, class T, class Make>
WEFT_INLINE void generate_groups(std::size_t first, std::size_t count, T* out, Make make) {
    std::array<T, Size> whole;
    std::size_t skipped = first % Size;
    for (std::size_t group = first / Size; count > 0; ++group) {
        const std::size_t taken = std::min(count, Size - skipped);
        make(group, taken == Size ? out : whole.data());
        if (taken < Size) std::memcpy(out, whole.data() + skipped, taken * sizeof(T));
        out += taken;
        count -= taken;
        skipped = 0;
    }
}

template <class T>
void make_elements(const constant_rule<T>& rule, std::size_t /*first*/, std::size_t count, T* out) {
    if (std::bit_cast<std::uint32_t>(rule.value) == 0) {
        std::memset(out, 0, count * sizeof(T));
        return;
    }
    const xsimd::batch<T, simd::floats::arch_type> value(rule.value);
    std::size_t i = 0;
    for (; i + simd::lanes <= count; i += simd::lanes) value.store_unaligned(out + i);
    std::fill(out + i, out + count, rule.value);
}

template <class T>
void make_elements(const diagonal_rule& rule, std::size_t first, std::size_t count, T* out) {
    std::memset(out, 0, count * sizeof(T));
    const std::size_t start = rule.first + round_up(std::max(first, rule.first) - rule.first, rule.step);
    for (std::size_t one = start; one < std::min(rule.end, first + count); one += rule.step) out[one - first] = 1;
}

template <class T>
void make_elements(const counting_rule& rule, std::size_t first, std::size_t count, T* out) {
    simd::unsigned_ints values = simd::unsigned_ints(static_cast<std::uint32_t>(rule(first))) +
                                 simd::lane_numbers() * simd::unsigned_ints(rule.step);
    const simd::unsigned_ints pace(static_cast<std::uint32_t>(rule.step * simd::lanes));
    std::size_t i = 0;
    for (; i + simd::lanes <= count; i += simd::lanes) {
        std::bit_cast<simd::ints>(values).store_unaligned(out + i);
        values += pace;
    }
    for (; i < count; ++i) out[i] = rule(first + i);
}

template <class T>
void make_elements(const ramp_rule& rule, std::size_t first, std::size_t count, T* out) {
    using doubles = xsimd::batch<std::conditional_t<sizeof(T) != 0, double, T>, simd::floats::arch_type>;
    static constexpr std::array<double, 16> numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const doubles start(rule.start);
    const doubles step(rule.step);
    generate_groups<numbers.size()>(first, count, out, [&](std::size_t group, T* to) WEFT_INLINE_LAMBDA {
        const doubles base(static_cast<double>(static_cast<std::int64_t>(group * numbers.size())));
        std::array<double, numbers.size()> values;
        WEFT_UNROLL
        for (std::size_t i = 0; i < numbers.size(); i += doubles::size)
            (start + simd::opaque((base + doubles::load_unaligned(&numbers[i])) * step)).store_unaligned(&values[i]);
        for (std::size_t i = 0; i < numbers.size(); ++i) to[i] = static_cast<T>(values[i]);
    });
    if (rule.stop_index - first < count) out[rule.stop_index - first] = static_cast<T>(rule.stop);
}

struct multiply_vectors {
    template <class Words>
    WEFT_INLINE wide_product<Words> operator()(Words a, std::uint32_t b) const {
        wide_product<Words> product;
        simd::multiply_wide(a, b, product.high, product.low);
        return product;
    }
};

/// The blocks from group * lanes on, one in each lane.
template <class Blocks>
WEFT_INLINE std::array<simd::unsigned_ints, 4> random_words(const Blocks& blocks, std::size_t group) {
    const std::uint64_t first = group * simd::lanes;
    return philox<simd::unsigned_ints>({simd::unsigned_ints(static_cast<std::uint32_t>(first)) + simd::lane_numbers(),
                                        simd::unsigned_ints(static_cast<std::uint32_t>(first >> 32)),
                                        simd::unsigned_ints(Blocks::family), simd::unsigned_ints(0U)},
                                       blocks.seed, multiply_vectors{});
}

/// Stores the first lane of each, then the second of each, and so on.
WEFT_INLINE void store_interleaved(float* to, simd::floats a, simd::floats b, simd::floats c, simd::floats d) {
    simd::store(to, simd::zip_low(simd::zip_low(a, c), simd::zip_low(b, d)));
    simd::store(to + simd::lanes, simd::zip_high(simd::zip_low(a, c), simd::zip_low(b, d)));
    simd::store(to + 2 * simd::lanes, simd::zip_low(simd::zip_high(a, c), simd::zip_high(b, d)));
    simd::store(to + 3 * simd::lanes, simd::zip_high(simd::zip_high(a, c), simd::zip_high(b, d)));
}

WEFT_INLINE simd::floats signed_value(simd::unsigned_ints bits) {
    return xsimd::to_float(std::bit_cast<simd::ints>(bits));
}

template <class T>
void make_elements(const uniform_rule& rule, std::size_t first, std::size_t count, T* out) {
    const auto fraction = [shift = rule.shift(), unit = simd::floats(rule.unit())](simd::unsigned_ints word)
                              WEFT_INLINE_LAMBDA { return signed_value(word >> shift) * unit; };
    generate_groups<4 * simd::lanes>(first, count, out, [&](std::size_t group, T* to) WEFT_INLINE_LAMBDA {
        const auto words = random_words(rule.blocks, group);
        store_interleaved(to, fraction(words[0]), fraction(words[1]), fraction(words[2]), fraction(words[3]));
    });
}

/// The two elements that normal_rule makes of two words.
template <class = void>
WEFT_INLINE std::array<simd::floats, 2> normal_pair(simd::unsigned_ints a, simd::unsigned_ints b) {
    using simd::floats;
    const floats fraction = simd::product(signed_value(a >> 1) + floats(0.5F), floats(0x1p-31F));
    const floats radius = simd::square_root(xsimd::abs(simd::product(simd::log(fraction), floats(2))));
    // The angle is some quarter turns, and t, within an eighth of a turn. Taylor's series are good to 3e-8 there.
    const simd::unsigned_ints quarters = b + simd::unsigned_ints(1U << 29);  // in the top two bits
    const floats t = simd::product(signed_value(b << 2), floats(1.57079633F * 0x1p-32F));
    const floats square = simd::product(t, t);
    const floats cosine = simd::polynomial(square, 1.0F / 40320, {-1.0F / 720, 1.0F / 24, -0.5F, 1.0F});
    const floats sine =
        simd::product(simd::polynomial(square, 1.0F / 362880, {-1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F}), t);
    const auto odd = signed_value(quarters << 1) < floats(0);
    const floats turned = radius ^ std::bit_cast<floats>(quarters & simd::unsigned_ints(1U << 31));
    return {turned * xsimd::select(odd, -sine, cosine), turned * xsimd::select(odd, cosine, sine)};
}

template <class T>
void make_elements(const normal_rule& rule, std::size_t first, std::size_t count, T* out) {
    generate_groups<4 * simd::lanes>(first, count, out, [&](std::size_t group, T* to) WEFT_INLINE_LAMBDA {
        const auto words = random_words(rule.blocks, group);
        const auto front = normal_pair<T>(words[0], words[1]);
        const auto back = normal_pair<T>(words[2], words[3]);
        store_interleaved(to, front[0], front[1], back[0], back[1]);
    });
}

template <class T>
void make_elements(const integer_rule& rule, std::size_t first, std::size_t count, T* out) {
    generate_groups<2 * simd::lanes>(first, count, out, [rule](std::size_t group, T* to) WEFT_INLINE_LAMBDA {
        const auto words = random_words(rule.blocks, group);
        const auto even = std::bit_cast<simd::floats>(rule.pick(words[0], words[1], multiply_vectors{}));
        const auto odd = std::bit_cast<simd::floats>(rule.pick(words[2], words[3], multiply_vectors{}));
        simd::bits_of(simd::zip_low(even, odd)).store_unaligned(to);
        simd::bits_of(simd::zip_high(even, odd)).store_unaligned(to + simd::lanes);
    });
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
