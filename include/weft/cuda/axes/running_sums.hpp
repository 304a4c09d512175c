// Running sums of dense elements: the sum of each piece, the running sums of those, and then each piece's own.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/axes/cumsum.hpp>

namespace weft::detail::cuda {

/// A thread takes one piece of a line. With no `out` it writes the piece's sum to `totals`, which is [outer, pieces,
/// inner]. Otherwise it writes its running sums, from the entry before its own. `out` may be x.
template <class Total, class Element, class Result>
struct running_sum_kernel : kernel_base {
    static constexpr std::size_t piece = 32;

    const Element* x;
    Total* totals;
    Result* out;
    axis_split whole;
    std::size_t pieces;

    WEFT_DEVICE void operator()() const {
        const std::size_t own = thread_in_grid();
        if (own >= whole.lines() * pieces) return;
        const std::size_t first = own / whole.inner % pieces * piece;
        const std::size_t end = first + piece < whole.length ? first + piece : whole.length;
        const std::size_t start = own / whole.inner / pieces * whole.length * whole.inner + own % whole.inner;
        Total sum = out != nullptr && first > 0 ? totals[own - whole.inner] : -Total{0};
        for (std::size_t i = first; i < end; ++i) {
            sum += static_cast<Total>(x[start + i * whole.inner]);
            if (out != nullptr) out[start + i * whole.inner] = static_cast<Result>(sum);
        }
        if (out == nullptr) totals[own] = sum;
    }
};

template <class Total, class Element, class Result>
void write_running_sums(engine& gpu, const Element* x, const axis_split& whole, Result* out) {
    using scan = running_sum_kernel<Total, Element, Result>;
    const std::size_t pieces = divide_up(whole.length, scan::piece);
    const std::size_t count = whole.lines() * pieces;
    Total* totals = nullptr;
    if (pieces > 1) {
        totals = gpu.scratch.take<Total>(count);
        gpu.work.launch_threads(scan{{}, x, totals, nullptr, whole, pieces}, count);
        cuda::write_running_sums<Total, Total, Total>(gpu, totals, {whole.outer, pieces, whole.inner}, totals);
    }
    gpu.work.launch_threads(scan{{}, x, totals, out, whole, pieces}, count);
}

}  // namespace weft::detail::cuda
