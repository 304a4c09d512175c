// Checked calls into the CUDA runtime, and the devices that it finds.
#pragma once

#include <weft/core/error.hpp>

#include <cuda_runtime.h>

#include <memory>
#include <string>
#include <type_traits>

#if defined(__NVCC__) && !defined(__CUDACC_RELAXED_CONSTEXPR__)
#error "weft's CUDA kernels need nvcc's --expt-relaxed-constexpr, which linking weft::cuda adds"
#endif

namespace weft {

/// A call into CUDA, cuBLAS or NCCL failed. The message says if there is no driver, no device or too little memory.
struct cuda_error : error {
    using error::error;
};

namespace detail::cuda {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_with(cudaError_t status, std::string_view call) {
    static_cast<void>(cudaGetLastError());  // or the program's next call would report it again
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0 || status == cudaErrorStubLibrary)
        fail<cuda_error>("CUDA: there is no NVIDIA driver on this machine");
    if (status == cudaErrorInsufficientDriver)
        fail<cuda_error>("CUDA: the NVIDIA driver is too old: it supports CUDA ", driver / 1000, '.', driver / 10 % 100,
                         ", and this program needs ", CUDART_VERSION / 1000, '.', CUDART_VERSION / 10 % 100);
    if (status == cudaErrorNoDevice)
        fail<cuda_error>("CUDA: there is a driver but no device; is CUDA_VISIBLE_DEVICES hiding it?");
    if (status == cudaErrorNoKernelImageForDevice)
        fail<cuda_error>("CUDA: this program has no kernels for this device; add it to CMAKE_CUDA_ARCHITECTURES");
    fail<cuda_error>("CUDA: ", call, " failed: ", cudaGetErrorString(status));
}

inline void check(cudaError_t status, std::string_view call) {
    if (status != cudaSuccess) fail_with(status, call);
}

template <auto Destroy>
struct destroyer {
    // A destructor has nobody to tell. A failure that lasts is reported by the next checked call.
    void operator()(auto* handle) const { static_cast<void>(Destroy(handle)); }
};

/// Owns a handle of CUDA's, which is a pointer.
template <class Handle, auto Destroy>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, destroyer<Destroy>>;

using owned_stream = owned<cudaStream_t, cudaStreamDestroy>;

inline owned_stream make_stream(unsigned flags) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, flags), "cudaStreamCreateWithFlags");
    return owned_stream(stream);
}

/// Owns a value in the host's memory that kernels can also reach, at the same address.
template <class T>
using pinned = owned<T*, cudaFreeHost>;

template <class T>
pinned<T> make_pinned() {
    void* start = nullptr;
    check(cudaHostAlloc(&start, sizeof(T), cudaHostAllocMapped), "cudaHostAlloc");
    return pinned<T>(new (start) T{});
}

/// What launches must know of the calling thread's device.
struct device_limits {
    int index = 0;
    std::size_t multiprocessors = 0, shared_bytes = 0;  // the most that one block can ask for

    device_limits() {
        check(cudaGetDevice(&index), "cudaGetDevice");
        multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
        shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    }

private:
    [[nodiscard]] std::size_t attribute(cudaDeviceAttr which) const {
        int value = 0;
        check(cudaDeviceGetAttribute(&value, which, index), "cudaDeviceGetAttribute");
        return static_cast<std::size_t>(value);
    }
};

}  // namespace detail::cuda

/// The number of devices, which is at least 1. Throws cuda_error if there is no driver or no device.
inline std::size_t cuda_device_count() {
    int count = 0;
    detail::cuda::check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    return static_cast<std::size_t>(count);
}

/// Chooses the device on which the calling thread makes tensors, weights, states and executors. It is 0 until then.
/// Throws cuda_error if there is no such device.
inline void use_cuda_device(std::size_t index) {
    if (const std::size_t count = cuda_device_count(); index >= count)
        detail::fail<cuda_error>("CUDA: there is no device ", index, " among the ", count, " on this machine");
    detail::cuda::check(cudaSetDevice(static_cast<int>(index)), "cudaSetDevice");
}

/// The name of the calling thread's device. Throws cuda_error.
inline std::string cuda_device_name() {
    cudaDeviceProp properties{};
    detail::cuda::check(cudaGetDeviceProperties(&properties, detail::cuda::device_limits().index),
                        "cudaGetDeviceProperties");
    return properties.name;
}

}  // namespace weft
