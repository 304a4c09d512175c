// Arithmetic on i32, and the operations that work in either i32 or f32: sign, floor division and remainders.
#pragma once

#include <weft/cuda/memory.hpp>
#include <weft/cuda/primitives.hpp>
#include <weft/expr/values/elementwise.hpp>

namespace weft::detail::cuda {

template <class T>
struct floored {
    T quotient, remainder;
};

WEFT_DEVICE i32 wrapping_negate(i32 x) { return static_cast<i32>(0U - static_cast<unsigned>(x)); }

WEFT_DEVICE floored<i32> divide_down(i32 a, i32 b) {
    if (b == 0) return {0, 0};
    if (b == -1) return {wrapping_negate(a), 0};  // the one quotient that can overflow
    const i32 rest = a % b;
    if (rest != 0 && (rest < 0) != (b < 0)) return {a / b - 1, rest + b};
    return {a / b, rest};
}

/// Python's and NumPy's: the quotient comes from the exact remainder, so that 1 // 0.1 is 9.
WEFT_DEVICE floored<float> divide_down(float a, float b) {
    const float rest = fmodf(a, b);
    if (b == 0) return {a / b, rest};
    const bool over = (rest < 0 && b > 0) || (rest > 0 && b < 0);
    const float nearly = (a - rest) / b - (over ? 1.0F : 0.0F);
    const float below = floorf(nearly);
    const float whole = nearly - below > 0.5F ? below + 1 : below;
    const float signed_rest = rest == 0 ? copysignf(0.0F, b) : rest;
    return {whole == 0 ? copysignf(0.0F, a / b) : whole, over ? rest + b : signed_rest};
}

}  // namespace weft::detail::cuda

namespace weft {

template <detail::function F>
struct kernel<detail::integer_op<F>, device_memory> {
    using function = detail::function;

    static WEFT_DEVICE i32 run(detail::integer_op<F> /*op*/, i32 x) {
        if constexpr (F == function::negate) return detail::cuda::wrapping_negate(x);
        if constexpr (F == function::abs) return x < 0 ? detail::cuda::wrapping_negate(x) : x;
        if constexpr (F == function::square) return static_cast<i32>(bits(x) * bits(x));
        if constexpr (F == function::relu) return x < 0 ? 0 : x;
    }

    static WEFT_DEVICE i32 run(detail::integer_op<F> /*op*/, i32 a, i32 b) {
        if constexpr (F == function::add) return static_cast<i32>(bits(a) + bits(b));
        if constexpr (F == function::subtract) return static_cast<i32>(bits(a) - bits(b));
        if constexpr (F == function::multiply) return static_cast<i32>(bits(a) * bits(b));
        if constexpr (F == function::maximum) return a > b ? a : b;
        if constexpr (F == function::minimum) return a < b ? a : b;
    }

private:
    static WEFT_DEVICE unsigned bits(i32 x) { return static_cast<unsigned>(x); }  // whose arithmetic wraps
};

template <class T>
struct kernel<detail::sign_op<T>, device_memory> {
    static WEFT_DEVICE T run(detail::sign_op<T> /*op*/, T x) {
        if (x > 0) return 1;
        if (x < 0) return -1;
        return x == 0 ? T{0} : x;
    }
};

template <class T>
struct kernel<detail::floor_divide_op<T>, device_memory> {
    static WEFT_DEVICE T run(detail::floor_divide_op<T> /*op*/, T a, T b) {
        return detail::cuda::divide_down(a, b).quotient;
    }
};

template <class T>
struct kernel<detail::remainder_op<T>, device_memory> {
    static WEFT_DEVICE T run(detail::remainder_op<T> /*op*/, T a, T b) {
        return detail::cuda::divide_down(a, b).remainder;
    }
};

}  // namespace weft
