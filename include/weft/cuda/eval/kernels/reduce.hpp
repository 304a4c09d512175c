// Sums, means and extremes of dense floats.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/axes/reduction.hpp>

namespace weft::detail::cuda {

/// [outer, length, inner] to [outer, pieces, inner]: each result combines one piece of the middle axis, and is then
/// divided. A warp takes a piece that is contiguous, and otherwise a thread does, so that loads are always adjacent.
struct reduce_kernel : kernel_base {
    const float* x;
    float* out;
    std::size_t length, inner, piece, pieces, results;
    reduction kind;
    float divisor;

    WEFT_DEVICE void operator()() const {
        if (kind == reduction::max) return reduce(greater{});
        if (kind == reduction::min) return reduce(lesser{});
        reduce(plus{});
    }

private:
    template <class Combine>
    WEFT_DEVICE void reduce(Combine combine) const {
        const bool by_warp = inner == 1;
        const std::size_t result = by_warp ? warp_in_grid() : thread_in_grid();
        if (result >= results) return;
        const std::size_t first = result / inner % pieces * piece;
        const std::size_t end = first + piece < length ? first + piece : length;
        const std::size_t start = result / inner / pieces * length * inner + result % inner;
        float value = Combine::identity;
        for (std::size_t i = first + (by_warp ? lane() : 0); i < end; i += by_warp ? warp_size : 1)
            value = combine(value, x[start + i * inner]);
        if (by_warp) value = over_warp(value, combine);
        if (!by_warp || lane() == 0) out[result] = value / divisor;
    }
};

/// Long axes go in rounds, which both fills the device and keeps the error of a sum small.
inline void reduce(engine& gpu, const reduce_op& op, std::span<const std::size_t> sizes, const float* x, float* out) {
    const std::size_t outer = element_count(sizes.first(op.first_axis));
    const std::size_t inner = element_count(sizes.subspan(op.end_axis));
    const std::size_t whole = element_count(sizes.subspan(op.first_axis, op.end_axis - op.first_axis));
    const std::size_t lanes = inner == 1 ? warp_size : 1;
    const std::size_t piece = 64 * lanes;
    for (std::size_t length = whole;;) {
        const std::size_t pieces = std::max<std::size_t>(1, divide_up(length, piece));
        const std::size_t results = outer * pieces * inner;
        float* to = pieces == 1 ? out : gpu.scratch.take<float>(results);
        const float divisor = pieces == 1 && op.kind == reduction::mean ? static_cast<float>(whole) : 1;
        gpu.work.launch_threads(reduce_kernel{{}, x, to, length, inner, piece, pieces, results, op.kind, divisor},
                                results * lanes);
        if (pieces == 1) return;
        x = to;
        length = pieces;
    }
}

struct reduce_launch {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        cuda::reduce(pass.gpu, x.op, std::get<0>(x.args).shape(), pass.dense_floats(std::get<0>(x.args)), out);
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::reduce_op, device_memory> : detail::cuda::reduce_launch {};

}  // namespace weft
