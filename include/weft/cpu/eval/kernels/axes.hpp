// The kernels of cumsum, sort, argsort and top_k.
#pragma once

#include <weft/cpu/axes/running_sums.hpp>
#include <weft/cpu/axes/top_k.hpp>

namespace weft {
namespace detail::inline WEFT_ISA {

/// `Few` says that only the first few of a line may be wanted.
template <class Result, bool Indices, bool Few>
struct ordering_kernel {
    template <class X>
    static void compute(statement& pass, const X& node, Result* out) {
        const auto& x = std::get<0>(node.args);
        using T = promoted<argument<0, X>>;
        const std::size_t results = element_count(node.shape());
        const ordering job{axis_split::around(x.shape(), node.op.axis), node.shape()[node.op.axis], node.op.descending,
                           Indices, words_for(pass.cpu, out, results)};
        if constexpr (Few)
            select_lines<T>(pass, job, words_of<T>(x, pass, frame::cut::rows));
        else
            sort_lines<T, Indices>(pass, job, words_to_order(pass, words_of<T>(x, pass), job.whole));
        narrow_words(job.out, out, results);
    }
};

}  // namespace detail::inline WEFT_ISA

template <class T, bool Indices>
struct kernel<detail::sort_op<T, Indices>, host_memory> : detail::ordering_kernel<T, Indices, false> {};

template <class T, bool Indices>
struct kernel<detail::top_k_op<T, Indices>, host_memory> : detail::ordering_kernel<T, Indices, true> {};

template <class T>
struct kernel<detail::cumsum_op<T>, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& node, T* out) {
        auto* words = reinterpret_cast<float*>(out);
        const float* x = detail::dense_words(pass, detail::words_of<T>(std::get<0>(node.args), pass),
                                             detail::element_count(node.shape()), words);
        detail::running_sums<T>(pass, x, detail::axis_split::around(node.shape(), node.op.axis), words).run();
    }
};

}  // namespace weft
