// Arithmetic on i32, and the operations that work in either i32 or f32: sign, floor division and remainders.
#pragma once

#include <weft/cpu/simd/integers.hpp>
#include <weft/expr/values/elementwise.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class Vector>
struct floored {
    Vector quotient, remainder;
};

/// No instruction set divides integers, so the quotient is estimated in f32, and then so is what that left over. The
/// reciprocal is 2^-21 too small, which outweighs four roundings: the first estimate never overshoots, and is at most
/// 1537 short. The second rounds to nearest, which leaves a remainder of about half the divisor at most.
template <class = void>
WEFT_INLINE floored<simd::ints> divide_down(simd::ints a, simd::ints b) {
    using simd::floats;
    using simd::ints;
    const ints zero(0);
    const simd::mask by_zero = simd::mask_of(b == zero);
    b = simd::choose(by_zero, ints(1), b);
    const floats reciprocal = simd::divide(floats(1 - 0x1p-21F), xsimd::to_float(b));
    const floats bias(simd::integer_bias);
    const ints coarse = xsimd::to_int(xsimd::to_float(a) * reciprocal);
    const ints left = simd::wrapping_subtract(a, simd::wrapping_multiply(coarse, b));
    const ints fine = simd::bits_of(simd::fma(xsimd::to_float(left), reciprocal, bias)) - simd::bits_of(bias);
    const ints rest = simd::wrapping_subtract(left, simd::wrapping_multiply(fine, b));
    const ints over = simd::choose(simd::mask_of(rest == zero), zero, (rest ^ b) >> 31);  // -1 if the signs differ
    return {simd::choose(by_zero, zero, simd::wrapping_add(coarse, fine + over)), rest + (b & over)};
}

template <class = void>
[[gnu::noinline]] simd::floats fmod_by_lanes(simd::floats a, simd::floats b) {
    auto values = simd::to_array(a);
    const auto divisors = simd::to_array(b);
    for (std::size_t i = 0; i < simd::lanes; ++i) values[i] = std::fmod(values[i], divisors[i]);
    return simd::load(values.data());
}

/// fmod(a, b), which is exact, and so the same by either route. Only the sign of a zero is left open.
template <class = void>
WEFT_INLINE simd::floats exact_fmod(simd::floats a, simd::floats b) {
    using simd::floats;
    const floats size = xsimd::abs(a);
    const floats step = xsimd::abs(b);
    const floats ratio = simd::divide(size, step);
    const simd::mask plain = (ratio < floats(0x1p23F)) & (step < floats(std::numeric_limits<float>::infinity()));
    if (!simd::has_fma || !xsimd::all(plain)) return fmod_by_lanes(a, b);
    const floats rest = simd::fma(-xsimd::to_float(xsimd::to_int(ratio)), step, size);
    return xsimd::select(rest < floats(0), rest + step, rest) ^ (a & floats(-0.0F));  // the ratio may have rounded up
}

/// Python's and NumPy's: the quotient comes from the exact remainder, so that 1 // 0.1 is 9.
template <class = void>
WEFT_INLINE floored<simd::floats> divide_down(simd::floats a, simd::floats b) {
    using simd::floats;
    const floats zero(0);
    const floats sign_bit(-0.0F);
    const floats rest = exact_fmod(a, b);
    const simd::mask over = ((rest < zero) & (b > zero)) | ((rest > zero) & (b < zero));
    const floats nearly = simd::divide(a - rest, b) - xsimd::select(over, floats(1), zero);
    const floats below = xsimd::floor(nearly);
    const floats whole = xsimd::select(nearly - below > floats(0.5F), below + floats(1), below);
    const floats signed_whole = xsimd::select(whole == zero, (a ^ b) & sign_bit, whole);
    return {xsimd::select(b == zero, simd::divide(a, b), signed_whole),
            xsimd::select(rest == zero, b & sign_bit, xsimd::select(over, rest + b, rest))};
}

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <detail::function F>
struct kernel<detail::integer_op<F>, host_memory> {
    using function = detail::function;

    WEFT_INLINE static simd::ints run(detail::integer_op<F> /*op*/, simd::ints x) {
        const simd::ints zero(0);
        if constexpr (F == function::negate)
            return simd::wrapping_subtract(zero, x);
        else if constexpr (F == function::abs)
            return xsimd::max(x, simd::wrapping_subtract(zero, x));
        else if constexpr (F == function::square)
            return simd::wrapping_multiply(x, x);
        else
            return xsimd::max(x, zero);
    }

    WEFT_INLINE static simd::ints run(detail::integer_op<F> /*op*/, simd::ints a, simd::ints b) {
        if constexpr (F == function::add)
            return simd::wrapping_add(a, b);
        else if constexpr (F == function::subtract)
            return simd::wrapping_subtract(a, b);
        else if constexpr (F == function::multiply)
            return simd::wrapping_multiply(a, b);
        else if constexpr (F == function::maximum)
            return xsimd::max(a, b);
        else
            return xsimd::min(a, b);
    }
};

template <class T>
struct kernel<detail::sign_op<T>, host_memory> {
    using vector = simd::vector_of<T>;

    WEFT_INLINE static vector run(detail::sign_op<T> /*op*/, vector x) {
        if constexpr (std::same_as<T, i32>)
            return xsimd::min(xsimd::max(x, vector(-1)), vector(1));
        else
            return xsimd::select(x > vector(0), vector(1), xsimd::select(x < vector(0), vector(-1), xsimd::abs(x)));
    }
};

template <class T>
struct kernel<detail::floor_divide_op<T>, host_memory> {
    using vector = simd::vector_of<T>;

    WEFT_INLINE static vector run(detail::floor_divide_op<T> /*op*/, vector a, vector b) {
        return detail::divide_down(a, b).quotient;
    }
};

template <class T>
struct kernel<detail::remainder_op<T>, host_memory> {
    using vector = simd::vector_of<T>;

    WEFT_INLINE static vector run(detail::remainder_op<T> /*op*/, vector a, vector b) {
        return detail::divide_down(a, b).remainder;
    }
};

}  // namespace weft
WEFT_END_INTRINSICS
