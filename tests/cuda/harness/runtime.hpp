// The part of CUDA's runtime that the library calls. Work runs at once, unless its stream is being captured.
#pragma once

#include "intrinsics.hpp"

#include <vector>

#define CUDART_VERSION 13000

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInvalidConfiguration,
    cudaErrorStubLibrary,
    cudaErrorInsufficientDriver,
    cudaErrorNoDevice,
    cudaErrorNoKernelImageForDevice,
    cudaErrorStreamCaptureUnsupported,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal };
enum cudaLaunchAttributeID { cudaLaunchAttributeProgrammaticStreamSerialization };
inline constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1, cudaHostAllocMapped = 2;

namespace harness {

using graph = std::vector<std::function<void()>>;
struct stream {
    unsigned flags = cudaStreamDefault;
    graph* captured = nullptr;
};
inline stream legacy_stream;

void enqueue(stream* on, std::function<void()> work);
cudaError_t check_launch(const void* kernel, unsigned most_threads, dim3 grid, dim3 block, std::size_t shared_bytes);
/// Whether all these bytes are in one allocation on the device.
bool on_device(const void* start, std::size_t bytes);
/// Whether the calling thread is capturing, when it may not allocate, copy synchronously or wait.
bool capturing();

}  // namespace harness

using cudaStream_t = harness::stream*;
using cudaGraph_t = harness::graph*;
using cudaGraphExec_t = const harness::graph*;
inline constexpr cudaStream_t cudaStreamLegacy = &harness::legacy_stream;

struct cudaDeviceProp {
    const char* name;
};
struct cudaFuncAttributes {
    std::size_t sharedSizeBytes;
    int ptxVersion;
};
struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    struct {
        int programmaticStreamSerializationAllowed;
    } val;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    std::size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* index);
cudaError_t cudaSetDevice(int index);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int index);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel);
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value);

cudaError_t cudaMalloc(void** start, std::size_t bytes);
cudaError_t cudaFree(void* start);
cudaError_t cudaHostAlloc(void** start, std::size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* start);
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMemsetAsync(void* start, int value, std::size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph);

template <class Kernel>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*entry)(Kernel), const Kernel& kernel) {
    const cudaError_t status = harness::check_launch(reinterpret_cast<const void*>(entry), Kernel::threads,
                                                     config->gridDim, config->blockDim, config->dynamicSmemBytes);
    if (status != cudaSuccess) return status;
    harness::enqueue(config->stream, [shape = *config, entry, kernel] {
        harness::run_grid(shape.gridDim.x, shape.gridDim.y, shape.blockDim.x, shape.dynamicSmemBytes,
                          [&] { entry(kernel); });
    });
    return cudaSuccess;
}
