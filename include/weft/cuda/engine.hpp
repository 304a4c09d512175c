// The queue, scratch and settings that every GPU kernel works with.
#pragma once

#include <weft/core/arena.hpp>
#include <weft/cuda/matmul/blas.hpp>
#include <weft/cuda/queue.hpp>
#include <weft/expr/linear.hpp>

namespace weft::detail::cuda {

using device_arena = basic_arena<device_memory>;

struct engine {
    explicit engine(cudaStream_t stream = cudaStreamLegacy, activation_dtype activation = activation_dtype::int8)
        : work(stream), activations(activation) {}

    queue work;
    device_arena scratch;
    blas products;
    activation_dtype activations;
    std::size_t temporaries = 0;
    buffer<device_memory> arrivals;  // counters for blocks that meet, which kernels leave at 0
};

}  // namespace weft::detail::cuda
