// The kernel of every reduction, which chooses among the folds.
#pragma once

#include <weft/cuda/axes/folds.hpp>

namespace weft::detail::cuda {

template <reduction Kind, class Result>
struct reduce_launch {
    template <class X>
    static void compute(statement& pass, const X& node, Result* out) {
        const auto& input = std::get<0>(node.args);
        const axis_groups groups(input.shape(), node.op.axes);
        const float divisor = node.op.divisor(groups.length());
        using T = reduced_as<Kind, argument<0, X>>;
        if constexpr (finds_spread(Kind)) {
            const float* x = pass.dense_floats(input);
            const float* means = cuda::centres_of<reduction::mean>(pass.gpu, x, groups);
            cuda::fold_axes<deviation_fold<Kind == reduction::stddev>, T>(pass.gpu, x, groups, out, divisor, means);
        } else if constexpr (Kind == reduction::logsumexp) {
            const float* x = pass.dense_floats(input);
            const float* tops = cuda::centres_of<reduction::max>(pass.gpu, x, groups);
            cuda::fold_axes<exponential_fold<true>, T>(pass.gpu, x, groups, out, divisor, tops);
        } else if constexpr (finds_index(Kind)) {
            using Fold = index_fold<Kind == reduction::argmax, T>;
            cuda::fold_axes<Fold, T>(pass.gpu, pass.dense_elements(input), groups, out);
        } else {
            cuda::fold_axes<plain_fold<Kind, T>, T>(pass.gpu, pass.dense_elements(input), groups, out, divisor);
        }
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <detail::reduction Kind, class T>
struct kernel<detail::reduce_op<Kind, T>, device_memory> : detail::cuda::reduce_launch<Kind, T> {};

}  // namespace weft
