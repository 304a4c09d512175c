// Collects launches, and gives them to a stream: one by one, or as graphs that can be replayed.
//
// A graph holds its kernels' arguments, so whatever changes from token to token (ids, positions, where each sequence's
// state lies) goes through the table: device memory that is written by one copy before the launches that read it.
#pragma once

#include <weft/cuda/graphs.hpp>
#include <weft/cuda/memory.hpp>
#include <weft/cuda/primitives.hpp>

#include <unordered_map>
#include <utility>

namespace weft::detail::cuda {

struct launch_shape {
    std::size_t blocks, threads, shared_bytes = 0, layers = 1;  // the grid is blocks x layers
};

template <class Kernel>
struct launch_call {
    unsigned blocks, layers, threads, shared_bytes;
    std::size_t overlaps;
    Kernel kernel;

    void operator()(cudaStream_t stream) const {
        cudaLaunchAttribute early{};
        early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config{dim3(blocks, layers),           dim3(threads), shared_bytes, stream, &early,
                                        static_cast<unsigned>(overlaps)};
        check(cudaLaunchKernelEx(&config, run<Kernel>, kernel), "cudaLaunchKernelEx");
    }
};

struct copy_words_kernel : kernel_base {
    unsigned* to;
    const unsigned* from;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() < count) to[thread_in_grid()] = from[thread_in_grid()];
    }
};

class queue final : public held_work {
public:
    explicit queue(cudaStream_t own) : stream(own) {}

    cudaStream_t const stream;
    const device_limits device;
    std::size_t launches = 0, replayed_launches = 0;

    /// Runs `body`, and then all that it launched. With `as_graph`, launches that have been seen before are replayed.
    /// A call inside another is part of it.
    template <class Body>
    void collect(bool as_graph, const Body& body) {
        if (current == this) return body();
        begin(as_graph);
        try {
            body();
        } catch (...) {
            replays_ = false;
            end();
            throw;
        }
        end();
    }

    /// Whether launches are being held back for a graph, so that nothing should wait for their results.
    [[nodiscard]] bool replays() const { return replays_; }

    /// Throws shape_error past the device's limits.
    template <class Kernel>
    void launch(const Kernel& kernel, const launch_shape& shape) {
        static_assert(sizeof kernel <= 4096,
                      "weft: the expression is too large for one kernel; assign part of it first");
        if (shape.blocks == 0) return;
        const bool overlaps = prepare(reinterpret_cast<const void*>(run<Kernel>), shape);
        calls_.add(launch_call<Kernel>{static_cast<unsigned>(shape.blocks), static_cast<unsigned>(shape.layers),
                                       static_cast<unsigned>(shape.threads), static_cast<unsigned>(shape.shared_bytes),
                                       overlaps, kernel});
        ++launches;
        if (calls_.size() < segment_) return;
        segment_ *= 4;
        submit();
    }

    /// A thread for each of `count` things, and a few beyond them.
    template <class Kernel>
    void launch_threads(const Kernel& kernel, std::size_t count) {
        launch(kernel, {divide_up(count, Kernel::threads), Kernel::threads});
    }

    /// Calls work(stream) between two graphs.
    void between_graphs(const auto& work) {
        submit();
        ++launches;
        work(stream);
    }

    /// Where get(0) ... get(count - 1) will be on the device, for the next launch.
    template <class Get>
    auto publish(std::size_t count, const Get& get) {
        using entry = decltype(get(count));
        const std::size_t offset = reserve(count * sizeof(entry));
        for (std::size_t i = 0; i < count; ++i) {
            const entry value = get(i);
            std::memcpy(&mirror_[offset + i * sizeof value], &value, sizeof value);
        }
        return reinterpret_cast<const entry*>(table_.data() + offset);
    }

    /// For work that goes to the stream directly. What follows it is not replayed either.
    void release() override {
        replays_ = false;
        submit();
    }

private:
    // The first graph of a step is short, so that the device starts while the host describes the rest.
    static constexpr std::size_t first_segment = 12;
    // CUDA returns at once from a copy of up to 64 KB, even from ordinary memory.
    static constexpr std::size_t usual_table_bytes = 65536;

