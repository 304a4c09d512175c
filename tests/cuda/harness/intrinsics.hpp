// The keywords, types and functions of CUDA's device language that the kernels use.
#pragma once

#include "harness.hpp"

#include <weft/dtype/f16.hpp>
#include <weft/dtype/integer.hpp>

#include <math.h>  // NOLINT(modernize-deprecated-headers): kernels call these without std::
#include <cstdint>
#include <cstring>

// NOLINTBEGIN(clang-diagnostic-reserved-identifier, clang-diagnostic-reserved-macro-identifier): CUDA's names
#define __host__
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
    unsigned x = 1, y = 1, z = 1;
    dim3() = default;
    explicit dim3(unsigned across, unsigned down = 1) : x(across), y(down) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

// A GPU faults on a vector that is not aligned, and here UBSan does.
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

inline void __syncthreads() { harness::block_barrier(); }
inline void __syncwarp() { harness::exchange(0, 0); }
inline void __threadfence() {}
inline float __shfl_xor_sync(unsigned /*all lanes*/, float value, int distance) {
    return harness::exchange(value, threadIdx.x % 32 ^ static_cast<unsigned>(distance));
}
inline int __shfl_xor_sync(unsigned lanes, int value, int distance) {
    return std::bit_cast<int>(__shfl_xor_sync(lanes, std::bit_cast<float>(value), distance));
}
inline unsigned atomicInc(unsigned* counter, unsigned last) {
    const unsigned old = *counter;
    *counter = old >= last ? 0 : old + 1;
    return old;
}

template <class T>
T __ldcs(const T* from) {
    return *from;
}
template <class T>
T __ldcg(const T* from) {
    return *from;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
    return sum;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
    unsigned picked = 0;
    for (unsigned i = 0; i < 4; ++i) picked |= static_cast<unsigned>(bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
}

template <class Integer>
Integer min(Integer a, Integer b) {
    return a < b ? a : b;
}
template <class Integer>
Integer max(Integer a, Integer b) {
    return a > b ? a : b;
}
inline int __float2int_rn(float x) { return weft::dtype_traits<weft::i32>::from_float(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) {
    const volatile double product = a * b;  // so that it is not fused into a sum
    return product;
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline void sincospif(float x, float* sine, float* cosine) {
    *sine = static_cast<float>(sin(x * M_PI));
    *cosine = static_cast<float>(cos(x * M_PI));
}

inline weft::f16 __ushort_as_half(std::uint16_t bits) { return weft::f16::from_bits(bits); }
inline std::uint16_t __half_as_ushort(weft::f16 x) { return x.bits; }
inline float __half2float(weft::f16 x) { return x; }
inline weft::f16 __float2half_rn(float x) { return x; }
// NOLINTEND(clang-diagnostic-reserved-identifier, clang-diagnostic-reserved-macro-identifier)
