// Devices, memory, streams and graphs, refusing what CUDA documents that it refuses.
#include "runtime.hpp"

#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

namespace {

std::recursive_mutex books;
std::map<const std::byte*, std::size_t> allocations;
std::map<const void*, std::size_t> shared_limits;
harness::totals so_far;
thread_local bool is_capturing = false;
thread_local int chosen_device = 0;

cudaError_t availability() {
    if (harness::current().driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
    return harness::current().devices == 0 ? cudaErrorNoDevice : cudaSuccess;
}

/// For calls that a capture forbids.
cudaError_t readiness() { return is_capturing ? cudaErrorStreamCaptureUnsupported : availability(); }

/// Writes a result, if the call may go on.
template <class T, class Value>
cudaError_t give(T* result, Value value, cudaError_t status = availability()) {
    if (status == cudaSuccess) *result = static_cast<T>(value);
    return status;
}

}  // namespace

harness::totals harness::totals_now() { return so_far; }
bool harness::capturing() { return is_capturing; }

void harness::enqueue(stream* on, std::function<void()> work) {
    if (on->captured != nullptr)
        on->captured->push_back(std::move(work));
    else
        work();
}

bool harness::on_device(const void* start, std::size_t bytes) {
    const std::lock_guard turn(books);
    auto holder = allocations.upper_bound(static_cast<const std::byte*>(start));
    if (holder-- == allocations.begin()) return false;
    return static_cast<const std::byte*>(start) + bytes <= holder->first + holder->second;
}

cudaError_t harness::check_launch(const void* kernel, unsigned most_threads, dim3 grid, dim3 block,
                                  std::size_t shared_bytes) {
    const std::lock_guard turn(books);
    if (grid.x == 0 || grid.x >> 31 != 0 || block.x == 0 || block.x % 32 != 0 || block.x > min(most_threads, 1024U))
        return cudaErrorInvalidConfiguration;
    const auto raised = shared_limits.find(kernel);
    return shared_bytes > (raised != shared_limits.end() ? raised->second : 49152) ? cudaErrorInvalidValue
                                                                                   : cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorStreamCaptureUnsupported ? "not permitted during a capture" : "an invalid call";
}
cudaError_t cudaDriverGetVersion(int* version) { return give(version, harness::current().driver, cudaSuccess); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, harness::current().devices); }
cudaError_t cudaGetDevice(int* index) { return give(index, chosen_device); }
cudaError_t cudaSetDevice(int index) { return give(&chosen_device, index); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*index*/) {
    return give(&properties->name, "the CPU harness");
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*index*/) {
    return which == cudaDevAttrMultiProcessorCount ? give(value, harness::current().multiprocessors)
                                                   : give(value, harness::current().shared_bytes);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
    return give(attributes, cudaFuncAttributes{0, 80});
}
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
    const std::lock_guard turn(books);
    const bool bytes = which == cudaFuncAttributeMaxDynamicSharedMemorySize;
    if (std::cmp_greater(value, bytes ? harness::current().shared_bytes : 100)) return cudaErrorInvalidValue;
    return bytes ? give(&shared_limits[kernel], value) : cudaSuccess;
}

cudaError_t cudaMalloc(void** start, std::size_t bytes) {
    const std::lock_guard turn(books);
    if (readiness() != cudaSuccess) return readiness();
    if (so_far.allocated + bytes > harness::current().memory_bytes || posix_memalign(start, 256, bytes) != 0)
        return cudaErrorMemoryAllocation;
    allocations[static_cast<std::byte*>(std::memset(*start, 0xff, bytes))] = bytes;
    so_far.allocated += bytes;
    ++so_far.allocations;
    return cudaSuccess;
}
cudaError_t cudaFree(void* start) {
    const std::lock_guard turn(books);
    const auto found = allocations.find(static_cast<std::byte*>(start));
    if (found == allocations.end() || is_capturing) std::abort();  // the library cannot report this one
    so_far.allocated -= found->second;
    allocations.erase(found);
    std::free(start);
    return cudaSuccess;
}
cudaError_t cudaHostAlloc(void** start, std::size_t bytes, unsigned /*flags*/) {
    if (readiness() != cudaSuccess) return readiness();
    if (posix_memalign(start, 256, bytes) != 0) return cudaErrorMemoryAllocation;
    std::memset(*start, 0xff, bytes);
    return cudaSuccess;
}
cudaError_t cudaFreeHost(void* start) {
    std::free(start);
    return cudaSuccess;
}
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
    *total = harness::current().memory_bytes;
    return give(free, *total - so_far.allocated);
}
cudaError_t cudaMemsetAsync(void* start, int value, std::size_t bytes, cudaStream_t /*stream*/) {
    if (!harness::on_device(start, bytes)) return cudaErrorInvalidValue;
    std::memset(start, value, bytes);
    return readiness();
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t /*stream*/) {
    const std::lock_guard turn(books);
    if (harness::on_device(to, bytes) != (kind != cudaMemcpyDeviceToHost) ||
        harness::on_device(from, bytes) != (kind != cudaMemcpyHostToDevice))
        return cudaErrorInvalidValue;
    if (kind == cudaMemcpyHostToDevice) so_far.uploaded += bytes;
    if (kind == cudaMemcpyDeviceToHost) so_far.downloaded += bytes;
    std::memcpy(to, from, bytes);
    return readiness();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    if (availability() == cudaSuccess) *stream = new harness::stream{flags};
    return availability();
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    delete stream;
    return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return readiness(); }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    // CUDA allows a blocking stream too, but any thread's use of the legacy stream would then spoil the capture.
    if (stream->flags != cudaStreamNonBlocking || is_capturing) return cudaErrorStreamCaptureUnsupported;
    stream->captured = new harness::graph;
    is_capturing = true;
    return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    is_capturing = false;
    return give(graph, std::exchange(stream->captured, nullptr));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
    return give(ready, new harness::graph(*graph));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t /*stream*/) {
    for (const auto& work : *graph) work();
    return readiness();
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaGraphExecDestroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    delete graph;
    return cudaSuccess;
}
