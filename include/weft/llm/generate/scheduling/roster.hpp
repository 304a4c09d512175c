// Decides which requests run, from which cached state each starts, and what gives way when memory is short.
#pragma once

#include <weft/core/memory_room.hpp>
#include <weft/llm/generate/scheduler_options.hpp>
#include <weft/llm/generate/scheduling/prefix_tree.hpp>
#include <weft/llm/generate/scheduling/task.hpp>
#include <weft/llm/runtime/any_model.hpp>

#include <algorithm>
#include <cstddef>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// For one thread at a time, but for the first two members after the constructor. Both lists are in order of arrival.
class roster {
public:
    roster(const any_model& model, const scheduler_options& options)
        : blank_(model.make_state(options.state)),
          batch_size_(options.batch_size),
          most_cached_(checked_product(options.cached_texts, rewinds_freely(blank_) ? 1 : states_for_a_text)),
          budget_(options.memory > 0 ? options.memory : find_memory_room().left / 2),
          budget_is_named_(options.memory > 0),
          causal_(blank_.is_causal()) {}

    [[nodiscard]] std::size_t context() const { return blank_.context(); }

    /// Throws memory_error if a text of so many tokens could not run even alone.
    void check_size(std::size_t tokens) const {
        if (budget_is_named_ && blank_.bytes_at(tokens) > budget_) refuse(tokens, blank_.bytes_at(tokens));
    }

    [[nodiscard]] bool is_causal() const { return causal_; }
    [[nodiscard]] std::size_t cached_states() const { return cache_.size(); }

    /// Moves out the requests that have ended, and caches their states.
    void retire(std::list<task>& ended) {
        for (std::list<task>* list : {&running, &waiting}) {
            for (auto next = list->begin(); next != list->end();) {
                const auto one = next++;
                if (one->shared->should_stop()) one->shared->end();
                if (!one->finished()) continue;
                ended.splice(ended.end(), *list, one);
                if (one->state) one->guarded([&] { keep(one->scope, one->tokens(), *std::move(one->state)); });
                one->give_up_state();
                is_full_ = false;
            }
        }
    }

    /// Starts waiting requests in their order, for as long as there are seats and memory. One that waits for another
    /// to compute their common prefix keeps a seat.
    void admit() {
        if (running.empty()) is_full_ = false;
        std::size_t seats = batch_size_ - running.size();
        for (auto next = waiting.begin(); next != waiting.end() && seats > 0 && !is_full_; --seats) {
            const auto one = next++;
            one->guarded([&] { try_to_start(*one); });
            if (one->state) move(one, waiting, running);
        }
    }

    /// Frees memory for what the running requests are to be fed. Cached states go first, then the latest arrivals.
    void make_room() {
        const auto growth = [&] {
            std::size_t bytes = 0;
            for (const task& one : running) bytes += one.state->footprint(one.fed.size()).growth;
            return bytes;
        };
        while (growth() > 0 && !evict_until_room(growth)) {
            if (running.size() > 1) {
                suspend(std::prev(running.end()));
                continue;
            }
            task& last = running.front();
            if (budget_is_named_)
                last.guarded([&] { refuse(last.state->length() + last.fed.size(), bytes_in_use() + growth()); });
            return;
        }
    }

    /// Drops one cached state, and says whether there was one.
    bool evict() { return cache_.evict(); }

    /// Sends a running request back to wait, until another has ended.
    void suspend(std::list<task>::iterator one) {
        one->give_up_state();
        move(one, running, waiting);
        is_full_ = true;
        ++suspensions;
    }

    /// After a request's pass. Returns false if it must start again, because the model turns out not to be causal.
    bool settle(task& one) {
        if (!one.state->is_causal()) {
            causal_ = false;
            cache_.trim(0);
        }
        if (one.is_spoiled()) {
            one.state->reset();
            one.start(*std::move(one.state));
            return false;
        }
        if (causal_ && one.keep_snapshots(cache_)) limit_cache();
        return true;
    }

    /// The longest prefix of `tokens` that is cached or running, if there is any.
    [[nodiscard]] std::optional<any_state> copy_of(const std::string& scope, std::span<const token> tokens) {
        const prefix_tree::match found = best_start(scope, tokens);
        return found.usable > 0 ? std::optional(fork(found)) : std::nullopt;
    }

    /// Caches `state`, which holds the first of `tokens`.
    void keep(const std::string& scope, std::span<const token> tokens, any_state state) {
        if (causal_ && state.is_causal()) cache_.insert(scope, tokens, std::move(state));
        limit_cache();
    }

