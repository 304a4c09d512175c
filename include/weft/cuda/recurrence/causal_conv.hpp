// The causal convolution.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/causal_conv.hpp>

namespace weft::detail::cuda {

/// A thread for each channel in each of `parts / channels` strands of a sequence's tokens. The first strand has all the
/// tokens that read the state, so it can also replace it.
struct causal_conv_kernel : recurrent_kernel {
    floats_term<2> x, taps;
    std::size_t channels, width;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[thread_in_grid() / parts];
        const std::size_t channel = thread_in_grid() % channels;
        const std::size_t strand = thread_in_grid() % parts / channels;
        const std::size_t past = width - 1;
        const auto history = [&](std::size_t i) {
            return i < past ? sequence.before[i * channels + channel] : x({sequence.first_row + i - past, channel});
        };
        const auto convolve = [&](std::size_t token) {
            float sum = 0;
            for (std::size_t k = 0; k < width; ++k) sum = fmaf(history(token + k), taps({k, channel}), sum);
            out[(sequence.first_row + token) * channels + channel] = sum;
        };
        for (std::size_t t = past + strand; t < sequence.rows; t += parts / channels) convolve(t);
        if (strand > 0) return;
        for (std::size_t t = 0; t < past && t < sequence.rows; ++t) convolve(t);
        for (std::size_t i = 0; i < past; ++i) sequence.after[i * channels + channel] = history(sequence.rows + i);
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::causal_conv_op, device_memory> {
    template <class X>
    static void compute(detail::cuda::statement& pass, const X& x, float* out) {
        const auto input = pass.floats_of<2>(std::get<0>(x.args));
        const auto taps = pass.floats_of<2>(std::get<1>(x.args));
        const detail::carried_sequences& state = x.op.state;
        const std::size_t channels = x.shape()[1];
        const std::size_t parts = std::min<std::size_t>(detail::divide_up(x.shape()[0], state.count), 64) * channels;
        pass.gpu.work.launch_threads(
            detail::cuda::causal_conv_kernel{
                {pass.gpu.work, state, out, parts}, input, taps, channels, std::get<1>(x.args).shape()[0]},
            state.count * parts);
    }
};

}  // namespace weft
