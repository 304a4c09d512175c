// One request in a scheduler: its state, what it feeds in a step, and what it makes of the logits.
#pragma once

#include <weft/llm/generate/guessing/pacer.hpp>
#include <weft/llm/generate/scheduling/job.hpp>
#include <weft/llm/generate/scheduling/prefix_tree.hpp>
#include <weft/tensor/slicing.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>

namespace weft::detail {

/// Texts share a prefix only within a scope, so each adapter has scopes of its own.
inline std::string scope_with(const std::string& scope, const adapter& chosen) {
    return message(adapter_key(chosen, &adapter_weights::number), '|', scope);
}

/// Between steps its state, if it has one, holds a prefix of tokens(). So it can give that up at any time, and feed
/// them again later with the same bits.
class task {
public:
    task(std::uint64_t number, std::shared_ptr<job> request, const std::string& cache_scope,
         const weft::adapter& chosen)
        : id(number), shared(std::move(request)), scope(scope_with(cache_scope, chosen)), adapter(chosen) {}

    [[nodiscard]] std::span<const token> tokens() const { return shared->run().tokens(); }
    [[nodiscard]] std::size_t prompt_size() const { return shared->run().result.prompt_tokens; }
    [[nodiscard]] bool has_output() const { return tokens().size() > prompt_size(); }
    [[nodiscard]] bool finished() const { return shared->run().finished(); }
    [[nodiscard]] std::size_t unfed() const { return tokens().size() - state->length(); }
    /// It has one token to feed, or a few if a wrong guess has sent its state back to a mark.
    [[nodiscard]] bool decodes() const { return has_output() && unfed() <= most_decoding_rows; }

    /// Does some of its work, and ends its text alone with whatever that throws.
    void guarded(const auto& work) {
        try {
            work();
        } catch (...) {
            if (!std::current_exception()) throw;  // the thread is being cancelled
            shared->end(std::current_exception());
        }
    }

    void start(any_state from) {
        state = std::move(from);
        snapshots_.clear();
        was_cut_ = state->length() > 0;
        if (!has_output()) reused_ = state->length();
    }

    void give_up_state() {
        state.reset();
        before_guesses_.reset();
        fed = {};
    }

    /// Has a copy of its state kept as it passes `length`, unless it will be able to go back there anyway.
    void snapshot_at(std::size_t length) {
        if (length > state->length() && !rewinds_freely(*state)) snapshots_.insert(length);
    }

    /// The most of its prompt that one pass may take, without passing a snapshot for good.
    [[nodiscard]] std::size_t feedable() const {
        if (snapshots_.empty()) return unfed();
        return std::min(unfed(), *snapshots_.begin() + state->rewind_reach() - state->length());
    }

    void plan(std::size_t count) {
        fed = tokens().subspan(state->length(), count);
        rows = count == unfed() ? 1 : 0;
        guesses_.size = 0;
        if (count > 0 && count != uncut_count()) was_cut_ = true;
    }

    /// What a model that is not causal must be fed next: its prompt whole, and then single tokens.
    [[nodiscard]] std::size_t uncut_count() const { return state->length() == 0 ? prompt_size() : 1; }

    [[nodiscard]] std::size_t guess_limit() const {
        return std::min(shared->run().guess_limit(), state->context() - tokens().size());
    }

    /// Adds guesses to a decoding step.
    void plan_guesses(const guess_list& guesses) {
        if (guesses.size == 0) return;
        if (state->rewind_reach() < guesses.size) before_guesses_ = state->mark();
        guesses_ = guesses;
        std::copy_n(guesses.ids.begin(), guesses.size, std::ranges::copy(fed, with_guesses_.begin()).out);
        fed = std::span(with_guesses_).first(fed.size() + guesses.size);
        rows = 1 + guesses.size;
        was_cut_ = true;
    }

    void report_progress() const {
        if (has_output() || !shared->run().progress()) return;
        shared->unless_stopped([&] { shared->run().progress()(state->length(), prompt_size()); });
    }

    /// After a pass: whether that has shown the model not to be causal, and the state therefore to be wrong.
    [[nodiscard]] bool is_spoiled() const { return was_cut_ && !state->is_causal(); }

    /// Says whether any were due.
    bool keep_snapshots(prefix_tree& cache) {
        const std::size_t before = snapshots_.size();
        while (!snapshots_.empty() && *snapshots_.begin() <= state->length()) {
            const std::size_t length = snapshots_.extract(snapshots_.begin()).value();
            any_state copy = *state;
            if (length == copy.length() || copy.rewind_to(length)) cache.insert(scope, tokens(), std::move(copy));
        }
        return snapshots_.size() < before;
    }

    /// Draws a token from each of its rows, for as long as they are the guesses. `clock()` gives seconds of work.
    void sample(const view<f32, dyn, dyn>& logits, pacer& pace, const auto& clock) {
        for (std::size_t row = 0; row < rows && !finished(); ++row) {
            const auto draw = [&](continuation& text) {
                text.advance({logits[first_row + row].data(), logits.extent(1)});
                note_cost(text.result, row > 0, clock());
            };
            shared->unless_stopped([&] { shared->write(draw); });
            if (shared->should_stop()) return;
            if (row == guesses_.size || tokens().back() != guesses_.ids[row]) return pace.note_outcome(guesses_, row);
        }
    }

    void take_back_guesses() {
        const std::optional<any_state::mark_type> mark = std::exchange(before_guesses_, std::nullopt);
        if (guesses_.size == 0 || state->length() < tokens().size()) return;
        if (!state->rewind_to(tokens().size() - 1)) state->rewind(mark.value());
    }

    const std::uint64_t id;
    const std::shared_ptr<job> shared;
    const std::string scope;
    const weft::adapter adapter;
    double arrival = 0;              // on the clock of `sample`
    std::optional<any_state> state;  // while it runs

    // Its part of a step: the tokens, and the rows of logits that they get.
    std::span<const token> fed;
    std::size_t first_row = 0, rows = 0;

private:
    void note_cost(generation_result& result, bool was_guessed, double now) const {
        result.reused_tokens = reused_;
        if (was_guessed) ++result.guessed_tokens;
        if (result.generated_tokens == 1)
            result.prompt_seconds = now - arrival;
        else
            result.decode_seconds = now - arrival - result.prompt_seconds;
    }

    std::set<std::size_t> snapshots_;
    std::size_t reused_ = 0;
    bool was_cut_ = false;  // some pass had other tokens than uncut_count() says
    guess_list guesses_;
    std::array<token, most_decoding_rows> with_guesses_{};
    std::optional<any_state::mark_type> before_guesses_;  // if the state cannot be cut back
};

}  // namespace weft::detail
