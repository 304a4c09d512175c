// Runs a scan: a thread for each channel of each sequence, or a block for each head, goes through its tokens.
#pragma once

#include <weft/cuda/eval/workers.hpp>
#include <weft/expr/recurrent_state.hpp>

namespace weft {

/// Evenly spaced values in device memory, as a scan's kernel gets them. T is float or const float.
template <class T>
struct cuda_span {
    T* first;
    std::size_t count, stride;

    [[nodiscard]] WEFT_DEVICE std::size_t size() const { return count; }
    WEFT_DEVICE T& operator[](std::size_t i) const { return first[i * stride]; }
};

}  // namespace weft

namespace weft::detail::cuda {

/// What kernels of scans share: `parts` threads, warps or blocks for each sequence, and a dense result.
struct recurrent_kernel : kernel_base {
    const carried_sequence* sequences;
    float* out;
    std::size_t count, parts;

    recurrent_kernel(queue& work, const carried_sequences& state, float* result, std::size_t each)
        : sequences(work.publish(state.count, [&](std::size_t i) { return state[i]; })),
          out(result),
          count(state.count),
          parts(each) {}
};

/// A channel's column of a state, or all of a head's values.
template <std::size_t Rank, class T>
WEFT_DEVICE cuda_span<T> part_of(T* all, const scan_cut& cut, std::size_t part) {
    const std::size_t whole = cut.rows * cut.columns;
    return Rank == 2 ? cuda_span<T>{all + part, cut.rows, cut.columns} : cuda_span<T>{all + part * whole, whole, 1};
}

// The three ways of scan_input. at(token, channel or head) gives what the kernel gets.

struct channel_input {
    floats_term<2> values;

    [[nodiscard]] WEFT_DEVICE float at(std::size_t token, std::size_t channel) const {
        return values({token, channel});
    }
};

template <std::size_t Rank>
struct input_of_rows {
    floats_term<Rank> values;
    std::size_t columns;

    [[nodiscard]] WEFT_DEVICE cuda_span<const float> at(std::size_t token, std::size_t part) const {
        const std::size_t of_head = Rank == 3 ? part * values.strides[1] : 0;
        return {values.data + token * values.strides[0] + of_head, columns, values.strides[Rank - 1]};
    }
};

template <std::size_t Rank>
struct input_like_state {
    const float* values;
    scan_cut cut;

    [[nodiscard]] WEFT_DEVICE cuda_span<const float> at(std::size_t /*token*/, std::size_t part) const {
        return part_of<Rank>(values, cut, part);
    }
};

template <class Op, class Inputs>
struct channel_scan_kernel : recurrent_kernel {
    packed_op<Op> op;
    Inputs inputs;
    scan_cut cut;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[thread_in_grid() / parts];
        const std::size_t channel = thread_in_grid() % parts;
        const cuda_span<const float> before = part_of<2>(sequence.before, cut, channel);
        const cuda_span<float> state = part_of<2>(sequence.after, cut, channel);
        for (std::size_t i = 0; i < state.size(); ++i) state[i] = before[i];
        for (std::size_t token = sequence.first_row; token < sequence.first_row + sequence.rows; ++token)
            inputs.pass_to([&](const auto&... input) {
                out[token * parts + channel] =
                    kernel<Op, device_memory>::run(op.get(), state, input.at(token, channel)...);
            });
    }
};

template <class Op, class Inputs>
struct head_scan_kernel : recurrent_kernel {
    packed_op<Op> op;
    Inputs inputs;
    scan_cut cut;
    std::size_t size;

    WEFT_DEVICE void operator()() const {
        const carried_sequence sequence = sequences[blockIdx.x / parts];
        const std::size_t head = blockIdx.x % parts;
        const cuda_block block{};
        const cuda_span<const float> before = part_of<3>(sequence.before, cut, head);
        const cuda_span<float> state = part_of<3>(sequence.after, cut, head);
        block.for_each(state.size(), [&](std::size_t i) { state[i] = before[i]; });
        for (std::size_t token = sequence.first_row; token < sequence.first_row + sequence.rows; ++token) {
            const cuda_span<float> row{out + (token * parts + head) * size, size, 1};
            block.wait();
            inputs.pass_to([&](const auto&... input) {
                kernel<Op, device_memory>::run(op.get(), block, state, row, input.at(token, head)...);
            });
        }
    }
};

template <class Op, class Inputs>
void launch_scan(queue& work, const carrying_op<Op, device_memory>& op, const shape<2>& sizes, float* out,
                 const Inputs& inputs) {
    work.launch_threads(
        channel_scan_kernel<Op, Inputs>{{work, op.state, out, sizes[1]}, packed_op<Op>(op.scan), inputs, op.state_cut},
        op.state.count * sizes[1]);
}

template <class Op, class Inputs>
void launch_scan(queue& work, const carrying_op<Op, device_memory>& op, const shape<3>& sizes, float* out,
                 const Inputs& inputs) {
    const std::size_t threads = std::min<std::size_t>(round_up(sizes[2], warp_size), kernel_base::threads);
    work.launch(
        head_scan_kernel<Op, Inputs>{
            {work, op.state, out, sizes[1]}, packed_op<Op>(op.scan), inputs, op.state_cut, sizes[2]},
        {op.state.count * sizes[1], threads, over_block_bytes});
}

}  // namespace weft::detail::cuda
