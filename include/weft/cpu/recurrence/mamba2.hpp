// Mamba-2's recurrence. A task takes one head of one sequence through its tokens, a few at a time.
//
// Each lane has a column of the state, and goes down it. An entry is loaded once for all the tokens of a block, and
// meets them in turn with the operations that it would meet one by one. So a prompt and decoding give the same bits.
#pragma once

#include <weft/cpu/recurrence/token_values.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/mamba2.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

struct mamba2_inputs {
    token_values x, dt, b, c;
    const float *a, *skip;
    std::size_t heads, size, groups, state_size;
};

/// `Tokens` tokens of one head.
template <std::size_t Tokens>
class mamba2_block {
public:
    WEFT_INLINE mamba2_block(const mamba2_inputs& in, std::size_t head, std::size_t first_token, float* out)
        : size_(in.size), state_size_(in.state_size), skip_(in.skip[head]) {
        const std::size_t of_group = head / (in.heads / in.groups) * in.state_size;
        WEFT_UNROLL
        for (std::size_t t = 0; t < Tokens; ++t) {
            const std::size_t token = first_token + t;
            x_[t] = in.x[token] + head * in.size;
            b_[t] = in.b[token] + of_group;
            c_[t] = in.c[token] + of_group;
            y_[t] = out + (token * in.heads + head) * in.size;
            dt_[t] = in.dt[token][head];
            decay_[t] = simd::exp(simd::product(simd::floats(dt_[t]), simd::floats(in.a[head])));
            if constexpr (Tokens > 1) {  // a head's tokens are too far apart for the CPU to foresee
                for (std::size_t at = 0; at < in.size; at += simd::line_bytes / sizeof(float)) {
                    simd::prefetch_later(x_[t] + at, Tokens * in.x.stride * sizeof(float));
                    simd::prefetch_later(y_[t] + at, Tokens * in.heads * in.size * sizeof(float));
                }
            }
        }
    }

    /// The two states are [state size, size], and either the same floats or apart.
    WEFT_INLINE void advance(const float* before, float* after) const {
        // The inputs and the sums take 2 * Tokens * width registers, and the state and the decays width + Tokens.
        constexpr std::size_t width = Tokens == 1 ? 4 : 2;
        std::size_t at = 0;
        for (; at + width * simd::lanes <= size_; at += width * simd::lanes) {
            std::array<simd::whole_chunk, width> chunks{};
            WEFT_UNROLL
            for (std::size_t i = 0; i < width; ++i) chunks[i].at = at + i * simd::lanes;
            advance(before, after, chunks);
        }
        for (; at + simd::lanes <= size_; at += simd::lanes) advance(before, after, std::array{simd::whole_chunk{at}});
        if (at < size_) advance(before, after, std::array{simd::short_chunk{at, size_ - at}});
    }

private:
    template <class Chunk, std::size_t Width>
    WEFT_INLINE void advance(const float* before, float* after, const std::array<Chunk, Width>& chunks) const {
        const auto for_each = [](auto body) WEFT_INLINE_LAMBDA {
            WEFT_UNROLL
            for (std::size_t t = 0; t < Tokens; ++t) {
                WEFT_UNROLL
                for (std::size_t i = 0; i < Width; ++i) body(t, i);
            }
        };
        std::array<std::array<simd::floats, Width>, Tokens> added;
        std::array<std::array<simd::floats, Width>, Tokens> sums;
        for_each([&](std::size_t t, std::size_t i) WEFT_INLINE_LAMBDA {
            const simd::floats x = chunks[i].load(x_[t]);
            added[t][i] = simd::product(x, simd::floats(dt_[t]));
            sums[t][i] = simd::product(x, simd::floats(skip_));
        });
        for (std::size_t n = 0; n < state_size_; ++n, before += size_, after += size_) {
            std::array<simd::floats, Width> entries;
            WEFT_UNROLL
            for (std::size_t i = 0; i < Width; ++i) entries[i] = chunks[i].load(before);
            for_each([&](std::size_t t, std::size_t i) WEFT_INLINE_LAMBDA {
                entries[i] = simd::fma(entries[i], decay_[t], simd::product(added[t][i], simd::floats(b_[t][n])));
                sums[t][i] = simd::fma(entries[i], simd::floats(c_[t][n]), sums[t][i]);
            });
            WEFT_UNROLL
            for (std::size_t i = 0; i < Width; ++i) chunks[i].store(after, entries[i]);
        }
        for_each([&](std::size_t t, std::size_t i) WEFT_INLINE_LAMBDA { chunks[i].store(y_[t], sums[t][i]); });
    }

    std::array<simd::floats, Tokens> decay_;
    std::array<const float*, Tokens> x_, b_, c_;
    std::array<float*, Tokens> y_;
    std::array<float, Tokens> dt_;
    std::size_t size_, state_size_;
    float skip_;
};

template <std::size_t Tokens>
[[gnu::noinline]] void advance_mamba2_head(const mamba2_inputs& in, std::size_t head, std::size_t first_token,
                                           const float* before, float* after, float* out) {
    mamba2_block<Tokens>(in, head, first_token, out).advance(before, after);
}

template <class = void>
void advance_mamba2(statement& pass, const carried_sequences& state, const mamba2_inputs& in, float* out) {
    // As many as fit in the registers, of which only AVX-512 is sure to have 32.
    constexpr std::size_t block = simd::lanes == 16 ? 4 : 2;
    const std::size_t head_floats = in.state_size * in.size;
    auto* sequences = pass.cpu.scratch.take<carried_sequence>(state.count);
    std::size_t tokens = 0;
    for (std::size_t i = 0; i < state.count; ++i) {
        sequences[i] = state[i];
        tokens += sequences[i].rows;
    }
    const auto task = [&](std::size_t index, const workspace& /*work*/) {
        const carried_sequence& sequence = sequences[index / in.heads];
        const std::size_t head = index % in.heads;
        const float* before = sequence.before + head * head_floats;
        float* after = sequence.after + head * head_floats;
        const std::size_t end = sequence.first_row + sequence.rows;
        std::size_t token = sequence.first_row;
        for (; token + block <= end; token += block)
            advance_mamba2_head<block>(in, head, token, std::exchange(before, after), after, out);
        for (; token < end; ++token) advance_mamba2_head<1>(in, head, token, std::exchange(before, after), after, out);
        if (before != after) std::copy_n(before, head_floats, after);
    };
    pass.for_each(state.count * in.heads, 2 * head_floats * divide_up(tokens, state.count), task);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS

namespace weft {

template <>
struct kernel<detail::mamba2_op, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& node, float* out) {
        using detail::dense_floats, detail::token_values_of;
        const auto& [x, dt, a, b, c, skip] = node.args;
        detail::engine& cpu = pass.cpu;
        const detail::mamba2_inputs in{.x = token_values_of(cpu, x),
                                       .dt = token_values_of(cpu, dt),
                                       .b = token_values_of(cpu, b),
                                       .c = token_values_of(cpu, c),
                                       .a = dense_floats(cpu, a),
                                       .skip = dense_floats(cpu, skip),
                                       .heads = x.shape()[1],
                                       .size = x.shape()[2],
                                       .groups = b.shape()[1],
                                       .state_size = b.shape()[2]};
        detail::advance_mamba2(pass, node.op.state, in, out);
    }
};

}  // namespace weft
