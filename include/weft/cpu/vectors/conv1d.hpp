// conv1d, with a vector's lanes along the positions. An output is its bias, then one chain over channels and taps.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/expr/conv1d.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// A task copies what a span of positions reads into lines, padded and with the stride taken out, so that every tap
/// loads whole vectors. Taps that are `lines` apart read the same line, `shift` samples apart.
template <class = void>
class conv1d_driver {
public:
    /// All are row-major, and `bias` may be null.
    conv1d_driver(const conv1d_plan& plan, const float* x, const float* filters, const float* bias)
        : plan_(plan), x_(x), filters_(filters), bias_(bias) {
        std::size_t common = plan.options.stride;  // becomes its greatest common divisor with the dilation
        for (std::size_t other = plan.options.dilation; other != 0;) common = std::exchange(other, common % other);
        lines_ = std::min(plan.taps, plan.options.stride / common);
        shift_ = plan.options.dilation / common;
        const std::size_t fitting = line_floats / std::max<std::size_t>(plan.inputs * lines_, 1);
        span_ = std::min(round_up(std::clamp<std::size_t>(fitting, 1, 2048), tile_positions),
                         round_up(plan.positions, simd::lanes));
        if (shift_ > span_) lines_ = plan.taps;  // they would share no sample
        reach_ = (plan.taps - 1) / lines_ * shift_;
        line_ = round_up(span_ + reach_, simd::lanes);
    }

    [[gnu::noinline]] void write(statement& pass, float* out) const {
        auto* offsets = pass.cpu.scratch.take<std::size_t>(plan_.inputs * plan_.taps);
        for (std::size_t term = 0; term < plan_.inputs * plan_.taps; ++term) {
            const std::size_t tap = term % plan_.taps;
            offsets[term] = (term / plan_.taps * lines_ + tap % lines_) * line_ + tap / lines_ * shift_;
        }
        const std::size_t staged = pass.reserve(checked_product(plan_.inputs * lines_, line_));
        const std::size_t spans = divide_up(plan_.positions, span_);
        const std::size_t bands = divide_up(plan_.outputs, band_outputs);
        const std::size_t items = plan_.batches * plan_.options.groups * spans * bands;
        const std::size_t cost = span_ * std::min(plan_.outputs, band_outputs) * (plan_.inputs * plan_.taps / 8 + 1);
        pass.for_each(items, cost, [&](std::size_t item, const workspace& work) {
            const std::size_t group = item / (bands * spans);  // over all the batch
            const std::size_t rest = item - group * bands * spans;
            const std::size_t position = rest / bands * span_;
            const std::size_t count = std::min(span_, plan_.positions - position);
            const std::size_t first = rest % bands * band_outputs;
            const std::size_t end = std::min(first + band_outputs, plan_.outputs);
            const std::size_t filter = group % plan_.options.groups * plan_.outputs;
            stage(x_ + group * plan_.inputs * plan_.length, position, count, work.floats + staged);
            const task lines{work.floats + staged, offsets, count};
            float* to = out + group * plan_.outputs * plan_.positions + position;
            std::size_t o = first;
            for (; o + 4 <= end; o += 4) multiply<4>(lines, filter + o, to + o * plan_.positions);
            for (; o < end; ++o) multiply<1>(lines, filter + o, to + o * plan_.positions);
        });
    }

private:
    static constexpr std::size_t tile_vectors = simd::lanes == 16 ? 4 : 3;  // by 4 outputs, they fit the registers
    static constexpr std::size_t tile_positions = tile_vectors * simd::lanes;
    static constexpr std::size_t line_floats = 4096;  // all of a task's lines, if they are to stay in the first cache
    static constexpr std::size_t band_outputs = 128;  // enough to pay for copying the lines

    struct task {
        const float* lines;
        const std::size_t* offsets;  // of each channel's each tap
        std::size_t positions;
    };

