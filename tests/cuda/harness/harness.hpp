// A GPU made of fibers, on which the library's own kernel sources run. This folder's headers stand in for CUDA's.
//
// Blocks run one after another. A warp runs until its block's next barrier before another warp starts, and a lane until
// its warp's next shuffle, so a missing barrier shows as a wrong result. Shared memory starts as NaNs, and what a
// launch did not ask for is poisoned for ASan. Threads that disagree about a barrier end the program.
#pragma once

#include <cstddef>
#include <functional>

#define WEFT_CUDA_HARNESS 1

namespace harness {

struct settings {
    bool shuffled = false;     ///< the order of blocks, warps and lanes; WEFT_THREAD_ORDER=shuffled sets it
    int skipped_barrier = -1;  ///< each thread's nth __syncthreads does nothing
    int driver = 13000, devices = 2, multiprocessors = 3;
    std::size_t memory_bytes = std::size_t{1} << 30, shared_bytes = std::size_t{99} * 1024;
};

settings& current();

/// Changes the settings until the end of its scope.
struct changed {
    explicit changed(const std::function<void(settings&)>& change) { change(current()); }
    changed(const changed&) = delete;
    changed& operator=(const changed&) = delete;
    ~changed() { current() = before; }

    settings before = current();
};

/// Totals of what has crossed between the host and the device, and of the memory in use.
struct totals {
    std::size_t uploaded = 0, downloaded = 0, allocated = 0, allocations = 0;
};
totals totals_now();

/// Calls `thread` for each thread of a grid.
void run_grid(unsigned blocks, unsigned layers, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& thread);

void block_barrier();
/// Waits for the warp, and gives the value that lane `from` came with.
float exchange(float value, unsigned from);

}  // namespace harness
