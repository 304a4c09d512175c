// This machine's limits: how fast it reads memory, and how fast it multiplies and adds.
#pragma once

#include <weft/cpu/matmul/panel_job.hpp>
#include <weft/cpu/thread_pool.hpp>

#include "timing.hpp"

namespace weft::bench {

/// Per second.
struct limits {
    double bytes, float_multiply_adds, int8_multiply_adds;
};

namespace simd = detail::simd;

inline constexpr std::size_t skew = 1109 * simd::line_bytes;  // a gap between streams

/// Reads as the decode kernels do, in prefetched streams; a plain loop is slower than they are. So is one whose
/// streams lie a power of two apart. Pacing keeps the loads from catching up with their prefetches, which a Zen 3
/// needs, but it costs a Skylake a quarter of its speed.
template <bool Paced>
[[gnu::noinline]] void read_all(const std::byte* start, std::size_t bytes) {
    const std::size_t run = bytes / detail::decode_streams;
    simd::ints seen(0);
    for (std::size_t at = 0; at + simd::line_bytes <= run; at += simd::line_bytes) {
        WEFT_UNROLL
        for (std::size_t stream = 0; stream < detail::decode_streams; ++stream) {
            simd::prefetch(start + stream * (run + skew) + at, detail::prefetch_bytes);
            seen = seen | simd::load_words(start + stream * (run + skew) + at);
            if constexpr (Paced) asm volatile(".rept 30\nnop\n.endr");
        }
    }
    asm volatile("" : : "m"(seen));
}

inline constexpr std::size_t chains = 12, steps = 1 << 21;  // enough chains to fill two pipelines

template <class Batch, class Step>
[[gnu::noinline]] void repeat(Step step) {
    std::array<Batch, chains> sums;
    WEFT_UNROLL
    for (std::size_t i = 0; i < chains; ++i) sums[i] = Batch(static_cast<typename Batch::value_type>(i));
    const Batch factor = simd::opaque(Batch(0));
    for (std::size_t i = 0; i < steps; ++i) {
        WEFT_UNROLL
        for (Batch& sum : sums) sum = simd::opaque(step(sum, factor));
    }
    WEFT_UNROLL
    for (const Batch sum : sums) asm volatile("" : : "m"(sum));
}

inline limits measure_limits(std::size_t threads) {
    constexpr std::size_t bytes = std::size_t{1} << 30;  // far beyond any cache
    constexpr std::size_t gaps = detail::decode_streams * skew;
    const detail::buffer<host_memory> memory(bytes + threads * gaps);
    std::memset(memory.data(), 1, memory.size());
    detail::thread_pool pool(threads);
    const auto on_all = [&](auto work) {
        return [&pool, work] { pool.run(pool.size(), [&](std::size_t task, std::size_t) { work(task); }); };
    };
    const auto share = [&](std::size_t task) { return memory.data() + (bytes / threads + gaps) * task; };
    const auto seconds = median_seconds({
        on_all([&](std::size_t task) { read_all<true>(share(task), bytes / threads); }),
        on_all([&](std::size_t task) { read_all<false>(share(task), bytes / threads); }),
        on_all([](std::size_t) { repeat<simd::floats>([](auto sum, auto x) { return simd::fma(x, x, sum); }); }),
        on_all([](std::size_t) {
            repeat<simd::ints>([](auto sum, auto x) {
                if constexpr (simd::has_byte_dot)
                    return simd::byte_dot(sum, x, x);
                else
                    return simd::add_pairs(sum, simd::pair_products(sum, x));
            });
        }),
    });
    const auto lanes = static_cast<double>(threads * chains * steps * simd::lanes);
    return {bytes / std::min(seconds[0], seconds[1]), lanes / seconds[2], 4 * lanes / seconds[3]};
}

}  // namespace weft::bench
