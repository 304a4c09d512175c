// The causal convolution. No token waits for the one before, so threads share out tokens as well as channels.
#pragma once

#include <weft/cpu/recurrence/token_values.hpp>
#include <weft/expr/causal_conv.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// One sequence's convolution. Its history is the state's rows and then x's.
template <class = void>
struct conv_history {
    carried_sequence sequence;
    token_values x;
    std::size_t channels, width;

    [[nodiscard]] const float* row(std::size_t i) const {
        return i + 1 < width ? sequence.before + i * channels : x[sequence.first_row + i + 1 - width];
    }

    /// y = the sum over k of taps[k] * row(token + k), from the oldest on, for `count` channels from `first`.
    /// `taps` and y start at that channel, and the rows of `taps` are `stride` apart.
    void convolve(std::size_t token, std::size_t first, std::size_t count, const float* taps, std::size_t stride,
                  float* y) const {
        // Published models have 3 or 4 taps, which so take one pass.
        constexpr std::size_t group = 4;
        for (std::size_t k = 0; k < width; k += group) {
            const std::size_t used = std::min(group, width - k);
            std::array<const float*, group> rows{};
            for (std::size_t i = 0; i < used; ++i) rows[i] = row(token + k + i) + first;
            simd::for_each_chunk(count, [&](auto chunk) WEFT_INLINE_LAMBDA {
                simd::floats sum = k == 0 ? simd::floats(0) : chunk.load(y);
                WEFT_UNROLL
                for (std::size_t i = 0; i < group; ++i)
                    if (i < used) sum = simd::fma(chunk.load(rows[i]), chunk.load(taps + (k + i) * stride), sum);
                chunk.store(y, sum);
            });
        }
    }

    /// Rows only move towards the front, so the two states may be the same floats.
    void keep_last_rows(std::size_t first, std::size_t count) const {
        for (std::size_t i = 0; i + 1 < width; ++i)
            std::memmove(sequence.after + i * channels + first, row(sequence.rows + i) + first, count * sizeof(float));
    }
};

/// `taps` is [width, channels], with any strides.
template <class = void>
void convolve_causally(statement& pass, const carried_sequences& state, token_values x,
                       const view<const f32, dyn, dyn>& taps, float* out) {
    // A tile's taps and its last few rows stay in the first-level cache.
    constexpr std::size_t tile_channels = 512;
    const std::size_t width = taps.extent(0);
    const std::size_t channels = taps.extent(1);
    // Only a sequence's first tile reads its state, so that one can also replace it.
    const std::size_t tile_tokens = std::max<std::size_t>(64, width);
    const std::size_t strips = divide_up(channels, tile_channels);
    const std::size_t stride = std::min(channels, tile_channels);
    const std::size_t own_taps = pass.reserve(width * stride);

    auto* sequences = pass.cpu.scratch.take<carried_sequence>(state.count);
    std::size_t longest = 1;
    for (std::size_t i = 0; i < state.count; ++i) {
        sequences[i] = state[i];
        longest = std::max(longest, sequences[i].rows);
    }
    const std::size_t tiles = divide_up(longest, tile_tokens) * strips;
    const auto task = [&](std::size_t index, const workspace& work) {
        const conv_history<> history{sequences[index / tiles], x, channels, width};
        const std::size_t first = index % strips * tile_channels;
        const std::size_t count = std::min(tile_channels, channels - first);
        const std::size_t begin = index % tiles / strips * tile_tokens;
        const std::size_t end = std::min(history.sequence.rows, begin + tile_tokens);
        if (begin > 0 && begin >= end) return;

        float* by_rows = work.floats + own_taps;
        const std::size_t step = taps.strides()[1];
        for (std::size_t k = 0; k < width; ++k) {
            const float* from = taps.data() + k * taps.strides()[0] + first * step;
#pragma GCC unroll 8
            for (std::size_t c = 0; c < count; ++c) by_rows[k * stride + c] = from[c * step];
        }
        for (std::size_t t = begin; t < end; ++t)
            history.convolve(t, first, count, by_rows, stride,
                             out + (history.sequence.first_row + t) * channels + first);
        if (begin == 0) history.keep_last_rows(first, count);
    };
    pass.for_each(state.count * tiles, (std::min(longest, tile_tokens) + 2 * width) * stride, task);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS

namespace weft {

template <>
struct kernel<detail::causal_conv_op, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& x, float* out) {
        const auto& [input, taps] = x.args;
        using Taps = std::remove_cvref_t<decltype(taps)>;
        const detail::token_values rows = detail::token_values_of(pass.cpu, input);
        if constexpr (detail::stored<Taps> && std::same_as<typename Taps::value_type, f32>)
            detail::convolve_causally(pass, x.op.state, rows, taps.elements, out);
        else
            detail::convolve_causally(pass, x.op.state, rows, {detail::dense_floats(pass.cpu, taps), taps.shape()},
                                      out);
    }
};

}  // namespace weft
