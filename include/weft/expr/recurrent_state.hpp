// The values that a recurrent expression carries from one token to the next, for every sequence in a step.
#pragma once

#include <weft/expr/kernel.hpp>

#include <string_view>

namespace weft {

/// The slots of an RWKV layer: the last inputs of its two halves, and the state of its WKV.
enum class recurrent_part { channel_shift, time_shift, wkv };

/// The slot's name in a state.
constexpr std::string_view name_of(recurrent_part part) {
    if (part == recurrent_part::wkv) return "wkv";
    return part == recurrent_part::time_shift ? "time_shift" : "channel_shift";
}

namespace detail {

/// One sequence's share of a step. A kernel reads `before`, and leaves in `after` the state that follows the rows.
/// Each is `size` floats, and they are either the same floats or apart.
struct carried_sequence {
    const float* before;
    float* after;
    std::size_t size, first_row, rows;

    bool operator==(const carried_sequence&) const = default;
};

/// A list of carried_sequence that is computed on demand, so that making one allocates nothing.
struct carried_sequences {
    const void* owner = nullptr;
    carried_sequence (*get)(const void* owner, std::size_t slot, std::size_t index) = nullptr;
    std::size_t slot = 0;
    std::size_t count = 1;
    carried_sequence only = {};  // with no `get`: a plain tensor

    [[nodiscard]] carried_sequence operator[](std::size_t index) const {
        return get == nullptr ? only : get(owner, slot, index);
    }
    bool operator==(const carried_sequences&) const = default;

    /// Throws unless there are `tokens` rows in all, and each state can be seen as `needed`.
    void check(std::string_view operation, std::size_t tokens, std::span<const std::size_t> needed) const {
        std::size_t rows = 0;
        for (std::size_t i = 0; i < count; ++i) {
            const carried_sequence sequence = (*this)[i];
            if (sequence.size != element_count(needed))
                fail<shape_error>(operation, ": the state has ", sequence.size, " values, but these inputs need ",
                                  needed);
            rows += sequence.rows;
        }
        if (rows != tokens)
            fail<shape_error>(operation, ": the inputs have ", tokens, " rows, but the step has ", rows);
    }
};

/// A state, or an input that is cut like one, as [rows, columns] for all the channels or for each head.
struct scan_cut {
    std::size_t rows, columns;

    static scan_cut of(std::span<const std::size_t> sizes, bool by_heads) {
        if (by_heads) sizes = sizes.subspan(1);
        return {sizes.empty() ? 1 : element_count(sizes.first(sizes.size() - 1)), from_back(sizes)};
    }
};

/// A scan with the state that it advances when it is evaluated. It has the scan's kernels.
template <class Op, class Memory>
struct carrying_op : scan_op {
    using memory = Memory;
    Op scan;
    carried_sequences state;
    scan_cut state_cut;

    bool operator==(const carrying_op& other) const { return same_settings(scan, other.scan) && state == other.state; }
};

/// What `step.recurrent(layer, part)` returns. It borrows the step.
template <class Memory>
struct step_state {
    using memory = Memory;
    carried_sequences sequences;
};

/// The state of an operation on `tokens` rows, which must be `needed`.
template <class State, std::size_t Rank>
carried_sequences carry(std::string_view operation, State&& state, std::size_t tokens, const shape<Rank>& needed) {
    if constexpr (requires { state.sequences; }) {
        state.sequences.check(operation, tokens, needed);
        return state.sequences;
    } else {
        constexpr bool writable = requires {
            { state.as_view().data() } -> std::same_as<float*>;
        };
        static_assert(writable, "weft: a recurrent state must be a named f32 tensor or a view that can be written to");
        static_assert(rank_of<State> == Rank,
                      "weft: the state has another number of axes than its scan needs" WEFT_DETAIL_DYN_NOTE);
        const auto values = std::forward<State>(state).as_view();
        if (!may_equal(values.shape(), needed))
            fail<shape_error>(operation, ": the state is ", values.shape(), ", but these inputs need ", needed);
        if (!values.is_contiguous())
            fail<shape_error>(operation, ": the state's strides are ", values.strides(), ", but it must be contiguous");
        return {.only = {values.data(), values.data(), values.size(), 0, tokens}};
    }
}

}  // namespace detail

template <class Op, class StateMemory, class Memory>
struct kernel<detail::carrying_op<Op, StateMemory>, Memory> : kernel<Op, Memory> {};

}  // namespace weft
