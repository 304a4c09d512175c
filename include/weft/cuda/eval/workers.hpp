// What a kernel of one's own works with on a GPU: a block of threads, and for a dense kernel the executor's queue.
#pragma once

#include <weft/cuda/engine.hpp>
#include <weft/cuda/eval/terms.hpp>

namespace weft {

/// A block of threads, all of which run the same kernel function. Every one of them must make the same calls.
struct cuda_block {
    /// Calls body(i) for each i below n, each on one of the threads. The same i always goes to the same thread.
    template <class Body>
    WEFT_DEVICE void for_each(std::size_t n, const Body& body) const {
        for (std::size_t i = threadIdx.x; i < n; i += blockDim.x) body(i);
    }
    /// The sum of value(i) for each i below n, which every thread gets.
    template <class Value>
    [[nodiscard]] WEFT_DEVICE float sum(std::size_t n, const Value& value) const {
        return fold(detail::cuda::plus{}, n, value);
    }
    /// The same for the greatest, which is NaN if any is.
    template <class Value>
    [[nodiscard]] WEFT_DEVICE float max(std::size_t n, const Value& value) const {
        return fold(detail::cuda::greater{}, n, value);
    }
    /// Waits until every thread has come here, and sees what they have written.
    WEFT_DEVICE void wait() const { __syncthreads(); }

private:
    template <class Combine, class Value>
    [[nodiscard]] WEFT_DEVICE float fold(Combine combine, std::size_t n, const Value& value) const {
        float own = Combine::identity;
        for_each(n, [&](std::size_t i) { own = combine(own, value(i)); });
        return detail::cuda::over_block(own, combine);
    }
};

namespace detail::cuda {

/// Whole warps for a row of `size`, with about four elements for each thread.
inline std::size_t threads_for_row(std::size_t size) {
    return std::clamp<std::size_t>(round_up(size / 4, warp_size), warp_size, 1024);
}

template <class Body>
struct each_thread_kernel : kernel_base {
    packed_op<Body> body;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() < count) body.get()(thread_in_grid());
    }
};

template <class Body>
struct each_block_kernel : kernel_base {
    packed_op<Body> body;

    WEFT_DEVICE void operator()() const { body.get()(std::size_t{blockIdx.x}, cuda_block{}); }
};

/// to = x, whatever they share. `to` is not empty.
template <class View, class X>
void assign_on(engine& gpu, const View& to, const X& x);

}  // namespace detail::cuda

/// The stream and scratch of the executor that is running a dense kernel. It is an executor itself, so the kernel may
/// also say `y.on(workers) = expression`. A body is a `__device__` lambda, or a trivially copyable struct with such a
/// call operator.
class cuda_workers {
public:
    using memory = device_memory;

    /// Internal.
    explicit cuda_workers(detail::cuda::engine& gpu) : gpu_(gpu) {}

    /// A view of uninitialised elements, which last for all the work that the kernel queues.
    template <class T, std::size_t... Extents, std::integral... Sizes>
    [[nodiscard]] basic_view<T, device_memory, Extents...> scratch(Sizes... sizes) {
        const auto all = detail::make_shape<Extents...>(sizes...);
        return {gpu_.scratch.take<block_t<T>>(detail::element_count(all) / block_size<T>), all};
    }

    /// Queues body(index) for each index below `count`, with a thread for each.
    template <class Body>
    void for_each(std::size_t count, const Body& body) {
        using launched = detail::cuda::each_thread_kernel<Body>;
        gpu_.work.launch_threads(launched{{}, detail::cuda::packed_op<Body>(body), count}, count);
    }

    /// Queues body(index, cuda_block) for each index below `count`, with a block for each.
    template <class Body>
    void for_each_block(std::size_t count, const Body& body) {
        using launched = detail::cuda::each_block_kernel<Body>;
        gpu_.work.launch(launched{{}, detail::cuda::packed_op<Body>(body)},
                         {count, launched::threads, detail::cuda::over_block_bytes});
    }

    /// The stream, with all the work so far on it, for launches of your own. The rest of a step then has no graph.
    [[nodiscard]] cudaStream_t stream() {
        gpu_.work.release();
        return gpu_.work.stream;
    }

    /// Internal: what `y.on(workers) = x` calls.
    template <class View, class Node>
    void assign(const View& to, const Node& from) {
        detail::cuda::assign_on(gpu_, to, from);
    }

private:
    detail::cuda::engine& gpu_;
};

}  // namespace weft
