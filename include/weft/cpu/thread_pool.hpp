// Workers that persist, spin briefly, then sleep.
#pragma once

#include <weft/core/system.hpp>
#include <weft/cpu/simd/simd.hpp>

#include <atomic>
#include <cstdint>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Runs numbered tasks on the calling thread and on threads - 1 others. A run waits for its tasks, not for the
/// workers, so one that the system has put aside holds nobody up. One thread at a time may call run.
class thread_pool {
public:
    thread_pool() = default;
    explicit thread_pool(std::size_t threads) {
        try {
            for (std::size_t id = 1; id < threads; ++id) workers_.emplace_back([this, id] { serve(id); });
        } catch (const std::system_error& problem) {
            stop();
            fail<error>("cannot start ", threads, " threads: ", problem.what());
        }
    }
    thread_pool(const thread_pool&) = delete;
    thread_pool& operator=(const thread_pool&) = delete;
    ~thread_pool() { stop(); }

    [[nodiscard]] std::size_t size() const { return workers_.size() + 1; }

    /// Calls task(index, thread) for each index below `count`, and rethrows the first exception.
    template <class Task>
    void run(std::size_t count, const Task& task) {
        run(count, &task, [](const void* state, std::size_t index, std::size_t thread) {
            (*static_cast<const Task*>(state))(index, thread);
        });
    }

private:
    using call = void (*)(const void* state, std::size_t index, std::size_t thread);

    [[gnu::noinline]] void run(std::size_t count, const void* state, call task) {
        if (count <= 1 || workers_.empty()) {
            for (std::size_t index = 0; index < count; ++index) task(state, index, 0);
            return;
        }
        task_ = task;
        state_ = state;
        count_ = count;
        finished_.store(0, std::memory_order_relaxed);
        unclaimed_.store(count - 1);
        if (sleepers_.load() > 0) wake();
        perform(0, 0);
        std::size_t mine = 1;
        while (perform_next(0)) ++mine;
        for (std::size_t spins = 0; finished_.load(std::memory_order_acquire) + mine < count; ++spins) relax(spins);
        if (failed_.load(std::memory_order_relaxed)) {
            failed_.store(false, std::memory_order_relaxed);
            std::rethrow_exception(std::exchange(failure_, nullptr));
        }
    }

    /// The run's fields are read only after a claim, and the run cannot end before that task does.
    bool perform_next(std::size_t thread) {
        std::size_t left = unclaimed_.load(std::memory_order_relaxed);
        while (left > 0) {
            if (unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire,
                                                 std::memory_order_relaxed)) {
                perform(count_ - left, thread);
                return true;
            }
        }
        return false;
    }

    void perform(std::size_t index, std::size_t thread) noexcept {
        try {
            task_(state_, index, thread);
        } catch (...) {
            if (!failed_.exchange(true)) failure_ = std::current_exception();
        }
    }

    static constexpr std::size_t busy_spins = 512;  // some 20 microseconds: the gaps within a layer

    static void relax(std::size_t spins) {
        if (spins < busy_spins)
            simd::pause();
        else
            std::this_thread::yield();  // with more threads than cores, the awaited one may need this core
    }

    void serve(std::size_t thread) {
        constexpr std::int64_t patience = 2'000'000;  // outlasts the sampling between two tokens
        std::int64_t idle_since = 0;
        for (std::size_t spins = 0; !stopping_.load(std::memory_order_relaxed); ++spins) {
            std::size_t done = 0;
            while (perform_next(thread)) ++done;
            if (done > 0) {
                finished_.fetch_add(done, std::memory_order_release);
                spins = 0;
            }
            relax(spins);
            if (spins == busy_spins) idle_since = steady_nanoseconds();
            if (spins > busy_spins && steady_nanoseconds() - idle_since > patience) {
                sleep();
                spins = 0;
            }
        }
    }

    void sleep() {
        const std::uint32_t rings = bell_.load();
        sleepers_.fetch_add(1);
        if (unclaimed_.load() == 0 && !stopping_.load()) bell_.wait(rings);
        sleepers_.fetch_sub(1);
    }

    void wake() {
        bell_.fetch_add(1);
        bell_.notify_all();
    }

    void stop() {
        if (workers_.empty()) return;
        stopping_.store(true);
        wake();
        for (std::thread& worker : workers_) worker.join();
    }

    std::vector<std::thread> workers_;
    std::exception_ptr failure_;
    std::atomic<bool> failed_{false}, stopping_{false};
    std::atomic<std::uint32_t> sleepers_{0}, bell_{0};
    // A worker gets the whole run in the one cache line that it spins on.
    alignas(simd::line_bytes) std::atomic<std::size_t> unclaimed_{0};
    call task_ = nullptr;
    const void* state_ = nullptr;
    std::size_t count_ = 0;
    alignas(simd::line_bytes) std::atomic<std::size_t> finished_{0};
};

}  // namespace weft::detail::inline WEFT_ISA
