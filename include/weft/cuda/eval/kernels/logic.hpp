// Comparisons, logic and choosing.
#pragma once

#include <weft/cuda/memory.hpp>
#include <weft/cuda/primitives.hpp>
#include <weft/expr/values/logic.hpp>

namespace weft {

template <detail::comparison C, class T>
struct kernel<detail::compare_op<C, T>, device_memory> {
    static WEFT_DEVICE bool run(detail::compare_op<C, T> /*op*/, T a, T b) {
        using detail::comparison;
        if constexpr (C == comparison::equal) return a == b;
        if constexpr (C == comparison::not_equal) return a != b;
        if constexpr (C == comparison::less) return a < b;
        if constexpr (C == comparison::less_equal) return a <= b;
        if constexpr (C == comparison::greater) return a > b;
        if constexpr (C == comparison::greater_equal) return a >= b;
    }
};

template <>
struct kernel<detail::interval_op, device_memory> {
    static WEFT_DEVICE bool run(const detail::interval_op& op, i32 x) {
        return (x < op.low || x > op.high) == (op.outside != 0);
    }
};

template <detail::connective C, class T>
struct kernel<detail::bitwise_op<C, T>, device_memory> {
    static WEFT_DEVICE T run(detail::bitwise_op<C, T> /*op*/, T a, T b) {
        if constexpr (C == detail::connective::both) return static_cast<T>(a & b);
        if constexpr (C == detail::connective::either) return static_cast<T>(a | b);
        if constexpr (C == detail::connective::differ) return static_cast<T>(a ^ b);
    }
};

template <class T>
struct kernel<detail::invert_op<T>, device_memory> {
    static WEFT_DEVICE T run(detail::invert_op<T> /*op*/, T x) {
        if constexpr (std::same_as<T, bool>)
            return !x;
        else
            return ~x;
    }
};

template <detail::number_class C>
struct kernel<detail::classify_op<C>, device_memory> {
    static WEFT_DEVICE bool run(detail::classify_op<C> /*op*/, float x) {
        if constexpr (C == detail::number_class::nan) return detail::cuda::is_nan(x);
        if constexpr (C == detail::number_class::infinite) return fabsf(x) == detail::cuda::infinity;
        if constexpr (C == detail::number_class::finite) return fabsf(x) < detail::cuda::infinity;
    }
};

template <>
struct kernel<detail::isclose_op, device_memory> {
    static WEFT_DEVICE bool run(const detail::isclose_op& op, float a, float b) {
        if (detail::cuda::is_nan(a)) return op.equal_nan != 0 && detail::cuda::is_nan(b);
        const float size = fabsf(b);
        return a == b || (size < detail::cuda::infinity && fabsf(a - b) <= op.atol + __fmul_rn(op.rtol, size));
    }
};

template <class T>
struct kernel<detail::where_op<T>, device_memory> {
    static WEFT_DEVICE T run(detail::where_op<T> /*op*/, bool which, T a, T b) { return which ? a : b; }
};

}  // namespace weft
