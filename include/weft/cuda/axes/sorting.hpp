// Puts lines in order by their elements' standings, no two of which are equal.
#pragma once

#include <weft/cuda/axes/folds.hpp>

namespace weft::detail::cuda {

/// The first `count` of each line of x go to `out`: their values, or their indices.
template <class Element, class Result, bool Indices>
struct ordering {
    const Element* x;
    Result* out;
    axis_split whole;
    std::size_t count, flip;

    /// Of element i of the line that begins at `start`.
    [[nodiscard]] WEFT_DEVICE std::uint64_t standing_of(std::size_t start, std::size_t i) const {
        using T = std::conditional_t<std::is_integral_v<Element>, i32, f32>;
        return standing(order_key(static_cast<T>(x[start + i * whole.inner])) ^ static_cast<std::uint32_t>(flip), i);
    }

    WEFT_DEVICE void write(std::size_t line, std::size_t place, std::uint64_t winner) const {
        Result& to = out[whole.start_of(line, count) + place * whole.inner];
        if constexpr (Indices)
            to = static_cast<Result>(index_in(winner));
        else
            to = x[whole.start_of(line, whole.length) + index_in(winner) * whole.inner];
    }
};

/// A block takes a line, and in each of `count` rounds finds the least standing above the last one.
template <class Ordering>
struct selection_kernel : kernel_base {
    static constexpr unsigned threads = 1024;
    static constexpr std::size_t shared_bytes = warp_size * sizeof(std::uint64_t);
    static constexpr std::uint64_t none = ~std::uint64_t{0};

    Ordering job;

    WEFT_DEVICE void operator()() const {
        const std::size_t start = job.whole.start_of(blockIdx.x, job.whole.length);
        std::uint64_t last = 0;
        for (std::size_t place = 0; place < job.count; ++place) {
            std::uint64_t best = none;
            for (unsigned i = threadIdx.x; i < job.whole.length; i += blockDim.x) {
                const std::uint64_t own = job.standing_of(start, i);
                if (own < best && (place == 0 || own > last)) best = own;
            }
            last = least_in_block(best);
            if (threadIdx.x == 0) job.write(blockIdx.x, place, last);
        }
    }

private:
    static WEFT_DEVICE std::uint64_t least_in_block(std::uint64_t own) {
        const auto least = [](std::uint64_t a, std::uint64_t b) { return a < b ? a : b; };
        own = cuda::states_over_warp(own, least);
        if (blockDim.x == warp_size) return own;
        auto* of_warps = shared<std::uint64_t>();
        if (lane() == 0) of_warps[warp()] = own;
        __syncthreads();
        own = lane() < blockDim.x / warp_size ? of_warps[lane()] : none;
        __syncthreads();  // the next round writes the same places
        return cuda::states_over_warp(own, least);
    }
};

/// One pass of a merge sort, which leaves sorted runs of `run` standings in `to`, or with no `to` writes the result.
/// A thread takes an element, and counts those of its run that come before it: in the first pass one by one, and after
/// that by bisecting the half that it is not in.
template <class Ordering>
struct merge_kernel : kernel_base {
    Ordering job;
    const std::uint64_t* from;
    std::uint64_t* to;
    std::size_t run;

    WEFT_DEVICE void operator()() const {
        const std::size_t length = job.whole.length;
        const std::size_t line = thread_in_grid() / length;
        if (line >= job.whole.lines()) return;
        const std::size_t i = thread_in_grid() % length;
        const std::size_t first = i / run * run;
        const std::size_t end = first + run < length ? first + run : length;
        std::uint64_t own = 0;
        std::size_t place = first;
        if (from == nullptr) {
            const std::size_t start = job.whole.start_of(line, length);
            own = job.standing_of(start, i);
            for (std::size_t j = first; j < end; ++j) place += job.standing_of(start, j) < own ? 1U : 0U;
        } else {
            const std::uint64_t* sorted = from + line * length;
            const std::size_t middle = first + run / 2 < end ? first + run / 2 : end;
            own = sorted[i];
            place = i < middle ? i + count_below(own, sorted + middle, end - middle)
                               : first + (i - middle) + count_below(own, sorted + first, middle - first);
        }
        if (to != nullptr)
            to[line * length + place] = own;
        else if (place < job.count)
            job.write(line, place, own);
    }

private:
    static WEFT_DEVICE std::size_t count_below(std::uint64_t own, const std::uint64_t* sorted, std::size_t high) {
        std::size_t low = 0;
        while (low < high) {
            const std::size_t middle = (low + high) / 2;
            if (sorted[middle] < own)
                low = middle + 1;
            else
                high = middle;
        }
        return low;
    }
};

template <class Ordering>
void sort_lines(engine& gpu, const Ordering& job) {
    constexpr std::size_t first_run = 64;
    const std::size_t count = job.whole.lines() * job.whole.length;
    std::uint64_t* const room = gpu.scratch.take<std::uint64_t>(job.whole.length > first_run ? 2 * count : 1);
    const std::uint64_t* from = nullptr;
    for (std::size_t run = first_run;; run *= 2) {
        const bool is_last = run >= job.whole.length;
        std::uint64_t* to = from == room ? room + count : room;
        gpu.work.launch_threads(merge_kernel<Ordering>{{}, job, from, is_last ? nullptr : to, run}, count);
        if (is_last) return;
        from = to;
    }
}

/// Selection reads a line once for each result, so it is for a few.
template <class Ordering>
void select_lines(engine& gpu, const Ordering& job) {
    using selection = selection_kernel<Ordering>;
    if (job.count > 32) return cuda::sort_lines(gpu, job);
    gpu.work.launch(selection{{}, job},
                    {job.whole.lines(), threads_for_row(job.whole.length), selection::shared_bytes});
}

}  // namespace weft::detail::cuda