    [[gnu::noinline]] void begin(bool as_graph) {
        release_current();
        check(cudaSetDevice(device.index), "cudaSetDevice");
        outer_ = std::exchange(current, this);
        replays_ = as_graph;
        segment_ = first_segment;
        sent_ = used_ = 0;
    }

    [[gnu::noinline]] void end() {
        current = outer_;
        if (!failure_) try {
                submit();
            } catch (...) {  // it is in failure_
            }
        calls_.clear();
        replays_ = false;
        if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    }

    [[gnu::noinline]] void submit() {
        try {
            if (sent_ < used_)
                check(cudaMemcpyAsync(table_.data() + sent_, &mirror_[sent_], used_ - sent_, cudaMemcpyHostToDevice,
                                      stream),
                      "cudaMemcpyAsync");
            sent_ = used_;
            if (!replays_ || calls_.size() == 0)
                calls_.run(stream);
            else if (graphs_.run(calls_, stream))
                replayed_launches += calls_.size();
            calls_.clear();
        } catch (...) {
            calls_.clear();
            failure_ = std::current_exception();
            throw;
        }
    }

    [[gnu::noinline]] std::size_t reserve(std::size_t bytes) {
        bytes = round_up(bytes, 16);
        if (used_ + bytes > mirror_.size()) {
            submit();
            sent_ = used_ = 0;
        }
        if (bytes > mirror_.size()) {
            const std::size_t size = std::max(bytes, usual_table_bytes);
            table_ = buffer<device_memory>(size);
            mirror_.resize(size);
        }
        return std::exchange(used_, used_ + bytes);
    }

    bool take_upload(void* to, const void* from, std::size_t bytes) override {
        if (!replays_ || bytes > usual_table_bytes / 4 || (reinterpret_cast<std::uintptr_t>(to) | bytes) % 4 != 0)
            return false;
        const unsigned* words = publish(bytes / 4, [&](std::size_t i) {
            unsigned word = 0;
            std::memcpy(&word, static_cast<const std::byte*>(from) + 4 * i, 4);
            return word;
        });
        launch_threads(copy_words_kernel{{}, static_cast<unsigned*>(to), words, bytes / 4}, bytes / 4);
        return true;
    }

    /// Checks a launch, and says whether its kernel was compiled to wait for the one before.
    [[gnu::noinline]] bool prepare(const void* kernel, const launch_shape& shape) {
        if (shape.blocks > std::size_t{std::numeric_limits<int>::max()} || shape.layers > 65535)
            fail<shape_error>("CUDA: the work needs ", shape.blocks * shape.layers,
                              " blocks, which is more than one grid holds");
        if (shape.shared_bytes > device.shared_bytes)
            fail<shape_error>("CUDA: the work needs ", shape.shared_bytes,
                              " bytes of shared memory, but this device's ", "blocks have ", device.shared_bytes);
        if (const auto known = overlaps_.find(kernel); known != overlaps_.end()) return known->second;
        cudaFuncAttributes compiled{};
        check(cudaFuncGetAttributes(&compiled, kernel), "cudaFuncGetAttributes");
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   static_cast<int>(device.shared_bytes - compiled.sharedSizeBytes)),
              "cudaFuncSetAttribute");
        // Kernels can share a multiprocessor only if they divide its memory between cache and blocks in the same way.
        constexpr int shared_percent = 57;
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, shared_percent),
              "cudaFuncSetAttribute");
        return overlaps_[kernel] = compiled.ptxVersion >= 90;
    }

    call_list calls_;
    graph_cache graphs_;
    std::size_t segment_ = first_segment;
    bool replays_ = false;
    held_work* outer_ = nullptr;
    std::exception_ptr failure_;
    std::unordered_map<const void*, bool> overlaps_;

    buffer<device_memory> table_;
    std::vector<std::byte> mirror_;
    std::size_t used_ = 0, sent_ = 0;
};

}  // namespace weft::detail::cuda
