// Finds the greatest few of each row.
#pragma once

#include <weft/cuda/eval/workers.hpp>
#include <weft/expr/axes/top_k.hpp>

namespace weft::detail::cuda {

/// Writes [rows, k] values if T is f32, and otherwise their indices. A block takes a row, and in each of k rounds finds
/// the greatest key below the last one.
template <class T>
struct top_k_kernel : kernel_base {
    static constexpr unsigned threads = 1024;
    static constexpr std::size_t shared_bytes = warp_size * sizeof(std::uint64_t);

    const float* x;
    T* out;
    std::size_t columns, k;

    WEFT_DEVICE void operator()() const {
        const float* row = x + blockIdx.x * columns;
        std::uint64_t last = 0;
        for (std::size_t j = 0; j < k; ++j) {
            std::uint64_t best = 0;
            for (unsigned i = threadIdx.x; i < columns; i += blockDim.x) {
                const std::uint64_t key = top_k_key(row[i], i);
                if (key > best && (j == 0 || key < last)) best = key;
            }
            last = greatest_in_block(best);
            if (threadIdx.x > 0) continue;
            if constexpr (std::same_as<T, f32>)
                out[blockIdx.x * k + j] = row[index_in_key(last)];
            else
                out[blockIdx.x * k + j] = static_cast<T>(index_in_key(last));
        }
    }

private:
    static WEFT_DEVICE std::uint64_t greatest_in_warp(std::uint64_t key) {
        WEFT_DEVICE_UNROLL
        for (int distance = warp_size / 2; distance > 0; distance /= 2) {
            const int high = __shfl_xor_sync(whole_warp, static_cast<int>(key >> 32), distance);
            const int low = __shfl_xor_sync(whole_warp, static_cast<int>(key), distance);
            const std::uint64_t other = std::uint64_t{static_cast<unsigned>(high)} << 32 | static_cast<unsigned>(low);
            if (other > key) key = other;
        }
        return key;
    }

    static WEFT_DEVICE std::uint64_t greatest_in_block(std::uint64_t key) {
        key = greatest_in_warp(key);
        if (blockDim.x == warp_size) return key;
        auto* of_warps = shared<std::uint64_t>();
        if (lane() == 0) of_warps[warp()] = key;
        __syncthreads();
        key = lane() < blockDim.x / warp_size ? of_warps[lane()] : 0;
        __syncthreads();  // the next round writes the same places
        return greatest_in_warp(key);
    }
};

}  // namespace weft::detail::cuda
