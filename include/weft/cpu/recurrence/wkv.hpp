// RWKV's recurrences and token shift, as scans.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/recurrence/wkv_kernels.hpp>
#include <weft/expr/wkv.hpp>

namespace weft::detail::inline WEFT_ISA {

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

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

/// No token waits for the one before, so threads share out the tokens.
template <>
struct kernel<detail::token_shift_op, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& x, float* out) {
        detail::frame in(pass, x.shape(), detail::frame::cut::rows);
        detail::shift_tokens(pass, x.op.state, in.columns, bind(std::get<0>(x.args), in), out);
    }
};

template <>
struct kernel<detail::wkv4_op, host_memory> {
    static void run(detail::wkv4_op /*op*/, const scan_rows<float>& state, std::span<float> y, auto... inputs) {
        detail::wkv4_token(y.size(), state[0].data(), state[1].data(), state[2].data(), y.data(), inputs.data()...);
    }
};

template <>
struct kernel<detail::wkv6_op, host_memory> {
    static void run(detail::wkv6_op /*op*/, const scan_rows<float>& state, std::span<float> y, auto... inputs) {
        detail::wkv6_token(y.size(), state[0].data(), y.data(), inputs.data()...);
    }
};

template <>
struct kernel<detail::wkv7_op, host_memory> {
    static void run(detail::wkv7_op /*op*/, const scan_rows<float>& state, std::span<float> y, auto... inputs) {
        detail::wkv7_token(y.size(), state[0].data(), y.data(), inputs.data()...);
    }
};

}  // namespace weft
