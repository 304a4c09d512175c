// Lists of launches, and a cache that turns a list that comes again into a CUDA graph.
#pragma once

#include <weft/cuda/runtime.hpp>

#include <algorithm>
#include <cstring>
#include <vector>

namespace weft::detail::cuda {

/// Calls as bytes, so that two lists are the same work exactly if they are the same bytes.
class call_list {
public:
    /// A Call is trivially copyable, and takes the stream to put its work on.
    template <class Call>
    void add(const Call& call) {
        static_assert(std::is_trivially_copyable_v<Call>, "weft: what a kernel holds must be trivially copyable");
        const header head{sizeof call, [](const std::byte* stored, cudaStream_t stream) {
                              alignas(Call) std::array<std::byte, sizeof(Call)> aligned;
                              std::memcpy(aligned.data(), stored, sizeof(Call));
                              (*reinterpret_cast<const Call*>(aligned.data()))(stream);
                          }};
        append(&head, sizeof head);
        append(&call, sizeof call);
        ++size_;
    }

    void run(cudaStream_t stream) const {
        header head{};
        for (std::size_t at = 0; at < bytes_.size(); at += sizeof head + head.bytes) {
            std::memcpy(&head, &bytes_[at], sizeof head);
            head.run(&bytes_[at + sizeof head], stream);
        }
    }

    void clear() { bytes_.clear(), size_ = 0; }
    [[nodiscard]] std::size_t size() const { return size_; }
    bool operator==(const call_list& other) const {
        return bytes_.size() == other.bytes_.size() &&
               std::memcmp(bytes_.data(), other.bytes_.data(), bytes_.size()) == 0;
    }

private:
    struct header {
        std::size_t bytes;
        void (*run)(const std::byte* stored, cudaStream_t stream);
    };

    [[gnu::noinline]] void append(const void* from, std::size_t count) {
        bytes_.insert(bytes_.end(), static_cast<const std::byte*>(from), static_cast<const std::byte*>(from) + count);
    }

    std::vector<std::byte> bytes_;
    std::size_t size_ = 0;
};

class graph_cache {
public:
    /// Runs the calls, and says whether that was as a graph. A list is captured the second time that it is seen.
    bool run(const call_list& calls, cudaStream_t stream) {
        // Lists come in the same order each time, so the search starts after the last one.
        std::size_t passed = 0;
        while (passed < entries_.size() && entries_[(next_ + passed) % entries_.size()].calls != calls) ++passed;
        if (passed == entries_.size()) {
            if (entries_.size() == most_entries) entries_.clear();
            entries_.push_back({calls, nullptr});
            calls.run(stream);
            return false;
        }
        next_ = (next_ + passed) % entries_.size();
        auto& graph = entries_[next_++].graph;
        if (!graph) graph = capture(calls);
        check(cudaGraphLaunch(graph.get(), stream), "cudaGraphLaunch");
        return true;
    }

private:
    using executable = owned<cudaGraphExec_t, cudaGraphExecDestroy>;
    struct entry {
        call_list calls;
        executable graph;
    };
    static constexpr std::size_t most_entries = 1024;  // a step is about 4 lists, or among ranks 2 for each layer

    /// On a stream that does not block, and in the thread's own mode, so that other threads may go on using CUDA.
    executable capture(const call_list& calls) {
        if (!capturing_) capturing_ = make_stream(cudaStreamNonBlocking);
        check(cudaStreamBeginCapture(capturing_.get(), cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
        std::exception_ptr failure;
        try {
            calls.run(capturing_.get());
        } catch (...) {
            failure = std::current_exception();  // the capture must end all the same
        }
        cudaGraph_t captured = nullptr;
        const cudaError_t status = cudaStreamEndCapture(capturing_.get(), &captured);
        const owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
        if (failure) std::rethrow_exception(failure);
        check(status, "cudaStreamEndCapture");
        cudaGraphExec_t ready = nullptr;
        check(cudaGraphInstantiateWithFlags(&ready, graph.get(), 0), "cudaGraphInstantiateWithFlags");
        return executable(ready);
    }

    std::vector<entry> entries_;
    std::size_t next_ = 0;
    owned_stream capturing_;
};

}  // namespace weft::detail::cuda
