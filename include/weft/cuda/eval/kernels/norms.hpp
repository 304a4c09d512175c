// Norms and softmax. A thread writes only elements that it alone reads after the last sum, so all work in place.
#pragma once

#include <weft/cuda/axes/folds.hpp>
#include <weft/expr/normalise.hpp>

namespace weft {
namespace detail::cuda {

template <class Row>
WEFT_DEVICE float sum_of_squares(cuda_block block, const Row& x, float centre = 0) {
    return block.sum(x.size(), [&](std::size_t i) {
        const float centred = x[i] - centre;
        return centred * centred;
    });
}

/// softmax of one element, or its logarithm, from the greatest of its line and their sum of exponential_fold::of.
template <bool Log>
WEFT_DEVICE float softmax_of(float x, float peak, float total) {
    if (peak == infinity) return not_a_number;
    if constexpr (Log)
        return x - peak - logf(total);
    else
        return exponential_fold<false>::of(x, 0, peak) * (total == 0 ? 0 : 1 / total);
}

template <bool Log>
struct softmax_along_kernel : kernel_base {
    const float *x, *peaks, *totals;
    float* out;
    axis_groups groups;
    std::size_t count;

    WEFT_DEVICE void operator()() const {
        const std::size_t i = thread_in_grid();
        if (i >= count) return;
        const std::size_t line = groups.result_of(i);
        out[i] = cuda::softmax_of<Log>(x[i], peaks[line], totals[line]);
    }
};

}  // namespace detail::cuda

/// x * gain / sqrt(mean(x^2) + eps)
template <>
struct kernel<detail::rms_norm_op, device_memory> {
    static constexpr bool in_place = true;

    template <class Out, class X, class Gain>
    static WEFT_DEVICE void run(const detail::rms_norm_op& op, cuda_block block, Out out, X x, Gain gain) {
        const float scale = 1 / sqrtf(detail::cuda::sum_of_squares(block, x) / static_cast<float>(x.size()) + op.eps);
        block.for_each(x.size(), [&](std::size_t i) { out.store(i, x[i] * scale * gain[i]); });
    }
};

/// (x - mean) / sqrt(variance + eps) * gain + bias. The variance takes a second pass, so a large mean is harmless.
template <>
struct kernel<detail::layer_norm_op, device_memory> {
    static constexpr bool in_place = true;

    template <class Out, class X, class Gain, class Bias>
    static WEFT_DEVICE void run(const detail::layer_norm_op& op, cuda_block block, Out out, X x, Gain gain, Bias bias) {
        const auto n = static_cast<float>(x.size());
        const float mean = block.sum(x.size(), [&](std::size_t i) { return x[i]; }) / n;
        const float scale = 1 / sqrtf(detail::cuda::sum_of_squares(block, x, mean) / n + op.eps);
        block.for_each(x.size(), [&](std::size_t i) { out.store(i, (x[i] - mean) * scale * gain[i] + bias[i]); });
    }
};

/// x / max(sqrt(sum(x^2)), eps)
template <>
struct kernel<detail::l2_norm_op, device_memory> {
    static constexpr bool in_place = true;

    template <class Out, class X>
    static WEFT_DEVICE void run(const detail::l2_norm_op& op, cuda_block block, Out out, X x) {
        const float scale = 1 / detail::cuda::greater{}(sqrtf(detail::cuda::sum_of_squares(block, x)), op.eps);
        block.for_each(x.size(), [&](std::size_t i) { out.store(i, x[i] * scale); });
    }
};

/// exp(x - max) / sum(exp(x - max)), or (x - max) - log(sum(exp(x - max)))
template <bool Log>
struct kernel<detail::softmax_op<Log>, device_memory> {
    static constexpr bool in_place = true;

    template <class Out, class X>
    static WEFT_DEVICE void run(const detail::softmax_op<Log>& /*op*/, cuda_block block, Out out, X x) {
        using weight = detail::cuda::exponential_fold<false>;
        const float peak = block.max(x.size(), [&](std::size_t i) { return x[i]; });
        const float total = block.sum(x.size(), [&](std::size_t i) { return weight::of(x[i], i, peak); });
        block.for_each(x.size(),
                       [&](std::size_t i) { out.store(i, detail::cuda::softmax_of<Log>(x[i], peak, total)); });
    }
};

template <bool Log>
struct kernel<detail::softmax_along_op<Log>, device_memory> {
    template <class X>
    static void compute(detail::cuda::statement& pass, const X& node, float* out) {
        namespace on = detail::cuda;
        const detail::axis_groups groups(node.shape(), node.op.axes);
        const std::size_t count = detail::element_count(node.shape());
        const float* x = pass.dense_floats(std::get<0>(node.args));
        const float* peaks = on::centres_of<detail::reduction::max>(pass.gpu, x, groups);
        float* totals = pass.gpu.scratch.take<float>(groups.results());
        on::fold_axes<on::exponential_fold<false>, f32>(pass.gpu, x, groups, totals, 1, peaks);
        pass.gpu.work.launch_threads(on::softmax_along_kernel<Log>{{}, x, peaks, totals, out, groups, count}, count);
    }
};

}  // namespace weft
