// One request in a scheduler: its state, what it feeds in a step, and what it makes of the logits.
#pragma once

#include <weft/llm/generate/scheduling/drafter.hpp>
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
    [[nodiscard]] bool decodes() const { return has_output() && unfed() == 1; }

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
        if (count > 0 && count != uncut_count()) was_cut_ = true;
    }

    /// What a model that is not causal must be fed next: its prompt whole, and then single tokens.
    [[nodiscard]] std::size_t uncut_count() const { return state->length() == 0 ? prompt_size() : 1; }

    /// Adds at most `most` guesses to a decoding step, and returns how many.
    std::size_t plan_guesses(std::size_t most) {
        most = std::min({most, shared->run().guess_limit(), state->rewind_reach(), state->context() - tokens().size()});
        const std::span<const token> guesses = most > 0 ? drafter_.draft(tokens()) : std::span<const token>();
        const std::size_t count = std::min(most, guesses.size());
        if (count == 0) return 0;
        draft_[0] = tokens().back();
        std::copy_n(guesses.begin(), count, draft_.begin() + 1);
        fed = std::span(draft_).first(1 + count);
        rows = 1 + count;
        was_cut_ = true;
        return count;
    }

    void report_progress() const {
        if (!has_output() && shared->run().progress()) shared->run().progress()(state->length(), prompt_size());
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
    void sample(const view<f32, dyn, dyn>& logits, const auto& clock) {
        for (std::size_t row = 0; row < rows && !finished() && !shared->should_stop(); ++row) {
            if (row > 0) {
                const bool right = tokens().back() == draft_[row];
                if (row == 1) drafter_.learn(right);
                if (!right) break;
            }
            shared->write([&](continuation& text) {
                text.advance({logits[first_row + row].data(), logits.extent(1)});
                note_cost(text.result, row > 0, clock());
            });
        }
    }

    void take_back_guesses() {
        if (rows > 1) state->rewind_to(std::min(state->length(), tokens().size() - 1));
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
    drafter drafter_;
    std::array<token, 1 + drafter::most_tokens> draft_{};
};

}  // namespace weft::detail
