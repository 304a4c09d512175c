// The texts that several regular expressions all match, within bounds on their length.
#pragma once

#include <weft/text/grammar/expression.hpp>

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace weft::detail::grammar {

/// Expressions without recursion, as one automaton over characters.
class intersection {
public:
    intersection(builder& out, std::span<const expr> patterns) : out_(out), steps_(1) {
        for (const expr pattern : patterns) starts_.push_back(unroll(pattern, done));
        out.charge((unrolled_ + steps_.size()) / 4);
    }

    /// `spell` gives the expression that writes any character of a set. If a bound on the length would take too many
    /// states, a lower one takes its place.
    expr within(count least, count most, const std::function<expr(const char_set&)>& spell) {
        constexpr std::size_t roomy = 50'000;
        state_numbers states;
        state_numbers::key now = starts_;  // a step of each pattern, and then the length so far
        now.push_back(0);
        states(now);
        std::vector<edge> edges;
        count longest = 0;
        for (std::uint32_t from = 0; from < states.size(); ++from) {
            if (edges.size() + states.size() * starts_.size() > most_nodes) fail_too_large();
            now = states[from];
            const count length = now.back();
            longest = std::max(longest, length);
            if (states.size() > roomy && most != unbounded) most = std::min(most, std::max(longest, least));
            const auto last = now.end() - 1;
            if (const auto fork = std::find_if(now.begin(), last, [&](auto at) { return !steps_[at].ways.empty(); });
                fork != last) {
                for (const std::uint32_t way : steps_[*fork].ways) {
                    *fork = way;
                    edges.push_back({from, builder::empty, states(now)});
                }
            } else if (std::all_of(now.begin(), last, [](auto at) { return at == done; })) {
                if (length >= least) edges.push_back({from, builder::empty, edge::out});
            } else if (const expr text = take_char(now, spell); text != builder::never && length < most) {
                now.back() = most == unbounded ? std::min(length + 1, least) : length + 1;
                edges.push_back({from, text, states(now)});
            }
        }
        return out_.network(std::move(edges), states.size());
    }

private:
    static constexpr std::uint32_t done = 0;

    /// A fork if it has ways, and otherwise a character.
    struct step {
        std::vector<std::uint32_t> ways{};
        expr chars = builder::never;
        std::uint32_t next = done;
    };

    /// Moves each pattern past one character, and gives the expression for those that all of them take.
    expr take_char(state_numbers::key& now, const std::function<expr(const char_set&)>& spell) {
        state_numbers::key sets;
        for (std::size_t i = 0; i + 1 < now.size(); ++i) {
            sets.push_back(steps_[now[i]].chars);
            now[i] = steps_[now[i]].next;
        }
        const std::uint32_t number = combinations_(sets);
        if (number == spelled_.size()) {
            char_set common = char_set::all();
            for (const std::uint64_t set : sets) common = common & out_[static_cast<expr>(set)].chars;
            spelled_.push_back(common.empty() ? builder::never : spell(common));
        }
        return spelled_[number];
    }

    std::uint32_t add(step made) {
        steps_.push_back(std::move(made));
        return static_cast<std::uint32_t>(steps_.size() - 1);
    }
    void link(std::uint32_t from, std::uint32_t to) { steps_[from].ways.push_back(to); }

    std::uint32_t unroll(expr index, std::uint32_t next) {
        if (++unrolled_ + steps_.size() > most_nodes) fail_too_large();
        const expression& e = out_[index];
        if (e.is == builder::chars) return add({.chars = index, .next = next});
        if (e.is == builder::sequence || e.is == builder::rule) {
            for (std::size_t i = e.parts.size(); i-- > 0;) next = unroll(e.parts[i], next);
            return next;
        }
        std::uint32_t first = add({});
        if (e.is == builder::choice) {
            for (const expr part : e.parts) link(first, unroll(part, next));
        } else if (e.is == builder::graph) {
            for (count i = 1; i < e.most; ++i) add({});
            for (const edge& way : e.edges)
                link(first + way.from, unroll(way.text, way.to == edge::out ? next : first + way.to));
        } else {
            link(first, next);
            if (e.most == unbounded) link(first, unroll(e.parts[0], first));
            for (count i = e.least; i < e.most && e.most != unbounded; ++i)
                first = add({{unroll(e.parts[0], first), next}});
            for (count i = 0; i < e.least; ++i) first = unroll(e.parts[0], first);
        }
        return first;
    }

    builder& out_;
    std::vector<step> steps_;
    state_numbers::key starts_;
    state_numbers combinations_;
    std::vector<expr> spelled_;
    std::size_t unrolled_ = 0;
};

}  // namespace weft::detail::grammar
