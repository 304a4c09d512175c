// Rotary position embedding.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/simd/trigonometry.hpp>
#include <weft/expr/rope.hpp>

namespace weft::detail::inline WEFT_ISA {

/// (a, b) becomes (a cos - b sin, a sin + b cos). Each token's sines and cosines are found once, for all its heads.
template <class = void>
class rope_source final : public source {
public:
    rope_source(frame& in, reader x, std::span<const i32> positions, std::span<const float> frequencies,
                const rope_options& options)
        : x_(x),
          pairs_(frequencies.size()),
          padded_(round_up(pairs_, simd::lanes)),
          token_rows_(in.rows / std::max<std::size_t>(1, positions.size())),
          interleaved_(options.interleaved),
          turns_(in.pass.cpu.scratch.take<float>(positions.size() * 2 * padded_)) {
        in.pass.for_each(positions.size(), 8 * pairs_, [&](std::size_t token, const workspace& /*work*/) {
            float* sines = turns_ + token * 2 * padded_;
            const simd::floats position(static_cast<float>(positions[token]));
            simd::for_each_chunk(pairs_, [&](auto chunk) {
                const simd::floats angles = simd::product(chunk.load(frequencies), position);
                simd::store(sines + chunk.at, simd::sin(angles));
                simd::store(sines + padded_ + chunk.at, simd::cos(angles));
            });
            simd::for_each_chunk(2 * padded_,
                                 [&](auto chunk) { chunk.store(sines, chunk.load(sines) * options.scale); });
        });
    }

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const float* x = x_.read(run, work);
        const float* sines = turns_ + run.row / token_rows_ * 2 * padded_;
        if (x != out) std::copy(x + 2 * pairs_, x + run.count, out + 2 * pairs_);
        if (!interleaved_) {
            turn(pairs_, sines, x, x + pairs_, out, out + pairs_);
            return out;
        }
        std::array<float, simd::lanes> a{};
        std::array<float, simd::lanes> b{};
        for (std::size_t first = 0; first < pairs_; first += simd::lanes) {
            const std::size_t count = std::min(simd::lanes, pairs_ - first);
            for (std::size_t i = 0; i < count; ++i) {
                a[i] = x[2 * (first + i)];
                b[i] = x[2 * (first + i) + 1];
            }
            turn(simd::lanes, sines + first, a.data(), b.data(), a.data(), b.data());
            for (std::size_t i = 0; i < count; ++i) {
                out[2 * (first + i)] = a[i];
                out[2 * (first + i) + 1] = b[i];
            }
        }
        return out;
    }

private:
    void turn(std::size_t n, const float* sines, const float* a, const float* b, float* out_a, float* out_b) const {
        simd::for_each_chunk(n, [&](auto chunk) {
            const simd::floats sine = chunk.load(sines);
            const simd::floats cosine = chunk.load(sines + padded_);
            const simd::floats x = chunk.load(a);
            const simd::floats y = chunk.load(b);
            chunk.store(out_a, simd::fma(x, cosine, -simd::product(y, sine)));
            chunk.store(out_b, simd::fma(y, cosine, simd::product(x, sine)));
        });
    }

    reader x_;
    std::size_t pairs_, padded_, token_rows_;
    bool interleaved_;
    float* turns_;  // [token][sines, cosines][padded_]
};

struct rope_kernel {
    static constexpr bool in_place = true;

    template <class X>
    static const source& rows(const X& x, frame& in) {
        const auto& [heads, positions, frequencies] = x.args;
        const reader unturned = in.buffered(bind(heads, in));
        const std::span pairs(dense_floats(in.pass.cpu, frequencies), frequencies.shape()[0]);
        const std::span places(dense_elements(in.pass.cpu, positions), positions.shape()[0]);
        return in.make<rope_source<>>(in, unturned, places, pairs, x.op.options);
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::rope_op, host_memory> : detail::rope_kernel {};

}  // namespace weft
