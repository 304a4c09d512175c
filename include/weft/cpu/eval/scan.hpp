// Runs a scan. A task takes one head, or one strip of channels, of one sequence through all its tokens. So that part of
// the state stays in the L1 cache, the inputs are evaluated as it goes, and threads and batches change no bit.
#pragma once

#include <weft/cpu/eval/rows.hpp>
#include <weft/expr/recurrent_state.hpp>

namespace weft {

/// One head's or some channels' part of a scan's state, or of an input that is cut like it. T is float or const float.
template <class T>
class scan_rows {
public:
    scan_rows(T* first, std::size_t rows, std::size_t columns, std::size_t stride)
        : first_(first), rows_(rows), columns_(columns), stride_(stride) {}

    /// The number of rows.
    [[nodiscard]] std::size_t size() const { return rows_; }
    /// A row, which for channels has a value for each. A head's rows follow each other with no gap.
    [[nodiscard]] std::span<T> operator[](std::size_t row) const { return {first_ + row * stride_, columns_}; }

private:
    T* first_;
    std::size_t rows_, columns_, stride_;
};

}  // namespace weft

namespace weft::detail::inline WEFT_ISA {

/// What one task advances: `count` columns from `first`, of a head or of all the channels.
struct scan_slice {
    std::size_t head, first, count;
    bool is_head;

    template <class T>
    [[nodiscard]] scan_rows<T> part_of(T* all, const scan_cut& cut) const {
        return {all + head * cut.rows * cut.columns + first, cut.rows, is_head ? cut.columns : count, cut.columns};
    }
};

// The three ways of scan_input. at(row, slice, workspace) gives what the kernel gets for a row of the result.

struct input_like_result {
    reader from;

    [[nodiscard]] std::span<const float> at(std::size_t row, const scan_slice& slice, const workspace& work) const {
        return {from.read({row, slice.first, slice.count}, work), slice.count};
    }
};

struct input_of_whole_rows {
    row_input from;

    [[nodiscard]] std::span<const float> at(std::size_t row, const scan_slice& /*slice*/, const workspace& work) const {
        return from.read(row, work);
    }
};

struct input_like_state {
    const float* values;
    scan_cut cut;

    [[nodiscard]] scan_rows<const float> at(std::size_t /*row*/, const scan_slice& slice,
                                            const workspace& /*work*/) const {
        return slice.part_of(values, cut);
    }
};

/// Calls advance(sequence, slice, its part of the state, workspace) for each slice of each sequence.
template <class Advance>
void for_each_slice(const frame& in, const carried_sequences& state, const scan_cut& cut, const Advance& advance) {
    const bool by_heads = in.sizes.size() == 3;
    const std::size_t slices = by_heads ? in.sizes[1] : divide_up(in.columns, in.width);
    auto* sequences = in.pass.cpu.scratch.take<carried_sequence>(state.count);
    for (std::size_t i = 0; i < state.count; ++i) sequences[i] = state[i];
    // The state is both read and written.
    const std::size_t token_cost = std::max(2 * cut.rows * (by_heads ? cut.columns : in.width), in.width);
    const auto task = [&](std::size_t index, const workspace& work) {
        const carried_sequence& sequence = sequences[index / slices];
        const std::size_t first = by_heads ? 0 : index % slices * in.width;
        const scan_slice slice{by_heads ? index % slices : 0, first, std::min(in.width, in.columns - first), by_heads};
        const scan_rows<float> after = slice.part_of(sequence.after, cut);
        if (sequence.before != sequence.after) {  // copying also streams it into the cache
            const scan_rows<const float> before = slice.part_of(sequence.before, cut);
            const std::size_t joined = by_heads ? cut.rows : 1;
            for (std::size_t row = 0; row < cut.rows; row += joined)
                std::copy_n(before[row].data(), joined * before[row].size(), after[row].data());
        }
        advance(sequence, slice, after, work);
    };
    in.pass.for_each(state.count * slices, token_cost * divide_up(in.sizes[0], state.count), task);
}

/// `in` is the frame of the result.
template <class Op, class... Inputs>
void run_scan(const frame& in, const carrying_op<Op, host_memory>& op, float* out, const Inputs&... inputs) {
    const kernel_call<Op> call(in.pass, op.scan, in.width);
    const std::size_t token_rows = in.rows / in.sizes[0];
    const auto advance = [&](const carried_sequence& sequence, const scan_slice& slice, const scan_rows<float>& state,
                             const workspace& work) {
        for (std::size_t token = sequence.first_row; token < sequence.first_row + sequence.rows; ++token) {
            const std::size_t row = token * token_rows + slice.head;
            call(work, state, std::span(out + row * in.columns + slice.first, slice.count),
                 inputs.at(row, slice, work)...);
        }
    };
    for_each_slice(in, op.state, op.state_cut, advance);
}

}  // namespace weft::detail::inline WEFT_ISA
