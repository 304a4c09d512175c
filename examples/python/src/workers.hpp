// An executor that survives fork().
#pragma once

#include <weft/cpu/executor.hpp>

#include <pthread.h>

#include <memory>

namespace py {

/// A child process has none of its parent's threads, and one of them may have held the executor's lock. So a child
/// builds a new executor in the same place, where sessions still find it, and never destroys the old one.
class workers {
public:
    explicit workers(const weft::cpu_options& options) : options_(options), cpu_(options) {}
    workers(const workers&) = delete;
    workers& operator=(const workers&) = delete;
    ~workers() {
        if (born_ == forks()) std::destroy_at(&cpu_);
    }

    /// Call this with the GIL held, before each use of the executor.
    void prepare() {
        if (born_ == forks()) return;
        std::construct_at(&cpu_, options_);
        born_ = forks();
    }

    weft::cpu_executor& cpu() { return cpu_; }

private:
    /// How many forks lie between the first process and this one.
    static unsigned forks() {
        static unsigned count = 0;
        [[maybe_unused]] static const int registered = ::pthread_atfork(nullptr, nullptr, [] { ++count; });
        return count;
    }

    weft::cpu_options options_;
    unsigned born_ = forks();
    union {
        weft::cpu_executor cpu_;
    };
};

}  // namespace py
