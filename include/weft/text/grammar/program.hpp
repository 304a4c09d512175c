// A grammar as a network of nodes over the bytes of UTF-8.
#pragma once

#include <weft/text/grammar/expression.hpp>

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace weft::detail::grammar {

struct node {
    enum class kind : std::uint8_t { fork, bytes, call, leave, accept };
    kind is = kind::fork;
    std::uint8_t low = 0, high = 0;
    bool live = false;  // some text leads from here to the end of the rule
    std::uint32_t next = 0;
    std::uint32_t other = 0;  // a fork's second way, or the rule that is called
};

/// Node 0 leads nowhere. A rule is known by its first node, and the node after that one leaves it.
class program {
public:
    program(const builder& source, expr root) : nodes_(1) {
        start_ = emit(source, root, add({.is = node::kind::accept}));
        const std::uint32_t one_line = fork(start_, bytes('\n', '\n', start_));
        start_after_gap_ = fork(start_, bytes('\n', '\n', one_line));
        while (!unwritten_.empty()) {
            const expr rule = unwritten_.back();
            unwritten_.pop_back();
            const std::uint32_t entry = entries_[rule];
            const std::uint32_t body = source[rule].parts.empty() ? 0 : emit(source, source[rule].parts[0], entry + 1);
            nodes_[entry].next = body;
        }
        mark_live();
    }

    const node& operator[](std::uint32_t index) const { return nodes_[index]; }
    [[nodiscard]] std::size_t size() const { return nodes_.size(); }
    [[nodiscard]] std::uint32_t start() const { return start_; }
    /// The same after up to two line ends, which is how models part an answer from their reasoning.
    [[nodiscard]] std::uint32_t start_after_gap() const { return start_after_gap_; }
    [[nodiscard]] bool allows_nothing() const { return !nodes_[start_].live; }

private:
    std::uint32_t add(node made) {
        if (nodes_.size() == most_nodes) fail_too_large();
        nodes_.push_back(made);
        return static_cast<std::uint32_t>(nodes_.size() - 1);
    }
    std::uint32_t fork(std::uint32_t one, std::uint32_t other) {
        return one == 0 ? other : other == 0 ? one : add({.next = one, .other = other});
    }
    std::uint32_t bytes(std::uint32_t low, std::uint32_t high, std::uint32_t next) {
        return add({node::kind::bytes, static_cast<std::uint8_t>(low), static_cast<std::uint8_t>(high), false, next});
    }

    /// The first node of `index`, which goes on to `next`.
    std::uint32_t emit(const builder& source, expr index, std::uint32_t next) {
        if (++emitted_ > 4 * most_nodes) fail_too_large();
        const expression& e = source[index];
        std::uint32_t first = 0;
        switch (e.is) {
            case builder::chars: return emit_chars(e.chars, next);
            case builder::edge_byte:
                return bytes(static_cast<std::uint32_t>(e.most), static_cast<std::uint32_t>(e.most), next);
            case builder::repeat: return emit_repeat(source, e, next);
            case builder::graph: return emit_graph(source, e, next);
            case builder::rule: return add({.is = node::kind::call, .next = next, .other = entry_of(index)});
            case builder::sequence:
                for (std::size_t i = e.parts.size(); i-- > 0;) next = emit(source, e.parts[i], next);
                return next;
            case builder::choice:
                for (const expr part : e.parts) first = fork(first, emit(source, part, next));
        }
        return first;
    }

    std::uint32_t entry_of(expr rule) {
        const auto [entry, added] = entries_.try_emplace(rule);
        if (added) {
            entry->second = add({});
            add({.is = node::kind::leave});
            unwritten_.push_back(rule);
        }
        return entry->second;
    }

    std::uint32_t emit_repeat(const builder& source, const expression& e, std::uint32_t next) {
        std::uint32_t first = next;
        count copies = e.least;
        if (e.most == unbounded) {
            const std::uint32_t loop = add({.other = next});
            const std::uint32_t body = emit(source, e.parts[0], loop);
            nodes_[loop].next = body;
            if (copies == 0) return loop;
            first = body;
            --copies;
        } else {
            for (count i = e.least; i < e.most; ++i) first = fork(emit(source, e.parts[0], first), next);
        }
        for (count i = 0; i < copies; ++i) first = emit(source, e.parts[0], first);
        return first;
    }

    std::uint32_t emit_graph(const builder& source, const expression& e, std::uint32_t next) {
        const auto first = static_cast<std::uint32_t>(nodes_.size());
        for (count i = 0; i < e.most; ++i) add({});
        for (const edge& way : e.edges) {
            const std::uint32_t text = emit(source, way.text, way.to == edge::out ? next : first + way.to);
            const std::uint32_t ways = fork(nodes_[first + way.from].next, text);
            nodes_[first + way.from].next = ways;
        }
        return first;
    }

    /// Only well-formed UTF-8: no overlong forms, and no surrogates.
    std::uint32_t emit_chars(const char_set& set, std::uint32_t next) {
        std::uint32_t first = 0;
        for (const auto [low, high] : set.ranges())
            if (low < 0x80) first = fork(first, bytes(low, std::min<char32_t>(high, 0x7f), next));
        if (!set.has_any(0x80, last_char)) return first;
        std::array<std::uint32_t, 4> tails{next};  // tails[n] takes any n continuation bytes
        for (std::size_t n = 1; n < tails.size(); ++n) tails[n] = bytes(0x80, 0xbf, tails[n - 1]);
        first = fork(first, emit_byte(set & char_set(0x80, 0x7ff), 0, 1, 0xc0, tails));
        first = fork(first, emit_byte(set & (char_set(0x800, 0xd7ff) | char_set(0xe000, 0xffff)), 0, 2, 0xe0, tails));
        return fork(first, emit_byte(set & char_set(0x10000, last_char), 0, 3, 0xf0, tails));
    }

    /// One byte, `mark` + i, which picks the ith block of characters from `base`, and the `left` bytes that follow it.
    std::uint32_t emit_byte(const char_set& set, char32_t base, unsigned left, std::uint32_t mark,
                            const std::array<std::uint32_t, 4>& tails) {
        const std::uint32_t block = 1U << (6 * left);
        std::uint32_t first = 0;
        for (std::uint32_t i = 0; i < 64 && set.has_any(base + i * block, base + 64 * block - 1); ++i) {
            const char32_t low = base + i * block;
            if (set.has_all(low, low + block - 1)) {
                const std::uint32_t from = i;
                while (i < 63 && set.has_all(low, base + (i + 2) * block - 1)) ++i;
                first = fork(first, bytes(mark + from, mark + i, tails[left]));
            } else if (set.has_any(low, low + block - 1)) {
                first = fork(first, bytes(mark + i, mark + i, emit_byte(set, low, left - 1, 0x80, tails)));
            }
        }
        return first;
    }

    /// A matcher keeps to live nodes, so whatever it has allowed can be completed.
    void mark_live() {
        // For each node, a list of those that lead to it. Link 2n is node n's `next`, and 2n + 1 its `other`.
        std::vector<std::uint32_t> heads(nodes_.size()), links(2 * nodes_.size()), found;
        for (std::uint32_t n = 1; n < nodes_.size(); ++n) {
            links[2 * std::size_t{n}] = std::exchange(heads[nodes_[n].next], 2 * n);
            links[2 * std::size_t{n} + 1] = std::exchange(heads[nodes_[n].other], 2 * n + 1);
            nodes_[n].live = nodes_[n].is == node::kind::leave || nodes_[n].is == node::kind::accept;
            if (nodes_[n].live) found.push_back(n);
        }
        for (std::size_t i = 0; i < found.size(); ++i) {
            for (std::uint32_t link = heads[found[i]]; link != 0; link = links[link]) {
                node& from = nodes_[link / 2];
                if (from.live) continue;
                from.live = from.is != node::kind::call || (nodes_[from.next].live && nodes_[from.other].live);
                if (from.live) found.push_back(link / 2);
            }
        }
    }

    std::vector<node> nodes_;
    std::map<std::uint32_t, std::uint32_t> entries_;
    std::vector<expr> unwritten_;
    std::uint32_t start_ = 0, start_after_gap_ = 0;
    std::size_t emitted_ = 0;
};

}  // namespace weft::detail::grammar
