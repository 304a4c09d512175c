// The kernels of cumsum, sort, argsort and top_k.
#pragma once

#include <weft/cuda/axes/running_sums.hpp>
#include <weft/cuda/axes/sorting.hpp>

namespace weft {
namespace detail::cuda {

/// `Few` says that only the first few of a line may be wanted.
template <class Result, bool Indices, bool Few>
struct ordering_launch {
    template <class X>
    static void compute(statement& pass, const X& node, Result* out) {
        const auto& x = std::get<0>(node.args);
        const ordering<element_of<argument<0, X>>, Result, Indices> job{
            pass.dense_elements(x), out, axis_split::around(x.shape(), node.op.axis), node.shape()[node.op.axis],
            key_flip(node.op.descending)};
        if constexpr (Few)
            cuda::select_lines(pass.gpu, job);
        else
            cuda::sort_lines(pass.gpu, job);
    }
};

}  // namespace detail::cuda

template <class T, bool Indices>
struct kernel<detail::sort_op<T, Indices>, device_memory> : detail::cuda::ordering_launch<T, Indices, false> {};

template <class T, bool Indices>
struct kernel<detail::top_k_op<T, Indices>, device_memory> : detail::cuda::ordering_launch<T, Indices, true> {};

template <class T>
struct kernel<detail::cumsum_op<T>, device_memory> {
    template <class X>
    static void compute(detail::cuda::statement& pass, const X& node, T* out) {
        detail::cuda::write_running_sums<detail::running_total<T>>(
            pass.gpu, pass.dense_elements(std::get<0>(node.args)),
            detail::axis_split::around(node.shape(), node.op.axis), out);
    }
};

}  // namespace weft
