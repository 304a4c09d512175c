// The CUDA executor, and the device's default for assignments that name none.
#pragma once

#include <weft/cuda/attention/kernels.hpp>
#include <weft/cuda/eval/kernels/axes.hpp>
#include <weft/cuda/eval/kernels/collective.hpp>
#include <weft/cuda/eval/kernels/creation.hpp>
#include <weft/cuda/eval/kernels/elementwise.hpp>
#include <weft/cuda/eval/kernels/functions.hpp>
#include <weft/cuda/eval/kernels/gather.hpp>
#include <weft/cuda/eval/kernels/indexing.hpp>
#include <weft/cuda/eval/kernels/logic.hpp>
#include <weft/cuda/eval/kernels/norms.hpp>
#include <weft/cuda/eval/kernels/plain_products.hpp>
#include <weft/cuda/eval/kernels/reduce.hpp>
#include <weft/cuda/eval/kernels/rope.hpp>
#include <weft/cuda/eval/kernels/shapes.hpp>
#include <weft/cuda/eval/kernels/vectors.hpp>
#include <weft/cuda/experts/kernels.hpp>
#include <weft/cuda/recurrence/causal_conv.hpp>
#include <weft/cuda/recurrence/delta_rule.hpp>
#include <weft/cuda/recurrence/mamba2.hpp>
#include <weft/cuda/recurrence/wkv.hpp>
#include <weft/tensor/scratch.hpp>

#include <mutex>

namespace weft {

/// Settings for a cuda_executor.
struct cuda_options {
    /// With float32, every product is in f32. Otherwise a few rows meet quantised weights as int8, and many rows meet
    /// all but f32 weights as f16.
    activation_dtype activations = activation_dtype::int8;
};

/// Running totals of an executor's work.
struct cuda_counters {
    std::size_t allocations = 0;        ///< times that scratch memory had to grow
    std::size_t scratch_bytes = 0;      ///< the most scratch in use at once
    std::size_t temporaries = 0;        ///< parts of expressions that were evaluated into scratch
    std::size_t launches = 0;           ///< kernels, products by cuBLAS and collectives
    std::size_t replayed_launches = 0;  ///< those of them that ran as part of a CUDA graph
};

/// Owns a stream and scratch memory on the calling thread's device, and evaluates expressions with them:
/// `y.on(gpu) = expression`. A statement returns once its work is queued, and copies to the host wait for it.
/// Several threads may share one; their calls then take turns. Every call may throw cuda_error.
class cuda_executor {
    using turn = std::lock_guard<std::recursive_mutex>;

public:
    using memory = device_memory;

    explicit cuda_executor(const cuda_options& options = {})
        : stream_(detail::cuda::make_stream(cudaStreamDefault)),
          engine_(stream_.get(), options.activations),
          overflows_(detail::cuda::make_pinned<detail::cuda::cache_overflows>()) {}

    [[nodiscard]] activation_dtype activations() const { return engine_.activations; }

    /// The stream, with all the work so far on it, for kernels of your own.
    [[nodiscard]] cudaStream_t stream() {
        const turn held(mutex_);
        engine_.work.release();
        return stream_.get();
    }

    /// Waits for all the work so far, and throws if any of it failed: value_error if a key or value was too large for
    /// the cache that it was appended to.
    void synchronize() {
        const turn held(mutex_);
        detail::cuda::check(cudaStreamSynchronize(stream()), "cudaStreamSynchronize");
        may_have_overflowed_ = false;
        const auto seen = std::exchange(*overflows_, {});
        if (seen.in_f16 != 0) detail::fail_cache_overflow(kv_dtype::float16);
        if (seen.in_q8 != 0) detail::fail_cache_overflow(kv_dtype::q8);
    }

    /// Internal: what a model's `forward` calls before it commits. It waits only after appends that can overflow.
    void check_appends() {
        const turn held(mutex_);
        if (may_have_overflowed_) synchronize();
    }

