// The built-in elementwise functions, a vector at a time.
#pragma once

#include <weft/cpu/eval/kernels/arithmetic.hpp>
#include <weft/cpu/eval/kernels/map.hpp>
#include <weft/cpu/eval/strided.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/values/elementwise.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft {

template <detail::function F>
struct kernel<detail::builtin_op<F>, host_memory> {
    using function = detail::function;

    WEFT_INLINE static simd::floats run(detail::builtin_op<F> /*op*/, simd::floats x) {
        if constexpr (F == function::negate)
            return -x;
        else if constexpr (F == function::abs)
            return xsimd::abs(x);
        else if constexpr (F == function::square)
            return simd::product(x, x);
        else if constexpr (F == function::sqrt)
            return simd::square_root(x);
        else if constexpr (F == function::exp)
            return simd::exp(x);
        else if constexpr (F == function::log)
            return simd::log(x);
        else if constexpr (F == function::sigmoid)
            return simd::sigmoid(x);
        else if constexpr (F == function::tanh)
            return simd::tanh(x);
        else if constexpr (F == function::relu)
            return xsimd::select(x < simd::floats(0), simd::floats(0), x);
        else if constexpr (F == function::silu)
            return simd::silu(x);
        else if constexpr (F == function::gelu)
            return simd::gelu(x);
        else
            return simd::gelu_tanh(x);
    }

    WEFT_INLINE static simd::floats run(detail::builtin_op<F> /*op*/, simd::floats a, simd::floats b) {
        if constexpr (F == function::add)
            return a + b;
        else if constexpr (F == function::subtract)
            return a - b;
        else if constexpr (F == function::multiply)
            return simd::product(a, b);
        else if constexpr (F == function::divide)
            return simd::divide(a, b);
        else if constexpr (F == function::maximum)
            return simd::maximum(a, b);
        else
            return simd::minimum(a, b);
    }

    WEFT_INLINE static simd::floats run(detail::builtin_op<F> /*lerp*/, simd::floats from, simd::floats to,
                                        simd::floats weight) {
        return simd::fma(weight, to - from, from);
    }
};

template <class T>
struct kernel<detail::cast_op<T>, host_memory> {
    WEFT_INLINE static simd::floats run(detail::cast_op<T> /*op*/, simd::floats x) {
        std::array<T, simd::lanes> rounded;
        detail::write_values<T>(reinterpret_cast<std::byte*>(rounded.data()), 1, 0, simd::lanes,
                                simd::to_array(x).data());
        return detail::load_as_floats(rounded.data());
    }
};

template <detail::exact_dtype T>
struct kernel<detail::cast_op<T>, host_memory> {
    WEFT_INLINE static simd::vector_of<T> run(detail::cast_op<T> /*op*/, simd::vector_of<T> x) { return x; }
};

}  // namespace weft
WEFT_END_INTRINSICS
