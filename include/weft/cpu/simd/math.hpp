// Functions of a vector of floats. Each gives the same bits in every lane and wherever it is inlined.
#pragma once

#include <weft/cpu/simd/simd.hpp>

#include <initializer_list>
#include <limits>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

/// NaN if either side is, as in NumPy.
inline constexpr auto maximum = [](floats a, floats b)
                                    WEFT_INLINE_LAMBDA { return xsimd::select((a > b) | xsimd::isnan(a), a, b); };
inline constexpr auto minimum = [](floats a, floats b)
                                    WEFT_INLINE_LAMBDA { return xsimd::select((a < b) | xsimd::isnan(a), a, b); };

WEFT_INLINE ints sign_bit(floats x) { return bits_of(x) & bits_of(floats(-0.0F)); }

/// x, negated where `sign` has the sign bit. It has no other.
WEFT_INLINE floats flip_sign(floats x, ints sign) { return from_bits(bits_of(x) ^ sign); }

/// The lesser of the two; a NaN in x stays.
WEFT_INLINE floats at_most(floats bound, floats x) { return xsimd::select(x > bound, bound, x); }

/// Horner's rule, from the coefficient of the highest power. Coefficients in decimals are minimax fits.
WEFT_INLINE floats polynomial(floats x, floats highest, std::initializer_list<float> rest) {
    floats sum = highest;
    WEFT_UNROLL
    for (const float term : rest) sum = fma(sum, x, floats(term));
    return sum;
}

WEFT_INLINE floats rsqrt(floats x) { return divide(floats(1), square_root(x)); }

/// exp for x up to 88.8, such as a score less the greatest. With x = n ln 2 + r, it is 2^(n - 1) times the series of 2
/// e^r.
WEFT_INLINE floats bounded_exp(floats x) {
    x = at_least(floats(-87.5F), x);
    const floats biased = fma(x, floats(1.44269504F), floats(integer_bias + 126));
    const floats n = biased - floats(integer_bias + 126);
    const floats r = fma(n, floats(2.12194440e-4F), fma(n, floats(-0.693359375F), x));
    const floats series = polynomial(r, 2.0F / 720, {2.0F / 120, 2.0F / 24, 2.0F / 6, 1.0F, 2.0F, 2.0F});
    return product(series, from_bits(bits_of(biased) << 23));
}

/// e^x within 3e-7 of its value, and exactly 1 at 0. It is 0 below -87, so it never gives a slow subnormal.
WEFT_INLINE floats exp(floats x) { return bounded_exp(at_most(floats(88.8F), x)); }

/// With x = m 2^n and m within a factor of sqrt(2) of 1, it is n ln 2 + 2 atanh((m - 1) / (m + 1)), within 3e-7.
/// xsimd 8's own does not compile for AVX-512 without optimisation.
WEFT_INLINE floats log(floats x) {
    using limits = std::numeric_limits<float>;
    const auto subnormal = x < floats(limits::min());
    const ints bits = bits_of(xsimd::select(subnormal, x * floats(0x1p23F), x)) & ints(0x7fffffff);
    const ints exponent = (bits - bits_of(floats(0.70710678F))) >> 23;
    const floats m = from_bits(bits - (exponent << 23));
    const floats n = xsimd::to_float(exponent) - xsimd::select(subnormal, floats(23), floats(0));
    const floats s = divide(m - floats(1), m + floats(1));
    const floats series = polynomial(product(s, s), 2.0F / 9, {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F});
    const floats special = xsimd::select(x == floats(0), floats(-limits::infinity()), square_root(x));
    return xsimd::select((x > floats(0)) & (x < floats(limits::infinity())),
                         fma(n, floats(0.69314718F), product(s, series)), special);
}

/// e^x as 2^n (1 + fraction), where the fraction is as precise near 0 as elsewhere.
struct split_exp {
    floats biased, fraction;  // n + integer_bias; from -0.3 to 0.42

    WEFT_INLINE explicit split_exp(floats x) : biased(fma(x, floats(1.44269504F), floats(integer_bias))) {
        const floats n = biased - floats(integer_bias);
        const floats r = fma(n, floats(2.12194440e-4F), fma(n, floats(-0.693359375F), x));
        const floats series = polynomial(r, 1.3870646e-3F, {8.366259e-3F, 0.041667435F, 0.16666546F, 0.49999997F});
        fraction = fma(product(r, r), series, r);
    }

    /// 2^(n + more), which must be a normal float.
    [[nodiscard]] WEFT_INLINE floats scale(int more) const {
        return from_bits((bits_of(biased) + ints(127 + more)) << 23);
    }
};

