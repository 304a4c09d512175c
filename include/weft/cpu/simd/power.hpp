// Powers of a vector of floats or of integers.
//
// x^y is e^(y ln x), and the exponential multiplies the logarithm's relative error by up to 88. So the logarithm and
// its product with y are each kept as a sum of two floats.
#pragma once

#include <weft/cpu/simd/integers.hpp>
#include <weft/cpu/simd/math.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

/// A number as a float and a much smaller one.
struct two_floats {
    floats high, low;
};

/// a * b + c, where c cancels the leading bits of the product, whose other bits are kept even with no FMA.
WEFT_INLINE floats cancelling_fma(floats a, floats b, floats c) {
    if constexpr (has_fma) return fma(a, b, c);
    const floats a_high = from_bits(bits_of(a) & ints(~0xfff));  // products of 12 bits by 12 are exact
    const floats b_high = from_bits(bits_of(b) & ints(~0xfff));
    const floats a_low = a - a_high;
    const floats b_low = b - b_high;
    return fma(a_low, b_low, fma(a_low, b_high, fma(a_high, b_low, fma(a_high, b_high, c))));
}

/// ln x to about 31 bits, from the bits of a positive x. With x = 2^n m, it is n ln 2 - ln c + ln(1 + r), where c is a
/// table's 1 / m. It has so few bits that r = m c - 1 is exact, and |r| is below 0.035.
WEFT_INLINE two_floats precise_log(ints bits) {
    static constexpr std::array<float, 16> inverses{1.34375F,  1.28125F,  1.21875F, 1.1875F, 1.15625F,  1.09375F,
                                                    1.0625F,   1.03125F,  1.0F,     0.9375F, 0.890625F, 0.84375F,
                                                    0.796875F, 0.765625F, 0.71875F, 0.6875F};
    // -ln c. The high parts here and of ln 2 are multiples of 2^-16, so `coarse` is exact.
    static constexpr std::array<float, 16> high_logs{
        -0.2954712F, -0.24783325F, -0.1978302F, -0.17184448F, -0.14518738F, -0.08961487F, -0.06062317F, -0.030776978F,
        0.0F,        0.06454468F,  0.11582947F, 0.16990662F,  0.22705078F,  0.26705933F,  0.33024597F,  0.37469482F};
    static constexpr std::array<float, 16> low_logs{6.9785124e-6F, -2.9119515e-6F, 4.4568656e-6F,  -5.7745046e-6F,
                                                    5.368085e-6F,  2.7094743e-6F,  -1.4528712e-6F, 5.3188724e-6F,
                                                    0.0F,          -6.156597e-6F,  2.3477517e-6F,  -7.5794155e-6F,
                                                    6.669385e-6F,  3.459077e-6F,   -4.284809e-6F,  -1.3747773e-6F};

    const ints offset = bits - bits_of(floats(0.734375F));  // the least m, which puts 1 in the middle of an entry
    const ints entry = offset >> 19 & ints(15);
    const floats n = xsimd::to_float(offset >> 23);
    const floats m = from_bits(bits - (offset & ints(~0x7fffff)));
    const floats r = cancelling_fma(m, look_up_floats(inverses.data(), entry), floats(-1));

    const floats minus_half_r = product(r, floats(-0.5F));
    const floats fine = fma(minus_half_r, r, r);  // r - r^2 / 2
    const floats coarse = fma(n, floats(0x1.62e4p-1F), look_up_floats(high_logs.data(), entry));
    const floats high = coarse + fine;

    const floats square = product(r, r);
    const floats series = fma(square, fma(r, floats(-0.16695727F), floats(0.20026746F)),
                              fma(r, floats(-0.24999984F), floats(0.33333322F)));
    const floats rest =
        fma(product(square, r), series, fma(n, floats(1.42860682e-6F), look_up_floats(low_logs.data(), entry)));
    const floats rounded_off = cancelling_fma(minus_half_r, r, r - fine) + ((coarse - high) + fine);
    return {high, rest + rounded_off};
}

/// x^y as mantissa * 2^(sixteenths >> 4), if |log| is below 150.
struct split_power {
    floats log;  // y ln x, roughly
    ints sixteenths;
    floats mantissa;  // from 0.97 to 2
};

