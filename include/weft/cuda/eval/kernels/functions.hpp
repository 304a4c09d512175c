// The functions of expr/values/functions.hpp, through CUDA's own.
#pragma once

#include <weft/cuda/memory.hpp>
#include <weft/cuda/primitives.hpp>
#include <weft/expr/values/functions.hpp>

namespace weft {

#define WEFT_DETAIL_KERNEL(name, value_of_x)                                                     \
    template <>                                                                                  \
    struct kernel<detail::name##_op, device_memory> {                                            \
        static WEFT_DEVICE float run(detail::name##_op /*op*/, float x) { return (value_of_x); } \
    };

WEFT_DETAIL_KERNEL(rsqrt, rsqrtf(x))
WEFT_DETAIL_KERNEL(sin, sinf(x))
WEFT_DETAIL_KERNEL(cos, cosf(x))
WEFT_DETAIL_KERNEL(erf, erff(x))
WEFT_DETAIL_KERNEL(log1p, log1pf(x))
WEFT_DETAIL_KERNEL(expm1, expm1f(x))
WEFT_DETAIL_KERNEL(softplus, fmaxf(x, 0) + log1pf(expf(-fabsf(x))))
WEFT_DETAIL_KERNEL(floor, floorf(x))
WEFT_DETAIL_KERNEL(ceil, ceilf(x))
WEFT_DETAIL_KERNEL(round, rintf(x))

#undef WEFT_DETAIL_KERNEL

template <>
struct kernel<detail::pow_op, device_memory> {
    static WEFT_DEVICE float run(detail::pow_op /*op*/, float x, float y) { return powf(x, y); }
};

template <>
struct kernel<detail::fixed_pow_op, device_memory> {
    static WEFT_DEVICE float run(const detail::fixed_pow_op& op, float x) {
        if (op.exponent == 2) return __fmul_rn(x, x);
        if (op.exponent == -1) return 1 / x;
        if (op.exponent == 0.5F && x > 0) return sqrtf(x);
        return powf(x, op.exponent);
    }
};

template <>
struct kernel<detail::integer_pow_op, device_memory> {
    static WEFT_DEVICE i32 run(detail::integer_pow_op /*op*/, i32 x, i32 y) {
        if (y < 0 && x != 1 && x != -1) return 0;
        std::uint32_t result = 1;
        auto factor = static_cast<std::uint32_t>(x);
        for (auto rest = static_cast<std::uint32_t>(y); rest != 0; rest >>= 1) {
            if ((rest & 1) != 0) result *= factor;
            factor *= factor;
        }
        return static_cast<i32>(result);
    }
};

}  // namespace weft
