// The sine and cosine of a vector of angles of any size.
#pragma once

#include <weft/cpu/simd/math.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

/// An angle as quarters * pi / 2 + rest. Only the two low bits of `quarters` count, and |rest| is below 0.8.
struct reduced_angle {
    ints quarters;
    floats rest;
};

/// Below this, a few floats hold enough of pi / 2 to reduce an angle.
inline constexpr float huge_angle = has_fma ? 0x1p18F : 6400;

/// Payne and Hanek's method for each finite lane of `size` from huge_angle up. The other lanes of `angle` stay.
template <class = void>
[[gnu::noinline]] reduced_angle reduce_huge_angles(floats size, reduced_angle angle) {
    // The binary digits of 2 / pi, with the point after the first word.
    static constexpr std::array<std::uint64_t, 8> digits{0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                                         0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
    const auto sizes = to_array(size);
    auto quarters = std::bit_cast<std::array<std::uint32_t, lanes>>(angle.quarters);
    auto rests = to_array(angle.rest);
    for (std::size_t i = 0; i < lanes; ++i) {
        if (!(sizes[i] >= huge_angle && sizes[i] <= std::numeric_limits<float>::max())) continue;
        const auto bits = std::bit_cast<std::uint32_t>(sizes[i]);
        const std::uint64_t mantissa = (bits & 0x7fffff) | 0x800000;
        const std::size_t skipped = (bits >> 23) - 120;  // these digits only add whole turns
        const auto word = [&](std::size_t k) {
            return (digits[skipped / 32 + k] << 32 | digits[skipped / 32 + k + 1]) << skipped % 32 >> 32;
        };
        // The angle in quarters, modulo 4, with 62 bits after the point.
        const std::uint64_t fixed = mantissa * (word(0) << 32 | word(1)) + (mantissa * word(2) >> 32);
        const auto from_nearest = static_cast<std::int64_t>(fixed << 2);
        quarters[i] = static_cast<std::uint32_t>((fixed + (std::uint64_t{1} << 61)) >> 62);
        rests[i] = static_cast<float>(static_cast<double>(from_nearest) * (1.5707963267948966 * 0x1p-64));
    }
    return {std::bit_cast<ints>(quarters), load(rests.data())};
}

/// Reduces angles that are not negative. An infinite one gives NaN.
WEFT_INLINE reduced_angle reduce_angle(floats size) {
    const floats biased = fma(size, floats(0.63661977F), floats(integer_bias));
    const floats n = biased - floats(integer_bias);
    floats rest = size;
    if constexpr (has_fma) {
        WEFT_UNROLL
        for (const float part : {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F}) rest = fma(n, floats(-part), rest);
    } else {
        // n and each part but the last fit 12 bits, so their products are exact, and so are the first two differences.
        const floats exact = fma(n, floats(0x1.2cp-18F), fma(n, floats(-0x1.922p0F), size));
        const floats third = product(n, floats(0x1.11p-26F));
        rest = exact - third;
        rest += fma(n, floats(-0x1.68c234p-39F), (exact - rest) - third);
    }
    if (xsimd::any(size >= floats(huge_angle))) [[unlikely]]
        return reduce_huge_angles(size, {bits_of(biased), rest});
    return {bits_of(biased), rest};
}

/// sin(quarters * pi / 2 + r)
WEFT_INLINE floats sine_of(ints quarters, floats r) {
    const floats square = product(r, r);
    const floats sine = fma(product(r, square), polynomial(square, -1.95067e-4F, {8.332101e-3F, -0.16666654F}), r);
    const floats cosine = polynomial(square, 2.4428764e-5F, {-1.3887291e-3F, 0.041666646F, -0.5F, 1.0F});
    const auto even = from_bits(quarters << 30 & bits_of(floats(2))) == floats(0);  // 2 is bit 30 alone
    return flip_sign(xsimd::select(even, sine, cosine), sign_bit(from_bits(quarters << 30)));
}

WEFT_INLINE floats sin(floats x) {
    const reduced_angle angle = reduce_angle(xsimd::abs(x));
    return flip_sign(sine_of(angle.quarters, angle.rest), sign_bit(x));
}

WEFT_INLINE floats cos(floats x) {
    const reduced_angle angle = reduce_angle(xsimd::abs(x));
    return sine_of(angle.quarters + ints(1), angle.rest);
}

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
