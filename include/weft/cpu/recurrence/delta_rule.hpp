// The gated delta rule. A state's columns never meet, so a strip of them goes through all the tokens in the L1 cache.
//
// Each lane has a column and sums it from the top, so neither threads nor the cutting of a prompt can change a bit.
#pragma once

#include <weft/cpu/recurrence/token_values.hpp>
#include <weft/expr/delta_rule.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

struct delta_inputs {
    delta_sizes sizes;
    token_values q, k, v, decay, rate;
};

/// Some columns of one head's state, for one sequence.
template <class = void>
class delta_strip {
public:
    // Each vector takes three registers, of which AVX2 has only 16. With 128 keys, a strip is at most 32 KB.
    static constexpr std::size_t vectors = simd::lanes == 8 ? 2 : 4, width = vectors * simd::lanes;

    /// `packed` is room for [key size, width].
    delta_strip(const delta_inputs& in, std::size_t head, std::size_t first_column, float* packed)
        : in_(in),
          head_(head),
          keys_(in.sizes.key_size),
          first_key_(head / (in.sizes.value_heads / in.sizes.key_heads) * keys_),
          first_column_(first_column),
          columns_(std::min(width, in.sizes.value_size - first_column)),
          packed_(packed) {}

    void run(const carried_sequence& sequence, float* out) const {
        const std::size_t size = in_.sizes.value_size;
        const std::size_t corner = head_ * keys_ * size + first_column_;
        const float* before = sequence.before + corner;
        float* after = sequence.after + corner;
        if (columns_ == width && sequence.rows > 0) return advance(sequence, before, after, size, out);

        std::fill_n(packed_, keys_ * width, 0.0F);
        for (std::size_t i = 0; i < keys_; ++i) std::copy_n(before + i * size, columns_, packed_ + i * width);
        if (sequence.rows > 0) advance(sequence, packed_, packed_, width, out);
        for (std::size_t i = 0; i < keys_; ++i) std::copy_n(packed_ + i * width, columns_, after + i * size);
    }

private:
    using row = std::array<simd::floats, vectors>;

    WEFT_INLINE static row zeros() {
        row all;
        WEFT_UNROLL
        for (std::size_t c = 0; c < vectors; ++c) all[c] = simd::floats(0);
        return all;
    }

    WEFT_INLINE static void prefetch(const float* from, std::size_t count) {
        for (std::size_t at = 0; at < count * sizeof(float); at += simd::line_bytes) simd::prefetch(from, at);
    }

    /// Packs the strip, and gives k S. Meanwhile it asks for the lines that the last token will write.
    WEFT_INLINE row recall(const float* from, const float* to, std::size_t stride, const float* k) const {
        row sums = zeros();
        for (std::size_t i = 0; i < keys_; ++i) {
            const simd::floats key(k[i]);
            prefetch(to + i * stride, width);
            WEFT_UNROLL
            for (std::size_t c = 0; c < vectors; ++c) {
                const simd::floats entry = simd::load(from + i * stride + c * simd::lanes);
                simd::store(packed_ + i * width + c * simd::lanes, entry);
                sums[c] = simd::fma(key, entry, sums[c]);
            }
        }
        return sums;
    }

    /// S = decay S + k^T change, and y = q S. The same pass gives next_k S, so a token costs only this one.
    WEFT_INLINE row update(float* to, std::size_t stride, simd::floats decay, const row& change, const float* q,
                           const float* k, const float* next_k, row& y) const {
        row sums = zeros();
        const float* from = packed_;
        const std::size_t q_bytes = in_.q.stride * sizeof(float);
        const std::size_t k_bytes = in_.k.stride * sizeof(float);
#pragma GCC unroll 2
        for (std::size_t i = 0, keys = keys_; i < keys; ++i) {
            const simd::floats query(q[i]);
            const simd::floats key(k[i]);
            const simd::floats next_key(next_k[i]);
            // Tokens lie too far apart for the processor to see the next one coming.
            simd::prefetch(q + i, q_bytes);
            simd::prefetch(next_k + i, k_bytes);
            WEFT_UNROLL
            for (std::size_t c = 0; c < vectors; ++c) {
                const simd::floats old = simd::load(from + i * width + c * simd::lanes);
                const simd::floats entry = simd::fma(key, change[c], simd::product(decay, old));
                simd::store(to + i * stride + c * simd::lanes, entry);
                y[c] = simd::fma(query, entry, y[c]);
                sums[c] = simd::fma(next_key, entry, sums[c]);
            }
        }
        return sums;
    }