    /// What all the states hold, with each shared page counted once.
    std::size_t bytes_in_use() {
        std::size_t bytes = 0;
        pools_.clear();
        const auto count = [&](const any_state& state) {
            const state_footprint use = state.footprint(0);
            bytes += use.own;
            if (std::ranges::find(pools_, use.pool) != pools_.end()) return;
            pools_.push_back(use.pool);
            bytes += use.pooled;
        };
        cache_.for_each_state(count);
        for (const std::list<task>* list : {&running, &waiting})
            for (const task& one : *list)
                if (one.state) count(*one.state);
        return bytes;
    }

    std::list<task> waiting, running;
    std::size_t suspensions = 0;

private:
    // A state that cannot rewind is kept where its text parted from another, shortly before its prompt's end, and at
    // its own end. One more lets the last text's three outlive the start of the next.
    static constexpr std::size_t states_for_a_text = 4;
    static constexpr std::size_t unsettled_tokens = 32;  // a reply's opening, which later prompts may write otherwise
    static constexpr std::size_t worth_a_wait = 32;      // fewer tokens cost less than the pass that a wait adds
    static constexpr std::size_t headroom_tokens = 64;   // a page, so that a newcomer is not suspended at once

    [[noreturn]] void refuse(std::size_t tokens, std::size_t bytes) const {
        fail<memory_error>("a text of ", tokens, " tokens needs ", in_units(bytes),
                           " of memory, but the scheduler's `memory` option allows ", in_units(budget_));
    }

    static void move(std::list<task>::iterator one, std::list<task>& from, std::list<task>& to) {
        to.splice(std::ranges::find_if(to, [&](const task& other) { return other.id > one->id; }), from, one);
    }

    prefix_tree::match best_start(const std::string& scope, std::span<const token> tokens) {
        if (!causal_) return {};
        prefix_tree::match best = cache_.find(scope, tokens);
        for (const task& other : running) {
            if (other.scope != scope) continue;
            const std::size_t shared = common_length(other.tokens(), tokens);
            const std::size_t held = std::min(shared, other.state->length());
            best.shared = std::max(best.shared, shared);
            if (held > best.usable && can_start_from(*other.state, held)) best = {best.shared, held, &*other.state};
        }
        return best;
    }

    [[nodiscard]] static any_state fork(const prefix_tree::match& found) {
        any_state state = *found.state;
        if (found.usable < state.length()) state.rewind_to(found.usable);
        return state;
    }

    [[nodiscard]] any_state blank_with(const adapter& chosen) const {
        any_state state = blank_;
        state.set_adapter(chosen);
        return state;
    }

    /// Whether a running request is about to compute many more of `tokens` than the `usable` that are at hand.
    bool is_worth_waiting(const std::string& scope, std::span<const token> tokens, std::size_t usable) {
        for (task& other : running) {
            if (other.scope != scope) continue;
            const std::size_t shared = common_length(other.tokens(), tokens);
            if (shared < std::max(usable, other.state->length()) + worth_a_wait) continue;
            other.snapshot_at(shared);
            return true;
        }
        return false;
    }

    void try_to_start(task& one) {
        const auto prefix = one.tokens().first(one.tokens().size() - 1);  // the last token is fed, for its logits
        const prefix_tree::match found = best_start(one.scope, prefix);
        if (causal_ && is_worth_waiting(one.scope, prefix, found.usable)) return;
        one.start(found.state != nullptr ? fork(found) : blank_with(one.adapter));
        if (most_cached_ > 0) cache_.trim(most_cached_ - 1);  // its own text is one of those that are kept

        const auto growth = [&] {
            const auto of = [](const task& other) {
                const std::size_t room = other.state->context() - other.state->length();
                return other.state->footprint(std::min(other.unfed() + headroom_tokens, room)).growth;
            };
            std::size_t bytes = of(one);
            for (const task& other : running) bytes += of(other);
            return bytes;
        };
        if (!running.empty() && !evict_until_room(growth)) {
            one.give_up_state();
            is_full_ = true;
        } else if (causal_ && most_cached_ > 0) {
            one.snapshot_at(found.shared);
            one.snapshot_at(one.prompt_size() - std::min(one.prompt_size(), unsettled_tokens));
        }
    }

    /// `growth` is asked again each time, because a page that is no longer shared needs no copy.
    bool evict_until_room(const auto& growth) {
        while (bytes_in_use() + growth() > budget_)
            if (!evict()) return false;
        return true;
    }

    void limit_cache() {
        cache_.trim(most_cached_);
        evict_until_room([] { return std::size_t{0}; });
    }

    const any_state blank_;  // every state is forked from it, so all take their pages from one pool
    const std::size_t batch_size_, most_cached_, budget_;
    const bool budget_is_named_;  // otherwise a request that is alone may take all that the system gives
    bool causal_;
    bool is_full_ = false;  // nothing starts until a request has ended
    prefix_tree cache_;
    std::vector<const void*> pools_;
};

}  // namespace weft::detail::inline WEFT_ISA
