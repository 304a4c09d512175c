// The memory space of a GPU.
#pragma once

#include <weft/core/memory.hpp>
#include <weft/cuda/runtime.hpp>

namespace weft {
namespace detail::cuda {

/// Work that the calling thread has been asked for and has not yet given to CUDA. Memory is touched only after it.
class held_work {
public:
    static inline thread_local held_work* current = nullptr;

    /// Gives the work to CUDA.
    virtual void release() = 0;
    /// Makes a small upload part of the work, or declines.
    virtual bool take_upload(void* to, const void* from, std::size_t bytes) = 0;

    static void release_current() {
        if (current != nullptr) current->release();
    }

protected:
    ~held_work() = default;
};

}  // namespace detail::cuda

/// The memory of the calling thread's CUDA device. Everything here comes after the work that executors have been given
/// so far, since their streams are ordered with CUDA's legacy stream. All but `deallocate` throw cuda_error.
struct device_memory {
    static constexpr std::size_t alignment = 256;
    /// The most rows in one step of a model. Each step of a prompt expands the weights, so steps should be few.
    static constexpr std::size_t step_rows = 1024;

    [[gnu::noinline]] static void* allocate(std::size_t bytes) {
        void* start = nullptr;
        const cudaError_t status = cudaMalloc(&start, bytes);
        if (std::size_t free = 0, total = 0;
            status == cudaErrorMemoryAllocation && cudaMemGetInfo(&free, &total) == cudaSuccess) {
            static_cast<void>(cudaGetLastError());
            detail::fail<cuda_error>("CUDA: the device has too little memory: ", detail::divide_up(bytes, 1 << 20),
                                     " MiB more are needed, and ", free >> 20, " of its ", total >> 20, " are free");
        }
        detail::cuda::check(status, "cudaMalloc");
        detail::cuda::owned<void*, cudaFree> memory(start);
        detail::cuda::check(cudaMemsetAsync(start, 0, bytes, cudaStreamLegacy), "cudaMemsetAsync");
        return memory.release();
    }
    [[gnu::noinline]] static void deallocate(void* start, std::size_t /*bytes*/) noexcept {
        try {
            detail::cuda::held_work::release_current();
        } catch (...) {  // the queue keeps the failure, and throws it again at the end of the statement
        }
        static_cast<void>(cudaStreamSynchronize(cudaStreamLegacy));  // cudaFree need not wait for kernels that use it
        detail::cuda::destroyer<cudaFree>{}(start);
    }
    static void copy(void* to, const void* from, std::size_t bytes) { move(to, from, bytes, cudaMemcpyDeviceToDevice); }
    static void upload(void* to, const void* from, std::size_t bytes) {
        auto* held = detail::cuda::held_work::current;
        if (held == nullptr || !held->take_upload(to, from, bytes)) move(to, from, bytes, cudaMemcpyHostToDevice);
    }
    static void download(void* to, const void* from, std::size_t bytes) {
        move(to, from, bytes, cudaMemcpyDeviceToHost);
    }

private:
    [[gnu::noinline]] static void move(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
        if (bytes == 0) return;
        detail::cuda::held_work::release_current();
        detail::cuda::check(cudaMemcpyAsync(to, from, bytes, kind, cudaStreamLegacy), "cudaMemcpyAsync");
        if (kind != cudaMemcpyDeviceToDevice)
            detail::cuda::check(cudaStreamSynchronize(cudaStreamLegacy), "cudaStreamSynchronize");
    }
};

}  // namespace weft
