// Kernels that need a whole row at a time. In each, `out` may be any of the inputs, and the order of every sum depends
// on n alone, so neither threads nor alignment can change a bit.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/simd/math.hpp>
#include <weft/expr/gather.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/rope.hpp>

#include <cmath>
#include <limits>

namespace weft::detail::inline WEFT_ISA {

template <class = void>
float sum_row(const float* x, std::size_t n) {
    return simd::fold(
        n, 0, [&](simd::floats sum, auto chunk) { return sum + chunk.load(x); }, simd::plus);
}

/// out = x * gain / sqrt(mean(x^2) + eps)
template <class = void>
[[gnu::noinline]] void apply_to_row(const rms_norm_op& op, std::size_t n, float* out, const float* x,
                                    const float* gain) {
    const float squares = simd::fold(
        n, 0, [&](simd::floats sum, auto chunk) { return simd::fma(chunk.load(x), chunk.load(x), sum); }, simd::plus);
    const simd::floats scale(1 / std::sqrt(squares / static_cast<float>(n) + op.eps));
    simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, chunk.load(x) * scale * chunk.load(gain)); });
}

/// out = (x - mean) / sqrt(variance + eps) * gain + bias. The variance takes a second pass, so a large mean is
/// harmless.
template <class = void>
[[gnu::noinline]] void apply_to_row(const layer_norm_op& op, std::size_t n, float* out, const float* x,
                                    const float* gain, const float* bias) {
    const simd::floats mean(sum_row(x, n) / static_cast<float>(n));
    const auto add_square = [&](simd::floats sum, auto chunk) {
        const simd::floats centred = chunk.padded(chunk.load(x) - mean, 0);
        return simd::fma(centred, centred, sum);
    };
    const simd::floats scale(1 / std::sqrt(simd::fold(n, 0, add_square, simd::plus) / static_cast<float>(n) + op.eps));
    simd::for_each_chunk(n, [&](auto chunk) {
        chunk.store(out, simd::fma(simd::product(chunk.load(x) - mean, scale), chunk.load(gain), chunk.load(bias)));
    });
}

/// out = exp(x - max) / sum(exp(x - max))
template <class = void>
[[gnu::noinline]] void apply_to_row(const softmax_op& /*op*/, std::size_t n, float* out, const float* x) {
    constexpr float lowest = std::numeric_limits<float>::lowest();  // finite, so that -infinity minus it is not NaN
    const auto raise = [&](simd::floats top, auto chunk) {
        return simd::greater(top, chunk.padded(chunk.load(x), lowest));
    };
    const simd::floats top(simd::fold(n, lowest, raise, simd::greater));
    simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, simd::exp(chunk.load(x) - top)); });
    const float total = sum_row(out, n);
    const simd::floats scale(total == 0 ? 0 : 1 / total);
    simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, chunk.load(out) * scale); });
}

template <class Op, std::size_t Arguments>
class row_source final : public source {
public:
    row_source(const Op& op, const std::array<reader, Arguments>& arguments) : op_(op), arguments_(arguments) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        std::apply([&](auto... argument) { apply_to_row(op_, run.count, out, argument.read(run, work)...); },
                   arguments_);
        return out;
    }

private:
    Op op_;
    std::array<reader, Arguments> arguments_;
};

/// (a, b) becomes (a cos - b sin, a sin + b cos). Each token's sines and cosines are found once, for all its heads.
template <class = void>
class rope_source final : public source {
public:
    rope_source(frame& in, reader x, const view<const i32, dyn>& positions, const float* frequencies,
                const rope_options& options)
        : x_(x),
          pairs_(in.columns / 2),
          padded_(round_up(pairs_, simd::lanes)),
          token_rows_(in.rows / std::max<std::size_t>(1, positions.size())),
          interleaved_(options.interleaved),
          turns_(in.pass.cpu.scratch.take<float>(positions.size() * 2 * padded_)) {
        in.pass.for_each(positions.size(), 8 * pairs_, [&](std::size_t token, const workspace& /*work*/) {
            float* sines = turns_ + token * 2 * padded_;
            const simd::floats position(static_cast<float>(positions(token)));
            simd::for_each_chunk(pairs_, [&](auto chunk) {
                simd::sine_and_cosine(chunk.load(frequencies) * position, sines + chunk.at, sines + padded_ + chunk.at);
            });
            simd::for_each_chunk(2 * padded_,
                                 [&](auto chunk) { chunk.store(sines, chunk.load(sines) * options.scale); });
        });
    }

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const float* x = x_.read(run, work);
        const float* sines = turns_ + run.row / token_rows_ * 2 * padded_;
        if (!interleaved_) {
            turn(pairs_, sines, x, x + pairs_, out, out + pairs_);
            return out;
        }
        std::array<float, simd::lanes> a{};
        std::array<float, simd::lanes> b{};
        for (std::size_t first = 0; first < pairs_; first += simd::lanes) {
            const std::size_t count = std::min(simd::lanes, pairs_ - first);
            for (std::size_t i = 0; i < count; ++i) a[i] = x[2 * (first + i)], b[i] = x[2 * (first + i) + 1];
            turn(simd::lanes, sines + first, a.data(), b.data(), a.data(), b.data());
            for (std::size_t i = 0; i < count; ++i) out[2 * (first + i)] = a[i], out[2 * (first + i) + 1] = b[i];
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

/// Ids of any shape as a dense list. Throws value_error for one that is not below `rows`.
inline const i32* checked_ids(const strided& ids, std::size_t rows, arena& scratch) {
    const std::size_t count = element_count(ids.sizes());
    const auto* list = reinterpret_cast<const i32*>(dense_copy(ids, scratch).data);
    for (std::size_t i = 0; i < count; ++i)
        if (list[i] < 0 || static_cast<std::size_t>(list[i]) >= rows)
            fail<value_error>("embedding: id ", list[i], " at index ", i, " is not one of the table's ", rows, " rows");
    return list;
}

class embedding_source final : public source {
public:
    /// `stored` is a place in the workspace for a row as it is stored, if the table has a column_order.
    embedding_source(const i32* ids, const embedding_op<host_memory>& op, std::size_t stored)
        : ids_(ids), op_(op), stored_(stored) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        const std::size_t row = static_cast<std::size_t>(ids_[run.row]) - op_.first;  // wraps if it is before
        if (row < op_.table.rows)
            decode_row(op_.table, row, out, work.floats + stored_);
        else
            std::fill_n(out, run.count, 0.0F);
        return out;
    }

private:
    const i32* ids_;
    const embedding_op<host_memory>& op_;
    std::size_t stored_;
};

class plain_embedding_source final : public source {
public:
    plain_embedding_source(const i32* ids, const source& table) : ids_(ids), table_(table) {}

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        return table_.read({static_cast<std::size_t>(ids_[run.row]), 0, run.count}, out, work);
    }

private:
    const i32* ids_;
    const source& table_;
};

}  // namespace weft::detail::inline WEFT_ISA