    [[nodiscard]] cuda_counters counters() {
        const turn held(mutex_);
        return {engine_.scratch.chunks(), engine_.scratch.peak_bytes(), engine_.temporaries, engine_.work.launches,
                engine_.work.replayed_launches};
    }

    /// A view of uninitialised elements, with a size for every axis or for each dyn axis. They are given back at the
    /// end of its scope. It cannot be moved, and other threads wait for the executor while it lives.
    template <class T, std::size_t... Extents, std::integral... Sizes>
    [[nodiscard]] detail::scratch_view<T, memory, Extents...> scratch(Sizes... sizes) {
        return {mutex_, engine_.scratch, detail::make_shape<Extents...>(sizes...)};
    }

    /// Calls `body`, and runs its statements as CUDA graphs if the same ones, on the same memory, have run before.
    /// Small uploads may differ from run to run. Anything that needs results early (a download, freeing a tensor, or
    /// cuBLAS) is still right, and leaves the rest without a graph. Ids and indices are not checked: a bad one reads
    /// zeros from weights or integers and otherwise NaN, and adds nothing. A model's `forward` calls this for each
    /// step.
    template <std::invocable Body>
    void as_graph(const Body& body) {
        const turn held(mutex_);
        engine_.work.collect(true, body);
    }

    /// Internal: what `y.on(executor) = x` and `cache.append(executor, k, v)` call, once the shapes have been checked.
    template <class View, class Node>
    void assign(const View& to, const Node& from) {
        const turn held(mutex_);
        engine_.work.collect(false, [&] { detail::cuda::assign_on(engine_, to, from); });
    }
    template <class Keys, class Values>
    void append(const detail::cached_sequences& cache, const Keys& keys, const Values& values) {
        const turn held(mutex_);
        for (std::size_t i = 0; i < cache.count && !may_have_overflowed_; ++i) {
            const kv_dtype type = cache[i].layout.type;
            may_have_overflowed_ = type == kv_dtype::float16 || type == kv_dtype::q8;
        }
        engine_.work.collect(false, [&] { detail::cuda::append_rows(engine_, cache, keys, values, overflows_.get()); });
    }

private:
    std::recursive_mutex mutex_;
    detail::cuda::owned_stream stream_;
    detail::cuda::engine engine_;
    detail::cuda::pinned<detail::cuda::cache_overflows> overflows_;
    bool may_have_overflowed_ = false;
};

template <>
struct detail::backend<device_memory> {
    template <class View, class Node>
    static void assign(const View& to, const Node& from, activation_dtype activations = activation_dtype::int8) {
        cuda::engine once(cudaStreamLegacy, activations);
        once.work.collect(false, [&] { cuda::assign_on(once, to, from); });
    }

    template <class T>
    static weight_storage pack(const basic_view<const T, device_memory, dyn, dyn>& matrix) {
        if (!matrix.is_contiguous()) return pack<T>(basic_tensor<T, device_memory, dyn, dyn>(matrix));
        const std::size_t row_bytes = matrix.extent(1) / block_size<T> * sizeof(block_t<T>);
        const buffer<host_memory> blocks(matrix.extent(0) * row_bytes);
        device_memory::download(blocks.data(), matrix.data(), blocks.size());
        return pack_rows<T>(matrix.extent(0), matrix.extent(1), nullptr, [&](std::size_t row, std::span<std::byte> to) {
            host_memory::copy(to.data(), blocks.data() + row * row_bytes, row_bytes);
        });
    }

    /// For loaders: see cuda::pack_weights.
    template <class T>
    // NOLINTNEXTLINE(performance-unnecessary-value-param): `order` is moved
    static weight_storage pack_rows(std::size_t rows, std::size_t columns, std::shared_ptr<const column_order> order,
                                    const std::function<void(std::size_t, std::span<std::byte>)>& fill,
                                    std::size_t threads = 0) {
        return cuda::pack_weights(cuda::device_format_of<T>, rows, columns, std::move(order), fill, threads);
    }
};

}  // namespace weft
