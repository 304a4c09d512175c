// Runs a program as a table of states and bytes, which is filled in as it is used.
#pragma once

#include <weft/text/grammar/program.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

/// This is Earley's parser, with its sets numbered by their content and not by their place in the text. So any grammar
/// runs, ambiguous or left-recursive, and a text that comes back to the same place in it comes back to the same state.
///
/// An item is a node, and the context in which its rule was called. A context is all the calls made at one place in
/// the text: for each, the rule, the node to go on with, and the caller's context. A state is the items that the last
/// byte led to.
class automaton {
public:
    using state = std::uint32_t;
    using items = state_numbers::key;
    static constexpr state dead = 0;

    explicit automaton(std::shared_ptr<const program> code) : code_(std::move(code)), visits_(code_->size()) {
        contexts_({});
        forget_states();
    }

    /// The items at a start of the program. With `skips_space`, a first space does not count as text.
    static items start_at(std::uint32_t first, bool skips_space = false) {
        return skips_space ? items{space_mark, item(first, 0)} : items{item(first, 0)};
    }

    state state_of(const items& held) {
        const state found = states_(held);
        if (found == facts_.size()) {
            facts_.emplace_back();
            table_.resize(table_.size() + 256, found == dead ? dead : unknown);
            state_bytes_ += 256 * sizeof(state) + overhead + 8 * held.size();
        }
        return found;
    }
    [[nodiscard]] const items& items_of(state at) const { return states_[at]; }

    state next(state from, std::uint8_t byte) {
        const state to = table_[std::size_t{from} * 256 + byte];
        return to != unknown ? to : find_next(from, byte);
    }
    state next(state from, std::string_view text) {
        for (const char c : text) from = next(from, static_cast<std::uint8_t>(c));
        return from;
    }

    bool accepts(state at) { return closed(at).accepts; }
    bool goes_on(state at) { return !closed(at).waiting.empty(); }

    /// Whether the program takes the whole of `text`. It may forget the states.
    bool matches(std::string_view text) {
        state at = state_of(start_at(code_->start()));
        for (const char c : text) {
            if (state_bytes_ > most_bytes / 8) {
                const items place = items_of(at);
                forget_states();
                at = state_of(place);
            }
            begin_work();
            at = next(at, static_cast<std::uint8_t>(c));
        }
        return accepts(at);
    }

    /// Starts the count of steps for one mask or one token.
    void begin_work() { steps_ = 0; }

    /// Frees the states. Items stay good, but states' numbers do not.
    void forget_states() {
        states_.clear();
        facts_.clear();
        table_.clear();
        state_bytes_ = 0;
        state_of({});
    }
    [[nodiscard]] std::size_t state_bytes() const { return state_bytes_; }
    [[nodiscard]] std::size_t context_bytes() const { return context_bytes_; }

private:
    static constexpr state unknown = ~state{0};
    static constexpr std::uint32_t here = (1U << 24) - 1;  // a context's name for itself
    static constexpr std::uint64_t space_mark = 0;         // an item of node 0, which no text reaches
    static constexpr std::size_t overhead = 128;           // the bytes of a map's entry, roughly
    static constexpr std::size_t most_steps = 20'000'000, most_bytes = std::size_t{256} << 20;

    struct fact {
        items waiting;  // for a byte
        bool accepts = false, known = false;
    };
    struct visit {
        std::uint64_t round = 0;
        std::uint32_t context = 0;
    };

    // An item has 20 bits of node over 24 of context. A call has its rule over the item to go on with.
    static std::uint64_t item(std::uint32_t at, std::uint32_t context) { return std::uint64_t{at} << 24 | context; }
    static std::uint64_t call(std::uint32_t rule, std::uint64_t then) { return std::uint64_t{rule} << 44 | then; }
    static std::uint32_t node_of(std::uint64_t bits) { return static_cast<std::uint32_t>(bits >> 24 & 0xfffff); }
    static std::uint32_t context_of(std::uint64_t bits) { return static_cast<std::uint32_t>(bits & here); }
    static std::uint64_t placed(std::uint64_t bits, std::uint32_t context) {
        return item(node_of(bits), context_of(bits) == here ? context : context_of(bits));
    }

    static void make_set(items& list) {
        std::sort(list.begin(), list.end());
        list.erase(std::unique(list.begin(), list.end()), list.end());
    }

    void spend(std::size_t steps) {
        steps_ += steps;
        if (steps_ > most_steps || state_bytes_ + context_bytes_ > most_bytes)
            fail<value_error>("the constraint is too ambiguous: one token passes the limit of ", most_steps,
                              " steps or ", most_bytes >> 20, " MiB");
    }

