// Ranks that are threads of one process, so that a split model can be tested without MPI.
#pragma once

#include <weft/expr/collective.hpp>

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::test {

/// Where the threads meet. A rank that has ended breaks every later meeting, so that no test can hang.
class meeting {
public:
    explicit meeting(std::size_t size) : posted_(size) {}
    [[nodiscard]] std::size_t size() const { return posted_.size(); }

    /// Every rank's bytes.
    std::vector<std::vector<std::byte>> swap(std::size_t rank, std::vector<std::byte> own) {
        std::unique_lock lock(mutex_);
        posted_[rank] = std::move(own);
        const std::size_t round = rounds_;
        if (++arrived_ == size()) {
            arrived_ = 0, ++rounds_, last_ = posted_;
            changed_.notify_all();
        }
        changed_.wait(lock, [&] { return rounds_ > round || left_; });
        if (rounds_ == round) throw rank_error("another rank has ended");
        return last_;
    }

    void leave() {
        const std::lock_guard lock(mutex_);
        left_ = true;
        changed_.notify_all();
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::vector<std::byte>> posted_, last_;
    std::size_t arrived_ = 0, rounds_ = 0;
    bool left_ = false;
};

template <class Memory = host_memory>
class thread_rank final : public collectives<Memory> {
public:
    thread_rank(meeting& others, std::size_t index) : others_(others), index_(index) {}

    [[nodiscard]] std::size_t rank() const override { return index_; }
    [[nodiscard]] std::size_t size() const override { return others_.size(); }
    void barrier() override { others_.swap(index_, {}); }
    void broadcast(std::span<std::byte> bytes) override {
        const auto all = others_.swap(index_, {bytes.begin(), bytes.end()});
        if (all[0].size() != bytes.size()) throw rank_error("the ranks broadcast different sizes");
        std::copy(all[0].begin(), all[0].end(), bytes.begin());
    }
    void all_reduce(float* values, std::size_t count, void* /*stream*/) override {
        const std::vector<float> all = gather(values, count);
        std::vector<float> sums(count);
        for (std::size_t i = 0; i < all.size(); ++i) sums[i % count] += all[i];
        Memory::upload(values, sums.data(), count * sizeof(float));
        reduced += count;
    }
    void all_gather(float* values, std::size_t count, void* /*stream*/) override {
        const std::vector<float> all = gather(values + index_ * count, count);
        Memory::upload(values, all.data(), all.size() * sizeof(float));
        gathered += count;
    }

    std::size_t reduced = 0, gathered = 0;  ///< floats that this rank has put in

private:
    std::vector<float> gather(const float* own, std::size_t count) {
        std::vector<std::byte> bytes(count * sizeof(float));
        Memory::download(bytes.data(), own, bytes.size());
        std::vector<float> all(size() * count);
        float* next = all.data();
        for (const auto& part : others_.swap(index_, bytes)) {
            if (part.size() != bytes.size()) throw rank_error("the ranks exchange different sizes");
            host_memory::copy(std::exchange(next, next + count), part.data(), part.size());
        }
        return all;
    }

    meeting& others_;
    std::size_t index_;
};

/// Runs `body` as each rank, and rethrows the first exception.
template <class Memory = host_memory>
void on_ranks(std::size_t size, const std::type_identity_t<std::function<void(thread_rank<Memory>&)>>& body) {
    meeting place(size);
    std::mutex mutex;
    std::exception_ptr first;
    std::vector<std::thread> threads;
    threads.reserve(size);
    for (std::size_t index = 0; index < size; ++index)
        threads.emplace_back([&, index] {
            try {
                thread_rank<Memory> self(place, index);
                body(self);
            } catch (...) {
                const std::lock_guard lock(mutex);
                if (!first) first = std::current_exception();
            }
            place.leave();
        });
    for (std::thread& thread : threads) thread.join();
    if (first) std::rethrow_exception(first);
}

}  // namespace weft::test
