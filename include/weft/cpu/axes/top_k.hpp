// Finds the first few of each line without sorting the rest.
#pragma once

#include <weft/cpu/axes/sorting.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// The standings of the first of n words of T, in order. `best` is not empty, and no longer than the line.
/// It is a heap of the best so far, and a vector with nothing ahead of the last of them is passed over.
template <class T>
void first_standings(const float* x, std::size_t n, bool descending, std::span<std::uint64_t> best) {
    const std::uint32_t flip = key_flip(descending);
    const auto standing_at = [&](std::size_t i) { return standing(order_key(word_at<T>(x + i)) ^ flip, i); };
    for (std::size_t i = 0; i < best.size(); ++i) best[i] = standing_at(i);
    std::make_heap(best.begin(), best.end());
    for (std::size_t first = best.size(); first < n; first += simd::lanes) {
        const std::size_t end = std::min(n, first + simd::lanes);
        if (end - first == simd::lanes) {
            const auto values = words_as<T>(simd::load(x + first));
            const decltype(values) last(word_at<T>(x + index_in(best[0])));
            if (xsimd::all(descending ? values <= last : last <= values)) continue;
        }
        for (std::size_t i = first; i < end; ++i) {
            if (standing_at(i) > best[0]) continue;
            std::pop_heap(best.begin(), best.end());
            best.back() = standing_at(i);
            std::push_heap(best.begin(), best.end());
        }
    }
    std::sort_heap(best.begin(), best.end());
}

/// Does an ordering of words of T, for any count.
template <class T>
[[gnu::noinline]] void select_lines(statement& pass, const ordering& job, const word_reader& x) {
    constexpr std::size_t cost_of_one = 64;  // of the count, in elements of a plain pass
    const axis_split& whole = job.whole;
    const std::size_t n = whole.length;
    const bool counts = n <= std::min(longest_counted, 8 * job.count);  // a heap's branches are hard to predict
    if (!counts && job.count > 16 && job.count * cost_of_one > n)
        return sort_lines<T, true>(pass, job, words_to_order(pass, x, whole));
    const bool gathers = whole.inner > 1;
    const float* dense = gathers ? words_to_order(pass, x, whole) : nullptr;
    const std::size_t buffer = gathers ? pass.reserve(n) : x.reserve(pass, n);
    const std::size_t heap = pass.reserve(job.count * sizeof(std::uint64_t) / sizeof(float));
    pass.for_each(whole.lines(), n + cost_of_one * job.count, [&](std::size_t line, const workspace& work) {
        const std::size_t first = whole.start_of(line, n);
        float* room = work.floats + buffer;
        if (gathers)
            for (std::size_t i = 0; i < n; ++i) std::memcpy(room + i, dense + first + i * whole.inner, sizeof(float));
        const float* words = gathers ? room : x.read(first, n, room, work);
        if (counts) return sort_by_counting<T>(job, line, words, 1);
        const std::span best(reinterpret_cast<std::uint64_t*>(work.floats + heap), job.count);
        first_standings<T>(words, n, job.descending, best);
        job.write(line, words, 1, [&](std::size_t i) { return index_in(best[i]); });
    });
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
