// Mamba-2's recurrence. The state stays in registers while a warp goes through a sequence's tokens.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/mamba2.hpp>

namespace weft::detail::cuda {

/// A warp for each few columns of a head's state. `sharers` lanes have a column, and take its rows in turn.
struct mamba2_kernel : recurrent_kernel {
    // 8 neighbouring columns are one sector of memory, and 4 lanes of 32 entries hold the 128 rows of published models.
    static constexpr unsigned sharers = 4, columns = warp_size / sharers, per_lane = 32;

    floats_term<3> x, b, c;
    floats_term<2> dt;
    floats_term<1> a, skip;
    std::size_t heads, size, groups, state_size;

    WEFT_DEVICE void operator()() const {
        if (warp_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[warp_in_grid() / parts];
        const std::size_t strips = parts / heads;
        const std::size_t head = warp_in_grid() % parts / strips;
        const std::size_t column = warp_in_grid() % strips * columns + lane() / sharers;
        for (std::size_t first = 0; first < state_size; first += std::size_t{sharers} * per_lane)
            advance(sequence, head, column, first + lane() % sharers);
    }

private:
    /// Advances the lane's rows from `first` on, and adds their share to the outputs.
    WEFT_DEVICE void advance(const carried_sequence& sequence, std::size_t head, std::size_t column,
                             std::size_t first) const {
        const bool inside = column < size;
        const std::size_t group = head / (heads / groups);
        const std::size_t own_rows = inside && first < state_size ? (state_size - first + sharers - 1) / sharers : 0;
        const std::size_t start = (head * state_size + first) * size + column;
        std::array<float, per_lane> entries{};
        const auto for_each_entry = [&](const auto& body) {
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < per_lane; ++i)
                if (i < own_rows) body(std::size_t{i} * sharers, entries[i]);
        };

        for_each_entry([&](std::size_t n, float& entry) { entry = sequence.before[start + n * size]; });
        for (std::size_t row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
            const float input = inside ? x({row, head, column}) : 0;
            const float step = dt({row, head});
            const float decay = expf(step * a({head}));
            const float added = step * input;
            float sum = 0;
            for_each_entry([&](std::size_t n, float& entry) {
                const shape<3> at{row, group, first + n};
                entry = fmaf(entry, decay, added * b(at));
                sum = fmaf(entry, c(at), sum);
            });
            sum = over_warp<sharers>(sum, plus{});
            if (inside && lane() % sharers == 0) {
                float& y = out[(row * heads + head) * size + column];
                y = first == 0 ? fmaf(input, skip({head}), sum) : y + sum;
            }
        }
        for_each_entry([&](std::size_t n, float& entry) { sequence.after[start + n * size] = entry; });
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::mamba2_op, device_memory> {
    template <class X>
    static void compute(detail::cuda::statement& pass, const X& node, float* out) {
        using detail::cuda::mamba2_kernel;
        const auto& [x, dt, a, b, c, skip] = node.args;
        const std::array rows{pass.floats_of<3>(x), pass.floats_of<3>(b), pass.floats_of<3>(c)};
        const auto steps = pass.floats_of<2>(dt);
        const std::array of_heads{pass.floats_of<1>(a), pass.floats_of<1>(skip)};
        const std::size_t heads = x.shape()[1];
        const std::size_t size = x.shape()[2];
        const std::size_t warps = heads * detail::divide_up(size, mamba2_kernel::columns);
        pass.gpu.work.launch_threads(mamba2_kernel{{pass.gpu.work, node.op.state, out, warps},
                                                   rows[0],
                                                   rows[1],
                                                   rows[2],
                                                   steps,
                                                   of_heads[0],
                                                   of_heads[1],
                                                   heads,
                                                   size,
                                                   b.shape()[1],
                                                   b.shape()[2]},
                                     node.op.state.count * warps * detail::cuda::warp_size);
    }
};

}  // namespace weft