WEFT_INLINE split_power power_from_log(two_floats log_x, floats y) {
    // 2^(i / 16)
    static constexpr std::array<float, 16> high_roots{
        1.0F,       1.0442737F, 1.0905077F, 1.1387886F, 1.1892071F, 1.2418578F, 1.2968396F, 1.3542556F,
        1.4142135F, 1.4768262F, 1.5422108F, 1.6104903F, 1.6817929F, 1.7562522F, 1.8340081F, 1.9152066F};
    static constexpr std::array<float, 16> low_roots{0.0F,           4.83347e-8F,   -1.307754e-8F,  5.3862223e-8F,
                                                     3.7976353e-8F,  4.496838e-8F,  -4.0189995e-8F, -1.0123349e-8F,
                                                     2.4203235e-8F,  -4.500899e-8F, 8.070905e-9F,   9.836217e-9F,
                                                     -2.4755327e-8F, -9.23577e-9F,  -1.1239278e-8F, 9.845328e-9F};

    const floats high = product(y, log_x.high);
    const floats low = fma(y, log_x.low, cancelling_fma(y, log_x.high, -high));
    const floats whole = fma(y, log_x.low, high);
    const floats biased = fma(whole, floats(16 * 1.44269504F), floats(integer_bias));
    const floats n = biased - floats(integer_bias);
    const floats r = fma(n, floats(-0.693359375F / 16), high) + fma(n, floats(2.12194440e-4F / 16), low);

    const ints entry = bits_of(biased) & ints(15);
    const floats root = look_up_floats(high_roots.data(), entry);
    const floats growth = fma(product(r, r), fma(r, floats(0.16667046F), floats(0.5000164F)), r);  // e^r - 1
    return {whole, bits_of(biased) - bits_of(floats(integer_bias)),
            root + fma(root, growth, look_up_floats(low_roots.data(), entry))};
}

/// pow for any lanes. Those that the short path could take get the bits that it would give them.
template <class = void>
[[gnu::noinline]] floats any_power(floats x, floats y) {
    using limits = std::numeric_limits<float>;
    const floats zero(0);
    const floats infinity(limits::infinity());
    const floats size = xsimd::abs(x);
    const floats normalised = from_bits(bits_of(size * floats(0x1p23F)) - ints(23 << 23));
    // Every exponent beyond 2^40 is even, and takes any size but 1 out of range, as an infinite one does.
    const floats exponent = at_least(floats(-0x1p40F), at_most(floats(0x1p40F), y));
    const split_power power =
        power_from_log(precise_log(bits_of(xsimd::select(size < floats(limits::min()), normalised, size))), exponent);

    // In two steps, since the result may overflow or be subnormal.
    const ints twos = power.sixteenths >> 4;
    const floats part = product(power.mantissa, from_bits(((twos >> 1) + ints(127)) << 23));
    floats result = product(part, from_bits((twos - (twos >> 1) + ints(127)) << 23));
    result =
        xsimd::select(xsimd::abs(power.log) < floats(110), result, xsimd::select(power.log > zero, infinity, zero));
    result = xsimd::select(size == zero, xsimd::select(y < zero, infinity, zero), result);
    result = xsimd::select(size == infinity, xsimd::select(y < zero, zero, infinity), result);

    const floats half = product(xsimd::abs(exponent), floats(0.5F));
    result = xsimd::select(half - simd::floor(half) == floats(0.5F), flip_sign(result, sign_bit(x)), result);
    const auto has_no_root = (x < zero) & (size < infinity) & (simd::floor(y) < y);
    result = xsimd::select(has_no_root | xsimd::isnan(x) | xsimd::isnan(y), floats(limits::quiet_NaN()), result);
    return xsimd::select((y == zero) | (x == floats(1)), floats(1), result);
}

/// x^y, with the special cases of C's pow.
WEFT_INLINE floats pow(floats x, floats y) {
    using limits = std::numeric_limits<float>;
    if (xsimd::all((x >= floats(limits::min())) & (x <= floats(limits::max())))) [[likely]] {
        const split_power power = power_from_log(precise_log(bits_of(x)), y);
        if (xsimd::all(xsimd::abs(power.log) < floats(87))) [[likely]]  // the result is a normal float too
            return from_bits(bits_of(power.mantissa) + (power.sixteenths >> 4 << 23));
    }
    return any_power(x, y);
}

/// x^y modulo 2^32, by squaring. A negative y gives 0, unless x is 1 or -1.
template <class = void>
ints integer_power(ints x, ints y) {
    const ints zero(0);
    const ints one(1);
    ints result = choose(mask_of((y & one) == one), x, one);
    ints square = x;
    for (ints rest = xsimd::max(y, zero) >> 1; xsimd::any(rest > zero); rest = rest >> 1) {
        square = wrapping_multiply(square, square);
        result = wrapping_multiply(result, choose(mask_of((rest & one) == one), square, one));
    }
    return choose(mask_of((y < zero) & ((x > one) | (x < ints(-1)) | (x == zero))), zero, result);
}

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
