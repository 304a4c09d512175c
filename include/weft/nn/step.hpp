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
    bool cut = false;      ///< whether the call has more of its rows for a later step
};

namespace detail {

/// What `forward` catches, to run the step again with whole sequences.
struct cut_sequence_error : value_error {
    using value_error::value_error;
};

/// Whether LongRoPE gives the state its short frequencies. The states of one step must agree.
template <class State>
bool is_short(const State* state) {
    if constexpr (requires { state->layout().is_short(); })
        return state != nullptr && state->layout().is_short();
    else
        return false;
}

}  // namespace detail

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

    /// Whether the states' contexts are within their layouts' `short_context`. Throws value_error if only some are.
    [[nodiscard]] bool is_short() const {
        for (const auto& one : sequences)
            if (detail::is_short(one.state) != detail::is_short(sequences.front().state))
                detail::fail<value_error>("step: LongRoPE cannot turn short and long contexts in one step");
        return !sequences.empty() && detail::is_short(sequences.front().state);
    }

    /// Every sequence's KV slot of one layer.
    [[nodiscard]] cache_layer<memory> cache(std::size_t layer) const {
        const auto get = [](const void* list, std::size_t in_layer, std::size_t index) {
            const auto& one = static_cast<const sequence_rows<State>*>(list)[index];
            return state_of(one).cached_rows(in_layer, one.first_row, one.rows, one.position);
        };
        return cache_layer<memory>({sequences.data(), get, look_ahead, layer, sequences.size()});
    }

    /// Every sequence's recurrent slot of this name in one layer, for `token_shift`, a WKV or another scan to advance.
    /// Throws shape_error if there is none.
    [[nodiscard]] detail::step_state<memory> recurrent(std::size_t layer, std::string_view name) const {
        const auto get = [](const void* list, std::size_t slot, std::size_t index) {
            const auto& one = static_cast<const sequence_rows<State>*>(list)[index];
            return state_of(one).carried_rows(slot, one.first_row, one.rows, one.position);
        };
        const std::size_t slot = sequences.empty() ? 0 : state_of(sequences[0]).recurrent_index(layer, name);
        return {{sequences.data(), get, slot, sequences.size()}};
    }
    [[nodiscard]] detail::step_state<memory> recurrent(std::size_t layer, recurrent_part part) const {
        return recurrent(layer, name_of(part));
    }

    /// Which rows are each sequence's, for attention that keeps nothing. The sequences need no state.
    [[nodiscard]] detail::row_segments segments() const {
        const auto get = [](const void* list, std::size_t index) {
            const auto& one = static_cast<const sequence_rows<State>*>(list)[index];
            return detail::row_segment{one.first_row, one.rows};
        };
        return {sequences.data(), get, look_ahead, sequences.size()};
    }

private:
    static State& state_of(const sequence_rows<State>& one) {
        if (one.state == nullptr) detail::fail<value_error>("step: a layer needs a state, but a sequence has none");
        return *one.state;
    }

    static void look_ahead(const void* list, std::size_t count) {
        const std::span all(static_cast<const sequence_rows<State>*>(list), count);
        for (const auto& one : all)
            if (one.state != nullptr) one.state->note_not_causal();
        for (const auto& one : all)
            if (one.cut) detail::fail<detail::cut_sequence_error>("attention: it needs the whole of each sequence");
    }
};

/// The sum of x over the step's ranks. On one rank it is x itself.
template <expression X, class State, class Ranks>
auto all_reduce(X&& x, const step<State, Ranks>& now) {
    return now.ranks.all_reduce(std::forward<X>(x));
}

}  // namespace weft
