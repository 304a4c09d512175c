// Runs a grid's threads as fibers.
#include "intrinsics.hpp"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

namespace weft::detail::cuda {
uint4 shared_memory[std::size_t{227} * 1024 / sizeof(uint4)];
}

#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace {

enum class waiting { for_warp, for_block, for_launch };

struct context {
    std::array<void*, 5> jump{};
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
};

struct fiber : context {
    std::vector<std::byte> memory = std::vector<std::byte>(std::size_t{64} * 1024);
    bool started = false;
    waiting state = waiting::for_launch;
    int barriers = 0;
    unsigned exchanges = 0;
    std::array<float, 2> offered{};  // used in turn, since a lane may reach its next shuffle before another has read
};

std::deque<fiber> fibers;
context scheduler;
const std::function<void()>* thread_body = nullptr;

// swapcontext would make a system call for each switch.
[[gnu::noinline, gnu::no_sanitize_address]] void jump_to(context& to) { __builtin_longjmp(to.jump.data(), 1); }

void arrive(void* fake_stack, context* from) {
    if (__sanitizer_finish_switch_fiber != nullptr)
        __sanitizer_finish_switch_fiber(fake_stack, from != nullptr ? &from->stack : nullptr,
                                        from != nullptr ? &from->stack_bytes : nullptr);
}

[[gnu::noinline, gnu::no_sanitize_address]] void switch_to(context& from, context& to,
                                                           ucontext_t* first_time = nullptr) {
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber != nullptr)
        __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
    if (__builtin_setjmp(from.jump.data()) == 0) {
        if (first_time != nullptr) setcontext(first_time);
        jump_to(to);
    }
    arrive(fake_stack, &to == &scheduler ? &scheduler : nullptr);
}

void wait(waiting what) {
    fiber& self = fibers[threadIdx.x];
    self.state = what;
    switch_to(self, scheduler);
}

void fiber_main() {
    arrive(nullptr, &scheduler);
    for (;;) {
        (*thread_body)();
        wait(waiting::for_launch);
    }
}

waiting resume(unsigned thread) {
    fiber& next = fibers[threadIdx.x = thread];
    if (next.started) {
        switch_to(scheduler, next);
    } else {
        ucontext_t start;
        getcontext(&start);
        next.stack = start.uc_stack.ss_sp = next.memory.data();
        next.stack_bytes = start.uc_stack.ss_size = next.memory.size();
        start.uc_link = nullptr;
        makecontext(&start, fiber_main, 0);
        next.started = true;
        switch_to(scheduler, next, &start);
    }
    return next.state;
}

std::vector<unsigned> some_order(unsigned count) {
    static std::mt19937 random(1);
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (harness::current().shuffled) std::shuffle(order.begin(), order.end(), random);
    return order;
}

/// Runs each of `members` once, and gives what they all wait for.
waiting run_all(const std::vector<unsigned>& members, const auto& run) {
    const waiting first = run(members[0]);
    for (std::size_t i = 1; i < members.size(); ++i) {
        if (run(members[i]) == first) continue;
        std::fprintf(stderr, "harness: the threads of block %u disagree about a barrier or a shuffle\n", blockIdx.x);
        std::abort();
    }
    return first;
}

waiting run_warp(unsigned warp) {
    const std::vector<unsigned> lanes = some_order(32);
    waiting state = waiting::for_warp;
    while (state == waiting::for_warp) state = run_all(lanes, [&](unsigned lane) { return resume(32 * warp + lane); });
    return state;
}

}  // namespace

harness::settings& harness::current() {
    static const char* const order = std::getenv("WEFT_THREAD_ORDER");
    static settings now{.shuffled = order != nullptr && std::string_view(order) == "shuffled"};
    return now;
}

void harness::block_barrier() {
    if (fibers[threadIdx.x].barriers++ != current().skipped_barrier) wait(waiting::for_block);
}

float harness::exchange(float value, unsigned from) {
    fiber& self = fibers[threadIdx.x];
    const unsigned turn = self.exchanges++ % 2;
    self.offered[turn] = value;
    wait(waiting::for_warp);
    return fibers[threadIdx.x / 32 * 32 + from].offered[turn];
}

void harness::run_grid(unsigned blocks, unsigned layers, unsigned threads, std::size_t shared_bytes,
                       const std::function<void()>& thread) {
    static std::mutex one_at_a_time;
    const std::lock_guard turn(one_at_a_time);
    auto& shared = weft::detail::cuda::shared_memory;
    ASAN_POISON_MEMORY_REGION(shared, sizeof shared);
    ASAN_UNPOISON_MEMORY_REGION(shared, shared_bytes);
    while (fibers.size() < threads) fibers.emplace_back();
    gridDim = dim3(blocks, layers);
    blockDim.x = threads;
    thread_body = &thread;
    for (const unsigned block : some_order(blocks * layers)) {
        blockIdx = dim3(block % blocks, block / blocks);
        std::memset(shared, 0xff, shared_bytes);
        for (unsigned i = 0; i < threads; ++i) fibers[i].barriers = 0, fibers[i].exchanges = 0;
        while (run_all(some_order(threads / 32), run_warp) == waiting::for_block) continue;
    }
}