    void stage(const float* channels, std::size_t position, std::size_t positions, float* to) const {
        const std::size_t stride = plan_.options.stride;
        const std::size_t padding = plan_.options.padding;
        const std::size_t count = round_up(positions, simd::lanes) + reach_;
        for (std::size_t line = 0; line < lines_; ++line) {
            const std::size_t start = position * stride + line * plan_.options.dilation;  // counting the padding
            const auto samples_before = [&](std::size_t edge) {
                const std::size_t distance = std::max(edge, start) - start;
                return std::min(count, stride == 1 ? distance : divide_up(distance, stride));
            };
            const std::size_t begin = samples_before(padding);
            const std::size_t end = samples_before(padding + plan_.length);
            for (std::size_t channel = 0; channel < plan_.inputs; ++channel) {
                float* samples = to + (channel * lines_ + line) * line_;
                fill_zeros(samples, begin);
                if (begin < end)
                    copy_samples(channels + channel * plan_.length + (start + begin * stride - padding), stride,
                                 end - begin, samples + begin);
                fill_zeros(samples + end, count - end);
            }
        }
    }

    static void fill_zeros(float* to, std::size_t count) {
        simd::for_each_chunk(count, [&](auto chunk) { chunk.store(to, simd::floats(0)); });
    }

    static void copy_samples(const float* from, std::size_t stride, std::size_t count, float* to) {
        if (stride == 1) return simd::for_each_chunk(count, [&](auto chunk) { chunk.store(to, chunk.load(from)); });
        for (std::size_t i = 0; i < count; ++i) to[i] = from[i * stride];
    }

    template <std::size_t Outputs>
    void multiply(const task& lines, std::size_t filter, float* out) const {
        std::size_t at = 0;
        for (; at + tile_positions - simd::lanes < lines.positions; at += tile_positions)
            tile<Outputs, tile_vectors>(lines, at, filter, out);
        for (; at < lines.positions; at += simd::lanes) tile<Outputs, 1>(lines, at, filter, out);
    }

    template <std::size_t Outputs, std::size_t Vectors>
    WEFT_INLINE void tile(const task& lines, std::size_t at, std::size_t filter, float* out) const {
        const std::size_t terms = plan_.inputs * plan_.taps;
        const float* weights = filters_ + filter * terms;
        std::array<simd::floats, Outputs * Vectors> sums;
        WEFT_UNROLL
        for (std::size_t i = 0; i < Outputs * Vectors; ++i)
            sums[i] = simd::floats(bias_ == nullptr ? 0.0F : bias_[filter + i / Vectors]);
        for (std::size_t term = 0; term < terms; ++term) {
            std::array<simd::floats, Vectors> samples;
            WEFT_UNROLL
            for (std::size_t v = 0; v < Vectors; ++v)  // opaque, or GCC loads them again for each output
                samples[v] = simd::opaque(simd::load(lines.lines + lines.offsets[term] + at + v * simd::lanes));
            WEFT_UNROLL
            for (std::size_t i = 0; i < Outputs * Vectors; ++i)
                sums[i] = simd::fma(simd::floats(weights[i / Vectors * terms + term]), samples[i % Vectors], sums[i]);
        }
        WEFT_UNROLL
        for (std::size_t i = 0; i < Outputs * Vectors; ++i) {
            const std::size_t position = at + i % Vectors * simd::lanes;
            float* to = out + i / Vectors * plan_.positions + position;
            if (i % Vectors + 1 < Vectors || position + simd::lanes <= lines.positions)
                simd::store(to, sums[i]);
            else
                simd::store_first(to, sums[i], lines.positions - position);
        }
    }

    conv1d_plan plan_;
    const float *x_, *filters_, *bias_;
    std::size_t lines_, shift_;  // for each channel
    std::size_t span_;           // positions in a task
    std::size_t reach_, line_;   // how far a line goes past the span, and its floats
};

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
