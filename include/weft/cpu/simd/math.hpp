// Functions of a vector of floats. Each gives the same bits in every lane and wherever it is inlined.
#pragma once

#include <weft/cpu/simd/simd.hpp>

#include <limits>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

/// NaN if either side is, as in NumPy.
inline constexpr auto maximum = [](floats a, floats b)
                                    WEFT_INLINE_LAMBDA { return xsimd::select((a > b) | xsimd::isnan(a), a, b); };
inline constexpr auto minimum = [](floats a, floats b)
                                    WEFT_INLINE_LAMBDA { return xsimd::select((a < b) | xsimd::isnan(a), a, b); };

/// exp for x up to 88.8, such as a score less the greatest. With x = n ln 2 + r, it is 2^(n - 1) times the series of 2
/// e^r.
WEFT_INLINE floats bounded_exp(floats x) {
    x = at_least(floats(-87.5F), x);
    const floats biased = fma(x, floats(1.44269504F), floats(integer_bias + 126));
    const floats n = biased - floats(integer_bias + 126);
    const floats r = fma(n, floats(2.12194440e-4F), fma(n, floats(-0.693359375F), x));
    floats series(2.0F / 720);
    WEFT_UNROLL
    for (const float term : {2.0F / 120, 2.0F / 24, 2.0F / 6, 1.0F, 2.0F, 2.0F}) series = fma(series, r, floats(term));
    return product(series, from_bits(bits_of(biased) << 23));
}

/// e^x within 3e-7 of its value, and exactly 1 at 0. It is 0 below -87, so it never gives a slow subnormal.
WEFT_INLINE floats exp(floats x) { return bounded_exp(xsimd::select(x > floats(88.8F), floats(88.8F), x)); }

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
    floats series(2.0F / 9);
    WEFT_UNROLL
    for (const float term : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}) series = fma(series, product(s, s), floats(term));
    const floats special = xsimd::select(x == floats(0), floats(-limits::infinity()), square_root(x));
    return xsimd::select((x > floats(0)) & (x < floats(limits::infinity())),
                         fma(n, floats(0.69314718F), product(s, series)), special);
}

WEFT_INLINE floats sigmoid(floats x) { return divide(floats(1), floats(1) + exp(-x)); }
WEFT_INLINE floats silu(floats x) { return divide(x, floats(1) + exp(-x)); }

/// x (1 + tanh(u)) / 2 = x sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
WEFT_INLINE floats gelu_tanh(floats x) {
    constexpr float slope = 2 * 0.7978845608F;
    return divide(x, floats(1) + exp(product(x, fma(product(x, x), floats(-0.044715F * slope), floats(-slope)))));
}

// xsimd leaves the fusing in these to the compiler, so each is compiled once and not inlined.
template <class = void>
[[gnu::noinline]] floats tanh(floats x) {
    return xsimd::tanh(x);
}
template <class = void>
[[gnu::noinline]] floats gelu(floats x) {
    return x * floats(0.5F) * (floats(1) + xsimd::erf(x * floats(0.70710678F)));
}

/// The sine and cosine of angles of any size.
template <class = void>
[[gnu::noinline]] void sine_and_cosine(floats angles, float* sines, float* cosines) {
    // Whole turns come off in double first: past 200 radians xsimd would fall back to a slow scalar routine.
    constexpr double turn = 6.283185307179586;
    constexpr double rounder = 0x1.8p52;
    auto reduced = to_array(angles);
    for (float& angle : reduced) angle = static_cast<float>(angle - (angle * (1 / turn) + rounder - rounder) * turn);
    const auto both = xsimd::sincos(load(reduced.data()));
    store(sines, both.first);
    store(cosines, both.second);
}

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
