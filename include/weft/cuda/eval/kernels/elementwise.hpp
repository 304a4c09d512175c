// The built-in elementwise functions.
#pragma once

#include <weft/cuda/eval/kernels/arithmetic.hpp>
#include <weft/cuda/memory.hpp>
#include <weft/cuda/primitives.hpp>
#include <weft/expr/values/quantize.hpp>

namespace weft {

template <detail::function F>
struct kernel<detail::builtin_op<F>, device_memory> {
    using function = detail::function;

    static WEFT_DEVICE float run(detail::builtin_op<F> /*op*/, float x) {
        if constexpr (F == function::negate) return -x;
        if constexpr (F == function::abs) return fabsf(x);
        if constexpr (F == function::square) return x * x;
        if constexpr (F == function::sqrt) return sqrtf(x);
        if constexpr (F == function::exp) return expf(x);
        if constexpr (F == function::log) return logf(x);
        if constexpr (F == function::sigmoid) return detail::cuda::logistic(x);
        if constexpr (F == function::tanh) return tanhf(x);
        if constexpr (F == function::relu) return x < 0 ? 0 : x;
        if constexpr (F == function::silu) return x * detail::cuda::logistic(x);
        if constexpr (F == function::gelu) return x * erfcf(x * -0.70710678F) / 2;
        if constexpr (F == function::gelu_tanh)
            return x * detail::cuda::logistic(x * (1.5957691F + 0.071354816F * x * x));
    }

    static WEFT_DEVICE float run(detail::builtin_op<F> /*op*/, float a, float b) {
        if constexpr (F == function::add) return a + b;
        if constexpr (F == function::subtract) return a - b;
        if constexpr (F == function::multiply) return a * b;
        if constexpr (F == function::divide) return a / b;
        if constexpr (F == function::maximum) return detail::cuda::greater{}(a, b);
        if constexpr (F == function::minimum) return detail::cuda::lesser{}(a, b);
    }

    static WEFT_DEVICE float run(detail::builtin_op<F> /*lerp*/, float from, float to, float weight) {
        return fmaf(weight, to - from, from);
    }
};

template <class T>
struct kernel<detail::cast_op<T>, device_memory> {
    static WEFT_DEVICE float run(detail::cast_op<T> /*op*/, float x) {
        return detail::cuda::to_float(detail::cuda::from_float<T>(x));
    }
};

template <detail::exact_dtype T>
struct kernel<detail::cast_op<T>, device_memory> {
    static WEFT_DEVICE T run(detail::cast_op<T> /*op*/, T x) { return x; }
};

template <class T>
struct kernel<detail::quantize_op<T>, device_memory> {
    static WEFT_DEVICE float run(const detail::quantize_op<T>& op, float x) {
        return rintf(fminf(fmaxf(x * op.reciprocal, op.low), op.high)) + op.zero_point;
    }
};

template <class F>
struct kernel<detail::map_op<F>, device_memory> {
    template <class... Floats>
    static WEFT_DEVICE float run(const detail::map_op<F>& op, Floats... xs) {
        constexpr bool takes_floats = requires { static_cast<float>(op.callable(xs...)); };
        if constexpr (detail::check_mapped_function<takes_floats>())
            return static_cast<float>(op.callable(xs...));
        else
            return 0;
    }
};

}  // namespace weft
