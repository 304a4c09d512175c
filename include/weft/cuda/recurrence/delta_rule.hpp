// The gated delta rule. A state stays in registers while its kernel goes through a sequence's tokens.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/delta_rule.hpp>

namespace weft::detail::cuda {

/// `Lanes` neighbouring threads share a column of a head's state, and `parts` is the warps of a sequence. A warp's
/// columns are neighbours in one head, so they read the same keys and the same lines of the state.
template <unsigned Lanes>
struct delta_rule_kernel : recurrent_kernel {
    static constexpr unsigned threads = 128, per_lane = 16, most_keys = per_lane * Lanes;
    static constexpr unsigned warp_columns = warp_size / Lanes;

    delta_sizes sizes;
    floats_term<3> q, k, v;
    floats_term<2> decay, rate;

    /// What one thread needs of a token.
    struct token {
        std::array<float, per_lane> q, k;
        float v, decay, rate;
    };

    WEFT_DEVICE static std::size_t key_of(unsigned i) { return i * Lanes + lane() % Lanes; }

    [[nodiscard]] WEFT_DEVICE token read(std::size_t row, std::size_t key_head, std::size_t head,
                                         std::size_t column) const {
        token one{{}, {}, v({row, head, column}), decay({row, head}), rate({row, head})};
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < per_lane; ++i) {
            if (key_of(i) >= sizes.key_size) continue;
            one.q[i] = q({row, key_head, key_of(i)});
            one.k[i] = k({row, key_head, key_of(i)});
        }
        return one;
    }

    WEFT_DEVICE void operator()() const {
        if (warp_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[warp_in_grid() / parts];
        const std::size_t head_warps = parts / sizes.value_heads;
        const std::size_t head = warp_in_grid() % parts / head_warps;
        const std::size_t key_head = head / (sizes.value_heads / sizes.key_heads);
        // Lanes past the last column must still join the warp's sums. They write nothing.
        const std::size_t wanted = warp_in_grid() % head_warps * warp_columns + lane() / Lanes;
        const bool inside = wanted < sizes.value_size;
        const std::size_t column = inside ? wanted : 0;
        const auto place = [&](unsigned i) { return (head * sizes.key_size + key_of(i)) * sizes.value_size + column; };

        std::array<float, per_lane> state{};
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < per_lane; ++i)
            if (inside && key_of(i) < sizes.key_size) state[i] = sequence.before[place(i)];

        const std::size_t end = sequence.first_row + sequence.rows;
        token next{};
        if (sequence.rows > 0) next = read(sequence.first_row, key_head, head, column);
        for (std::size_t row = sequence.first_row; row < end; ++row) {
            const token now = next;
            if (row + 1 < end) next = read(row + 1, key_head, head, column);  // it arrives during the sums
            float recalled = 0;
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < per_lane; ++i) recalled = fmaf(now.k[i], state[i], recalled);
            const float change = now.rate * fmaf(-now.decay, over_warp<Lanes>(recalled, plus{}), now.v);
            float y = 0;
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < per_lane; ++i) {
                state[i] = fmaf(now.k[i], change, now.decay * state[i]);
                y = fmaf(now.q[i], state[i], y);
            }
            y = over_warp<Lanes>(y, plus{});
            if (inside && lane() % Lanes == 0) out[(row * sizes.value_heads + head) * sizes.value_size + column] = y;
        }

        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < per_lane; ++i)
            if (inside && key_of(i) < sizes.key_size) sequence.after[place(i)] = state[i];
    }
};

template <class Kernel>
void launch_delta_rule(queue& work, const carried_sequences& state, const delta_sizes& sizes, float* out,
                       const auto&... inputs) {
    if (sizes.key_size > Kernel::most_keys)
        fail<shape_error>("gated_delta_rule: the key size is ", sizes.key_size, ", but on a GPU it is at most ",
                          +Kernel::most_keys);
    const std::size_t warps = sizes.value_heads * divide_up(sizes.value_size, Kernel::warp_columns);
    work.launch_threads(Kernel{{work, state, out, warps}, sizes, inputs...}, state.count * warps * warp_size);
}

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::gated_delta_rule_op, device_memory> {
    template <class X>
    static void compute(detail::cuda::statement& pass, const X& x, float* out) {
        using namespace detail::cuda;
        using usual = delta_rule_kernel<8>;
        const auto sizes = detail::delta_sizes::of(std::get<1>(x.args).shape(), x.shape());
        const auto q = pass.floats_of<3>(std::get<0>(x.args));
        const auto k = pass.floats_of<3>(std::get<1>(x.args));
        const auto v = pass.floats_of<3>(std::get<2>(x.args));
        const auto decay = pass.floats_of<2>(std::get<3>(x.args));
        const auto rate = pass.floats_of<2>(std::get<4>(x.args));
        if (sizes.key_size <= usual::most_keys)
            launch_delta_rule<usual>(pass.gpu.work, x.op.state, sizes, out, q, k, v, decay, rate);
        else
            launch_delta_rule<delta_rule_kernel<warp_size>>(pass.gpu.work, x.op.state, sizes, out, q, k, v, decay,
                                                            rate);
    }
};

}  // namespace weft