    /// The rows of `before` and `after` have `width` floats, and are `stride` apart. There is at least one token.
    [[gnu::noinline]] void advance(const carried_sequence& sequence, const float* before, float* after,
                                   std::size_t stride, float* out) const {
        const std::size_t first_value = head_ * in_.sizes.value_size + first_column_;
        const std::size_t out_stride = in_.sizes.value_heads * in_.sizes.value_size;
        const std::size_t last = sequence.first_row + sequence.rows - 1;
        std::array<float, width> edge{};  // for a strip that is cut short
        row recalled = recall(before, after, stride, in_.k[sequence.first_row] + first_key_);
        for (std::size_t t = sequence.first_row; t <= last; ++t) {
            const std::size_t next = std::min(t + 1, last);
            float* result = out + t * out_stride + first_value;
            prefetch(in_.v[next] + first_value, columns_);
            prefetch(result, columns_);
            const float* v = in_.v[t] + first_value;
            if (columns_ < width) v = std::copy_n(v, columns_, edge.data()) - columns_;
            const simd::floats decay(in_.decay[t][head_]);
            const simd::floats rate(in_.rate[t][head_]);
            row change;
            WEFT_UNROLL
            for (std::size_t c = 0; c < vectors; ++c)
                change[c] = simd::product(rate, simd::fma(-decay, recalled[c], simd::load(v + c * simd::lanes)));

            row y = zeros();
            recalled = update(t < last ? packed_ : after, t < last ? width : stride, decay, change,
                              in_.q[t] + first_key_, in_.k[t] + first_key_, in_.k[next] + first_key_, y);
            WEFT_UNROLL
            for (std::size_t c = 0; c < vectors; ++c)
                simd::store((columns_ < width ? edge.data() : result) + c * simd::lanes, y[c]);
            if (columns_ < width) std::copy_n(edge.data(), columns_, result);
        }
    }

    const delta_inputs& in_;
    std::size_t head_, keys_, first_key_, first_column_, columns_;
    float* packed_;
};

template <class T = void>
void run_delta_rule(statement& pass, const carried_sequences& state, const delta_inputs& in, float* out) {
    using strip = delta_strip<T>;
    const delta_sizes& n = in.sizes;
    auto* sequences = pass.cpu.scratch.take<carried_sequence>(state.count);
    for (std::size_t i = 0; i < state.count; ++i) sequences[i] = state[i];
    // A head's strips share their keys and their pages, so they stay together while there are heads to go round.
    const std::size_t heads = state.count * n.value_heads;
    const std::size_t columns = heads >= 4 * pass.cpu.pool.size() ? n.value_size : strip::width;
    const std::size_t parts = divide_up(n.value_size, columns);
    const std::size_t packed = pass.reserve(n.key_size * strip::width);
    const auto task = [&](std::size_t index, const workspace& work) {
        const std::size_t head = index / parts;
        const std::size_t first = index % parts * columns;
        for (std::size_t column = first; column < std::min(first + columns, n.value_size); column += strip::width)
            strip(in, head % n.value_heads, column, work.floats + packed).run(sequences[head / n.value_heads], out);
    };
    pass.for_each(heads * parts, 2 * n.key_size * columns * divide_up(n.tokens, state.count), task);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS

namespace weft {

template <>
struct kernel<detail::gated_delta_rule_op, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& x, float* out) {
        const auto sizes = detail::delta_sizes::of(std::get<1>(x.args).shape(), x.shape());
        const auto evaluate = [&](const auto&... args) {
            return detail::delta_inputs{sizes, detail::token_values_of(pass.cpu, args)...};
        };
        detail::run_delta_rule<std::void_t<X>>(pass, x.op.state, std::apply(evaluate, x.args), out);
    }
};

}  // namespace weft
