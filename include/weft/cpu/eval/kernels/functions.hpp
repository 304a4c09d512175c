// The functions of expr/values/functions.hpp, a vector at a time.
#pragma once

#include <weft/cpu/simd/power.hpp>
#include <weft/cpu/simd/trigonometry.hpp>
#include <weft/expr/values/functions.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft {

#define WEFT_DETAIL_KERNEL(name)                                                       \
    template <>                                                                        \
    struct kernel<detail::name##_op, host_memory> {                                    \
        template <class... Vectors>                                                    \
        WEFT_INLINE static simd::floats run(detail::name##_op /*op*/, Vectors... xs) { \
            return simd::name(xs...);                                                  \
        }                                                                              \
    };

WEFT_DETAIL_KERNEL(pow)
WEFT_DETAIL_KERNEL(rsqrt)
WEFT_DETAIL_KERNEL(sin)
WEFT_DETAIL_KERNEL(cos)
WEFT_DETAIL_KERNEL(erf)
WEFT_DETAIL_KERNEL(log1p)
WEFT_DETAIL_KERNEL(expm1)
WEFT_DETAIL_KERNEL(softplus)
WEFT_DETAIL_KERNEL(floor)
WEFT_DETAIL_KERNEL(ceil)
WEFT_DETAIL_KERNEL(round)

#undef WEFT_DETAIL_KERNEL

template <>
struct kernel<detail::integer_pow_op, host_memory> {
    template <class Ints>
    WEFT_INLINE static Ints run(detail::integer_pow_op /*op*/, Ints x, Ints y) {
        return simd::integer_power(x, y);
    }
};

template <>
struct kernel<detail::fixed_pow_op, host_memory> {
    template <class Floats>
    WEFT_INLINE static Floats run(const detail::fixed_pow_op& op, Floats x) {
        constexpr float infinity = std::numeric_limits<float>::infinity();
        if (op.exponent == 2) return simd::product(x, x);
        if (op.exponent == -1) return simd::divide(Floats(1), x);
        if (op.exponent == 0.5F)  // unlike sqrt, pow takes -0 to 0 and -infinity to infinity
            return xsimd::select(x == Floats(-infinity), Floats(infinity), xsimd::abs(simd::square_root(x)));
        // With the sign set aside, negative bases take pow's short path too.
        const Floats power = simd::pow(op.parity == detail::parity::neither ? x : xsimd::abs(x), Floats(op.exponent));
        return op.parity == detail::parity::odd ? simd::flip_sign(power, simd::sign_bit(x)) : power;
    }
};

}  // namespace weft
WEFT_END_INTRINSICS
