// What kernels are written with: their one entry point, sums over warps and blocks, and conversions.
#pragma once

#include <weft/cuda/runtime.hpp>
#include <weft/dtype/boolean.hpp>
#include <weft/dtype/f16.hpp>
#include <weft/dtype/f8_e4m3.hpp>
#include <weft/dtype/integer.hpp>

#include <cuda_fp16.h>

#include <bit>
#include <limits>

#define WEFT_DEVICE __device__ __forceinline__

#ifdef __CUDA_ARCH__
#define WEFT_DEVICE_PRAGMA(text) _Pragma(#text)
#else
#define WEFT_DEVICE_PRAGMA(text)
#endif
#define WEFT_DEVICE_UNROLL WEFT_DEVICE_PRAGMA(unroll)

namespace weft::detail::cuda {

inline constexpr unsigned warp_size = 32, whole_warp = 0xffffffff;
inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

WEFT_DEVICE unsigned lane() { return threadIdx.x % warp_size; }
WEFT_DEVICE unsigned warp() { return threadIdx.x / warp_size; }
WEFT_DEVICE std::size_t thread_in_grid() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
WEFT_DEVICE std::size_t warp_in_grid() { return thread_in_grid() / warp_size; }

extern __shared__ uint4 shared_memory[];

/// The block's shared memory from `offset` on. The launch says how much there is.
template <class T>
WEFT_DEVICE T* shared(std::size_t offset = 0) {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(shared_memory) + offset);
}

/// A kernel is a struct of arguments, with `threads` (the most in a block) and a call operator.
///
/// From sm_90 on, a kernel starts while the ones before it still run, and waits here for their results. Until then it
/// may `prefetch()`, which must write nothing and read only the queue's table and tables of pages.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, Kernel::resident_blocks) run(const __grid_constant__ Kernel kernel) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    kernel.prefetch();
    cudaGridDependencySynchronize();
#endif
    kernel();
}

/// The defaults for a kernel. Its own members should leave no padding, or its launches never look the same twice.
struct kernel_base {
    static constexpr unsigned threads = 256, resident_blocks = 1;
    WEFT_DEVICE void prefetch() const {}
};

/// Asks for bytes to be brought into the L2 cache. Both arguments are multiples of 16.
WEFT_DEVICE void prefetch_bytes([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(start)),
                 "r"(static_cast<unsigned>(bytes)));
#endif
}

/// In namespace weft, the name isnan is the one for expressions.
WEFT_DEVICE bool is_nan(float x) {
    using std::isnan;
    return isnan(x);
}

struct plus {
    static constexpr float identity = 0;
    WEFT_DEVICE float operator()(float a, float b) const { return a + b; }
};
/// Both give NaN if either side is.
struct greater {
    static constexpr float identity = -infinity;
    WEFT_DEVICE float operator()(float a, float b) const { return a > b || is_nan(a) ? a : b; }
};
struct lesser {
    static constexpr float identity = infinity;
    WEFT_DEVICE float operator()(float a, float b) const { return a < b || is_nan(a) ? a : b; }
};

/// Combines x over each run of `Lanes` lanes, all of which get the result. The whole warp must call it.
template <unsigned Lanes = warp_size, class Combine>
WEFT_DEVICE float over_warp(float x, Combine combine) {
    WEFT_DEVICE_UNROLL
    for (unsigned distance = Lanes / 2; distance > 0; distance /= 2)
        x = combine(x, __shfl_xor_sync(whole_warp, x, static_cast<int>(distance)));
    return x;
}

inline constexpr std::size_t over_block_bytes = warp_size * sizeof(float);

/// The same over a block of whole warps, through the first over_block_bytes of shared memory.
template <class Combine>
WEFT_DEVICE float over_block(float x, Combine combine) {
    auto* of_warps = shared<float>();
    x = over_warp(x, combine);
    if (lane() == 0) of_warps[warp()] = x;
    __syncthreads();
    x = lane() < blockDim.x / warp_size ? of_warps[lane()] : Combine::identity;
    __syncthreads();  // the next call writes the same places
    return over_warp(x, combine);
}

/// A scalar dtype of your own needs constexpr conversions, so that kernels can call them.
template <scalar_dtype T>
WEFT_DEVICE float to_float(T stored) {
    if constexpr (std::same_as<T, f16>) {
        return __half2float(__ushort_as_half(stored.bits));
    } else if constexpr (std::same_as<T, f8_e4m3>) {
        // As an f16's bits, with the sign twice. The second is cleared, but for a NaN, where adding one flips it.
        const int bits = static_cast<std::int8_t>(stored.bits) * 128;
        return __half2float(__ushort_as_half(static_cast<std::uint16_t>(bits ^ ((bits + 0x80) & 0x4000)))) * 256;
    } else {
        return dtype_traits<T>::to_float(stored);
    }
}

template <scalar_dtype T>
WEFT_DEVICE T from_float(float value) {
    if constexpr (std::same_as<T, f16>) {
        return f16::from_bits(__half_as_ushort(__float2half_rn(value)));
    } else if constexpr (std::is_integral_v<T> && !std::same_as<T, bool>) {
        const int whole = __float2int_rn(value);  // saturates, and makes NaN 0
        constexpr int least = std::numeric_limits<T>::min(), most = std::numeric_limits<T>::max();
        return static_cast<T>(whole < least ? least : whole > most ? most : whole);
    } else {
        return dtype_traits<T>::from_float(value);
    }
}

/// From one scalar dtype to another.
template <class To, class From>
WEFT_DEVICE To convert_to(From value) {
    if constexpr (std::same_as<To, From>)
        return value;
    else
        return from_float<To>(to_float(value));
}

WEFT_DEVICE float logistic(float x) { return 1 / (1 + expf(-x)); }

/// (a, b) turned by position * frequency, which is rounded to f32 as in transformers.
WEFT_DEVICE float2 turned(float a, float b, i32 position, float frequency) {
    // Taking out whole turns in f64 keeps large angles exact, without the slow path of sincosf.
    const double half_turns = __fmul_rn(static_cast<float>(position), frequency) * 0.31830988618379067;
    float sine = 0;
    float cosine = 0;
    sincospif(static_cast<float>(half_turns - 2 * rint(half_turns / 2)), &sine, &cosine);
    return {a * cosine - b * sine, a * sine + b * cosine};
}

}  // namespace weft::detail::cuda
