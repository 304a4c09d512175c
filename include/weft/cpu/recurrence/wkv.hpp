// Runs recurrent nodes. A task takes one head (or strip of channels) of one sequence through all its tokens, so that
// piece of the state stays in the L1 cache, and the node's inputs are evaluated as it goes.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/recurrence/wkv_kernels.hpp>
#include <weft/expr/wkv.hpp>

namespace weft::detail::inline WEFT_ISA {

/// out = x / max(sqrt(sum(x^2)), eps)
template <class = void>
[[gnu::noinline]] void apply_to_row(const l2_norm_op& op, std::size_t n, float* out, const float* x) {
    const float squares = simd::fold(
        n, 0, [&](simd::floats sum, auto chunk) { return simd::fma(chunk.load(x), chunk.load(x), sum); }, simd::plus);
    const simd::floats scale(1 / std::max(std::sqrt(squares), op.eps));
    simd::for_each_chunk(n, [&](auto chunk) { chunk.store(out, chunk.load(x) * scale); });
}

/// Readers of a node's arguments, each broadcast to the node's shape.
template <class Node>
auto argument_readers(const Node& x, statement& pass, frame::cut how) {
    frame in(pass, x.shape(), how);
    return std::apply([&](const auto&... args) { return std::array{in.buffered(bind(args, in))...}; }, x.args);
}

/// Calls body(sequence, piece, workspace) for each piece of each sequence. `cost` is a piece's for one token, in
/// elements.
template <class Body>
void for_each_piece(statement& pass, const carried_sequences& state, std::size_t pieces, std::size_t cost,
                    const Body& body) {
    auto* sequences = pass.cpu.scratch.take<carried_sequence>(state.count);
    std::size_t rows = 0;
    for (std::size_t i = 0; i < state.count; ++i) rows += (sequences[i] = state[i]).rows;
    pass.for_each(
        state.count * pieces, cost * divide_up(rows, state.count),
        [&](std::size_t index, const workspace& work) { body(sequences[index / pieces], index % pieces, work); });
}

/// Part of the state, where it is to be advanced. Copying it there also streams it into the cache.
inline float* working_state(const carried_sequence& sequence, std::size_t first, std::size_t count) {
    if (sequence.before != sequence.after) std::copy_n(sequence.before + first, count, sequence.after + first);
    return sequence.after + first;
}

template <class = void>
void shift_tokens(statement& pass, const carried_sequences& state, std::size_t n, const source& x, float* out) {
    const auto copy_row = [&](std::size_t row, float* to, const workspace& work) {
        if (const float* from = x.read({row, 0, n}, to, work); from != to) std::copy_n(from, n, to);
    };
    for (std::size_t i = 0; i < state.count; ++i) {
        const carried_sequence sequence = state[i];
        pass.for_each(sequence.rows, n, [&](std::size_t t, const workspace& work) {
            const std::size_t row = sequence.first_row + t;
            if (t > 0) return copy_row(row - 1, out + row * n, work);
            std::copy_n(sequence.before, n, out + row * n);
            copy_row(row + sequence.rows - 1, sequence.after, work);
        });
    }
}

template <class = void>
void advance_channels(statement& pass, const carried_sequences& state, std::size_t channels,
                      const std::array<reader, 4>& inputs, float* out) {
    const auto advance = [&](const carried_sequence& sequence, std::size_t strip, const workspace& work) {
        const std::size_t first = strip * frame::strip_columns;
        const std::size_t n = std::min(frame::strip_columns, channels - first);
        for (std::size_t part = 0; part < 3; ++part) working_state(sequence, part * channels + first, n);
        for (std::size_t row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
            const auto token = [&](const auto&... input) {
                wkv4_token(n, channels, sequence.after + first, out + row * channels + first,
                           input.read({row, first, n}, work)...);
            };
            std::apply(token, inputs);
        }
    };
    for_each_piece(pass, state, divide_up(channels, frame::strip_columns), 4 * frame::strip_columns, advance);
}

template <auto Kernel, std::size_t Inputs>
void advance_heads(statement& pass, const carried_sequences& state, const shape<3>& sizes,
                   const std::array<reader, Inputs>& inputs, float* out) {
    const std::size_t heads = sizes[1];
    const std::size_t n = sizes[2];
    const auto advance = [&](const carried_sequence& sequence, std::size_t head, const workspace& work) {
        float* matrix = working_state(sequence, head * n * n, n * n);
        for (std::size_t t = sequence.first_row; t < sequence.first_row + sequence.rows; ++t) {
            const run_of_row run{t * heads + head, 0, n};
            std::apply([&](const auto&... input) { Kernel(n, matrix, out + run.row * n, input.read(run, work)...); },
                       inputs);
        }
    };
    for_each_piece(pass, state, heads, 2 * n * n, advance);  // the state is both read and written
}

template <auto Extents, class X>
void compute(statement& pass, const node<token_shift_op<host_memory>, Extents, X>& x, float* out) {
    frame in(pass, x.shape(), frame::cut::rows);
    shift_tokens(pass, x.op.state, in.columns, bind(std::get<0>(x.args), in), out);
}

template <auto Extents, class... Args>
void compute(statement& pass, const node<wkv4_op<host_memory>, Extents, Args...>& x, float* out) {
    advance_channels(pass, x.op.state, x.shape()[1], argument_readers(x, pass, frame::cut::strips), out);
}

template <auto Extents, class... Args>
void compute(statement& pass, const node<wkv6_op<host_memory>, Extents, Args...>& x, float* out) {
    advance_heads<wkv6_token<>>(pass, x.op.state, x.shape(), argument_readers(x, pass, frame::cut::rows), out);
}

template <auto Extents, class... Args>
void compute(statement& pass, const node<wkv7_op<host_memory>, Extents, Args...>& x, float* out) {
    advance_heads<wkv7_token<>>(pass, x.op.state, x.shape(), argument_readers(x, pass, frame::cut::rows), out);
}

}  // namespace weft::detail::inline WEFT_ISA