    /// Also fills in the bytes around `byte` that every item treats alike.
    [[gnu::noinline]] state find_next(state from, std::uint8_t byte) {
        int low = 0;
        int high = 255;
        const auto takes = [&](int first, int last) {
            if (last < byte) low = std::max(low, last + 1);
            if (first > byte) high = std::min(high, first - 1);
            if (last < byte || first > byte) return false;
            low = std::max(low, first);
            high = std::min(high, last);
            return true;
        };
        items reached;
        if (states_[from].front() == space_mark && takes(' ', ' ')) {
            reached.assign(states_[from].begin() + 1, states_[from].end());
        } else {
            const items& waiting = closed(from).waiting;
            spend(waiting.size());
            for (const std::uint64_t one : waiting)
                if (const node& at = (*code_)[node_of(one)]; takes(at.low, at.high))
                    reached.push_back(item(at.next, context_of(one)));
            make_set(reached);
        }
        const state to = state_of(reached);
        std::fill_n(table_.begin() + std::ptrdiff_t{from} * 256 + low, high - low + 1, to);
        return to;
    }

    /// Adds to `out` the items that follow the end of `rule`, each under `label`.
    void add_callers(std::uint32_t rule, std::uint32_t context, std::uint32_t label, items& out) {
        const items& calls = contexts_[context];
        for (auto one = std::lower_bound(calls.begin(), calls.end(), call(rule, 0));
             one != calls.end() && *one >> 44 == rule; ++one) {
            spend(1);
            out.push_back(call(label, placed(*one, context)));
        }
    }

    /// Most nodes are met in one context, which needs no search.
    bool is_new(std::uint64_t one, std::set<std::uint64_t>& others) {
        visit& seen = visits_[node_of(one)];
        if (seen.round == round_) {
            spend(8);
            return seen.context != context_of(one) && others.insert(one).second;
        }
        seen = {round_, context_of(one)};
        return true;
    }

    /// Follows forks, calls and the ends of rules, up to the nodes that wait for a byte.
    const fact& closed(state at) {
        if (facts_[at].known) return facts_[at];
        ++round_;
        fact found{.waiting = {}, .known = true};
        items pending = states_[at];
        items calls;
        std::set<std::uint64_t> others;
        while (!pending.empty()) {
            const std::uint64_t one = pending.back();
            pending.pop_back();
            spend(1);
            const node& now = (*code_)[node_of(one)];
            if (!now.live || !is_new(one, others)) continue;
            const std::uint32_t context = context_of(one);
            switch (now.is) {
                case node::kind::bytes: found.waiting.push_back(one); break;
                case node::kind::accept: found.accepts = true; break;
                case node::kind::fork:
                    pending.push_back(item(now.next, context));
                    pending.push_back(item(now.other, context));
                    break;
                case node::kind::call: enter(now, context, calls, pending, others); break;
                case node::kind::leave: leave(node_of(one) - 1, context, calls, pending);
            }
        }
        make_set(calls);
        const std::uint32_t known_contexts = contexts_.size();
        const std::uint32_t context = contexts_(calls);
        if (context == known_contexts) context_bytes_ += overhead + 8 * calls.size();
        for (std::uint64_t& one : found.waiting) one = placed(one, context);
        state_bytes_ += 8 * found.waiting.size();
        return facts_[at] = std::move(found);
    }

    void enter(const node& now, std::uint32_t context, items& calls, items& pending,
               const std::set<std::uint64_t>& others) {
        const std::uint32_t rule = now.other;
        // A call that ends its rule returns straight to that rule's callers, so right recursion does not pile up.
        if (context != here && (*code_)[now.next].is == node::kind::leave)
            add_callers(now.next - 1, context, rule, calls);
        else
            calls.push_back(call(rule, item(now.next, context)));
        pending.push_back(item(rule, here));
        const visit& end = visits_[rule + 1];
        const bool ended_empty = end.round == round_ && (end.context == here || others.contains(item(rule + 1, here)));
        if (ended_empty) pending.push_back(item(now.next, context));
    }

    void leave(std::uint32_t rule, std::uint32_t context, const items& calls, items& pending) {
        if (context != here) return add_callers(rule, context, 0, pending);
        spend(calls.size());
        for (const std::uint64_t one : calls)
            if (one >> 44 == rule) pending.push_back(placed(one, here));
    }

    std::shared_ptr<const program> code_;
    state_numbers states_, contexts_;
    std::vector<fact> facts_;
    std::vector<state> table_;
    std::vector<visit> visits_;
    std::uint64_t round_ = 0;
    std::size_t steps_ = 0, state_bytes_ = 0, context_bytes_ = 0;
};

}  // namespace weft::detail::grammar
