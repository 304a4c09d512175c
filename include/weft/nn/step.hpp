// What a block needs to know about the rows that it is given.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/expr/cache_layer.hpp>
#include <weft/expr/recurrent_state.hpp>
#include <weft/parallel/communicator.hpp>

#include <span>

namespace weft {

/// One sequence's consecutive rows in a step.
template <class State>
struct sequence_rows {
    State* state;
    std::size_t first_row, rows;
    std::size_t position;  ///< of its first row
};

/// One pass of some rows through a model. The sequences' rows follow each other, and `positions` has each row's.
/// Each state must have been prepared for them; a model's `forward` does that, and commits them afterwards.
template <class State, communicator Ranks = single_rank>
struct step {
    using memory = typename State::memory;

    std::span<const sequence_rows<State>> sequences;
    basic_view<const i32, memory, dyn> positions;
    Ranks ranks = {};
    /// Nothing reads the model's output for earlier rows, so it may leave them unfinished.
    std::size_t first_read_row = 0;

    /// Throws value_error unless a block that was made for this place may run in the step.
    void check_place(const rank_place& place) const {
        if (place.rank != ranks.rank() || place.size != ranks.size())
            detail::fail<value_error>("the block was made for rank ", place.rank, " of ", place.size,
                                      ", but the step runs on rank ", ranks.rank(), " of ", ranks.size());
    }

    /// One layer of every sequence's KV cache.
    [[nodiscard]] cache_layer<memory> cache(std::size_t layer) const {
        const auto get = [](const void* list, std::size_t in_layer, std::size_t index) {
            const auto& sequence = static_cast<const sequence_rows<State>*>(list)[index];
            return sequence.state->rows_in_layer(in_layer, sequence.first_row, sequence.rows, sequence.position);
        };
        return cache_layer<memory>({sequences.data(), get, layer, sequences.size()});
    }

    /// One part of one layer of every sequence's recurrent state, for `token_shift` or a WKV to advance.
    [[nodiscard]] detail::step_state<memory> recurrent(std::size_t layer, recurrent_part part) const {
        const auto get = [](const void* list, std::size_t in_layer, recurrent_part which, std::size_t index) {
            const auto& sequence = static_cast<const sequence_rows<State>*>(list)[index];
            return sequence.state->rows_in_layer(in_layer, which, sequence.first_row, sequence.rows, sequence.position);
        };
        return {{sequences.data(), get, layer, part, sequences.size()}};
    }
};

/// The sum of x over the step's ranks. On one rank it is x itself.
template <expression X, class State, class Ranks>
auto all_reduce(X&& x, const step<State, Ranks>& now) {
    return now.ranks.all_reduce(std::forward<X>(x));
}

}  // namespace weft
