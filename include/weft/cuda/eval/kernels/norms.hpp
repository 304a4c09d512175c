// Norms and softmax. A thread writes only elements that it alone reads after the last sum, so all work in place.
#pragma once

#include <weft/cuda/eval/workers.hpp>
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

/// exp(x - max) / sum(exp(x - max))
template <>
struct kernel<detail::softmax_op, device_memory> {
    static constexpr bool in_place = true;

    template <class Out, class X>
    static WEFT_DEVICE void run(const detail::softmax_op& /*op*/, cuda_block block, Out out, X x) {
        const float peak = block.max(x.size(), [&](std::size_t i) { return x[i]; });
        const float top = peak == -detail::cuda::infinity ? 0 : peak;
        const auto weight = [&](std::size_t i) { return expf(x[i] - top); };
        const float total = block.sum(x.size(), weight);
        const float scale = total == 0 ? 0 : 1 / total;
        block.for_each(x.size(), [&](std::size_t i) { out.store(i, weight(i) * scale); });
    }
};

}  // namespace weft
