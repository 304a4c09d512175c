// Sums and joins over the ranks that share a model, and what a transport must provide for them.
#pragma once

#include <weft/expr/kernel.hpp>

#include <span>

namespace weft {

/// One process's link to the others. Every rank must make the same calls in the same order, from one thread at a time.
/// A call throws rank_error if another rank has failed.
class rank_group {
public:
    rank_group() = default;
    rank_group(const rank_group&) = delete;
    rank_group& operator=(const rank_group&) = delete;
    virtual ~rank_group() = default;

    [[nodiscard]] virtual std::size_t rank() const = 0;
    [[nodiscard]] virtual std::size_t size() const = 0;
    /// Copies rank 0's bytes, in host memory, over every other rank's. It waits for as long as rank 0 takes.
    virtual void broadcast(std::span<std::byte> bytes) = 0;
    /// Returns when every rank has called it, however long that takes.
    virtual void barrier() = 0;
};

/// A group that can also combine floats in one memory space. `stream` is the executor's, and null on the host.
template <class Memory>
class collectives : public rank_group {
public:
    /// Replaces the values by their sums over the ranks, with the same bits on every rank.
    virtual void all_reduce(float* values, std::size_t count, void* stream) = 0;
    /// `values` is [size(), count]. Each rank has filled its own row, and gets all the others.
    virtual void all_gather(float* values, std::size_t count, void* stream) = 0;
};

namespace detail {

/// Argument: this rank's x, of n elements. An executor evaluates it at `out + own_offset(n)`, and then calls
/// `run(out, n, stream)`.
template <class Memory>
struct collective_op : dense_op {
    using memory = Memory;
    collectives<Memory>* ranks;
    bool gathers;

    [[nodiscard]] bool passes_through() const { return ranks == nullptr; }
    [[nodiscard]] std::size_t own_offset(std::size_t n) const {
        return ranks != nullptr && gathers ? ranks->rank() * n : 0;
    }
    void run(float* out, std::size_t n, void* stream) const {
        if (ranks == nullptr) return;
        if (gathers)
            ranks->all_gather(out, n, stream);
        else
            ranks->all_reduce(out, n, stream);
    }
    bool operator==(const collective_op&) const = default;
};

}  // namespace detail
}  // namespace weft
