// Comparisons, logic and choosing, a vector at a time.
#pragma once

#include <weft/cpu/simd/integers.hpp>
#include <weft/expr/values/logic.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft {

// A kernel that is `pure_logic` uses only & | and ~ on booleans, and so takes any vector of them.

template <detail::comparison C, class T>
struct kernel<detail::compare_op<C, T>, host_memory> {
    static constexpr bool pure_logic = std::same_as<T, bool>;

    template <class Vector>
    WEFT_INLINE static auto run(detail::compare_op<C, T> /*op*/, Vector a, Vector b) {
        using detail::comparison;
        if constexpr (C == comparison::equal)
            return same(a, b);
        else if constexpr (C == comparison::not_equal)
            return ~same(a, b);  // xsimd 8's != is false for NaN on AVX
        else if constexpr (C == comparison::less)
            return below(a, b);
        else if constexpr (C == comparison::greater)
            return below(b, a);
        else if constexpr (std::same_as<T, f32>)
            return C == comparison::less_equal ? a <= b : b <= a;
        else
            return C == comparison::less_equal ? ~below(b, a) : ~below(a, b);
    }

private:
    template <class Vector>
    WEFT_INLINE static auto same(Vector a, Vector b) {
        if constexpr (pure_logic)
            return (a & b) | ~(a | b);
        else
            return std::bit_cast<simd::mask>(a == b);
    }
    template <class Vector>
    WEFT_INLINE static auto below(Vector a, Vector b) {
        if constexpr (pure_logic)
            return ~a & b;
        else
            return std::bit_cast<simd::mask>(a < b);
    }
};

template <std::same_as<detail::interval_op> Op>
struct kernel<Op, host_memory> {
    WEFT_INLINE static simd::mask run(const Op& op, simd::ints x) {
        const simd::mask beyond = simd::mask_of(x < simd::ints(op.low)) | simd::mask_of(simd::ints(op.high) < x);
        return op.outside != 0 ? beyond : ~beyond;
    }
};

template <detail::connective C, class T>
struct kernel<detail::bitwise_op<C, T>, host_memory> {
    static constexpr bool pure_logic = std::same_as<T, bool>;

    template <class Vector>
    WEFT_INLINE static Vector run(detail::bitwise_op<C, T> /*op*/, Vector a, Vector b) {
        if constexpr (C == detail::connective::both)
            return a & b;
        else if constexpr (C == detail::connective::either)
            return a | b;
        else
            return (a | b) & ~(a & b);
    }
};

template <class T>
struct kernel<detail::invert_op<T>, host_memory> {
    static constexpr bool pure_logic = std::same_as<T, bool>;

    template <class Vector>
    WEFT_INLINE static Vector run(detail::invert_op<T> /*op*/, Vector x) {
        return ~x;
    }
};

template <detail::number_class C>
struct kernel<detail::classify_op<C>, host_memory> {
    WEFT_INLINE static simd::mask run(detail::classify_op<C> /*op*/, simd::floats x) {
        const simd::floats infinity(std::numeric_limits<float>::infinity());
        if constexpr (C == detail::number_class::nan)
            return xsimd::isnan(x);
        else if constexpr (C == detail::number_class::infinite)
            return xsimd::abs(x) == infinity;
        else
            return xsimd::abs(x) < infinity;
    }
};

template <std::same_as<detail::isclose_op> Op>
struct kernel<Op, host_memory> {
    WEFT_INLINE static simd::mask run(const Op& op, simd::floats a, simd::floats b) {
        const simd::floats size = xsimd::abs(b);
        const simd::mask near = xsimd::abs(a - b) <= simd::floats(op.atol) + simd::product(op.rtol, size);
        const simd::mask close = (near & (size < simd::floats(std::numeric_limits<float>::infinity()))) | (a == b);
        return op.equal_nan != 0 ? close | (xsimd::isnan(a) & xsimd::isnan(b)) : close;
    }
};

template <class T>
struct kernel<detail::where_op<T>, host_memory> {
    static constexpr bool pure_logic = std::same_as<T, bool>;

    template <class Truths, class Vector>
    WEFT_INLINE static Vector run(detail::where_op<T> /*op*/, Truths which, Vector a, Vector b) {
        if constexpr (pure_logic)
            return (which & a) | (~which & b);
        else if constexpr (std::same_as<T, i32>)
            return simd::choose(which, a, b);
        else
            return xsimd::select(which, a, b);
    }
};

}  // namespace weft
WEFT_END_INTRINSICS