WEFT_INLINE floats expm1(floats x) {
    const split_exp e(at_least(floats(-20), at_most(floats(89), x)));
    const floats half_scale = e.scale(-1);  // 2^128 is no float
    const floats half = fma(e.fraction, half_scale, half_scale - floats(0.5F));
    return xsimd::select(xsimd::abs(x) < floats(0x1p-25F), x, half + half);
}

/// With 1 + x = (1 + f) 2^n, it is n ln 2 + log(1 + f). f comes straight from x, so the rounding of 1 + x is not in it.
WEFT_INLINE floats log1p(floats x) {
    using limits = std::numeric_limits<float>;
    const ints n = (bits_of(x + floats(1)) - bits_of(floats(0.70710678F))) >> 23;
    const floats offset = fma(from_bits(bits_of(floats(4)) - (n << 23)), floats(0.25F), floats(-1));  // 2^-n - 1
    const floats f = from_bits(bits_of(x) - (n << 23)) + offset;
    const floats series = polynomial(
        f, -0.07624563F,
        {0.12910962F, -0.13245289F, 0.14180936F, -0.16608667F, 0.20002007F, -0.25001603F, 0.33333325F, -0.49999988F});
    const floats finite = fma(xsimd::to_float(n), floats(0.69314718F), fma(product(f, f), series, f));
    const floats usual = xsimd::select(x < floats(limits::infinity()), from_bits(bits_of(finite) | sign_bit(x)), x);
    const floats special = xsimd::select(x == floats(-1), floats(-limits::infinity()), floats(limits::quiet_NaN()));
    return xsimd::select(x > floats(-1), usual, special);
}

/// max(x, 0) + log(1 + e^-|x|), which neither overflows nor cancels.
WEFT_INLINE floats softplus(floats x) {
    const split_exp split(at_least(floats(-110), -xsimd::abs(x)));
    const floats scale = split.scale(64);  // in two steps, since e^-|x| may be subnormal
    const floats e = product(fma(split.fraction, scale, scale), floats(0x1p-64F));
    const floats series = polynomial(e, -3.310628e-3F,
                                     {0.020168265F, -0.057594087F, 0.10673169F, -0.1535085F, 0.19693746F, -0.24958247F,
                                      0.33330476F, -0.4999993F, 1.0F});
    return fma(e, series, at_least(floats(0), x));
}

/// An odd polynomial below 1, and from there 1 - e^p(|x|).
WEFT_INLINE floats erf(floats x) {
    const floats size = at_most(floats(4), xsimd::abs(x));  // erf(4) rounds to 1
    const floats series =
        polynomial(product(size, size), 7.806903e-5F,
                   {-7.997853e-4F, 5.187162e-3F, -0.026853347F, 0.11283579F, -0.37612626F, 0.12837917F});
    const floats log_of_rest =
        polynomial(size - floats(1), -1.1569681e-3F, {9.046319e-3F, -0.04104715F, -0.8432181F, -2.63896F, -1.8496056F});
    return flip_sign(xsimd::select(size < floats(1), fma(size, series, size), floats(1) - bounded_exp(log_of_rest)),
                     sign_bit(x));
}

WEFT_INLINE floats gelu(floats x) {
    return product(product(x, floats(0.5F)), floats(1) + simd::erf(product(x, floats(0.70710678F))));
}

WEFT_INLINE floats sigmoid(floats x) { return divide(floats(1), floats(1) + exp(-x)); }
WEFT_INLINE floats silu(floats x) { return divide(x, floats(1) + exp(-x)); }

/// x (1 + tanh(u)) / 2 = x sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
WEFT_INLINE floats gelu_tanh(floats x) {
    constexpr float slope = 2 * 0.7978845608F;
    return divide(x, floats(1) + exp(product(x, fma(product(x, x), floats(-0.044715F * slope), floats(-slope)))));
}

/// An odd polynomial below 0.75, and from there 1 - 2 / (e^(2 |x|) + 1).
WEFT_INLINE floats tanh(floats x) {
    const floats size = at_most(floats(10), xsimd::abs(x));  // tanh(10) rounds to 1
    const floats square = product(size, size);
    const floats series =
        polynomial(square, 1.7417567e-3F, {-7.6658125e-3F, 0.021457793F, -0.053894535F, 0.1333272F, -0.33333316F});
    const split_exp e(size + size);
    const floats scale = e.scale(0);
    const floats large = floats(1) - divide(floats(2), fma(e.fraction, scale, scale + floats(1)));
    return flip_sign(xsimd::select(size < floats(0.75F), fma(product(size, square), series, size), large), sign_bit(x));
}

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
