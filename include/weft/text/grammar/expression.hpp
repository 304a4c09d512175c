// A grammar over characters: what schemas, regular expressions and GBNF are all turned into.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/grammar/char_set.hpp>
#include <weft/text/utf8.hpp>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::grammar {

inline constexpr std::size_t most_source_bytes = std::size_t{1} << 20;
inline constexpr std::size_t most_nodes = std::size_t{1} << 20;
inline constexpr std::size_t most_nesting = 100;

/// An index into a `builder`.
using expr = std::uint32_t;
using count = std::uint64_t;
inline constexpr count unbounded = std::numeric_limits<count>::max();

[[noreturn]] inline void fail_too_large() {
    fail<value_error>("the constraint is too large: it passes the limit of ", most_nodes, " parts");
}

/// A way from one state of a graph to another. State 0 is the start.
struct edge {
    static constexpr std::uint32_t out = std::numeric_limits<std::uint32_t>::max();
    std::uint32_t from;
    expr text;
    std::uint32_t to;
};

/// Numbers the states of a graph as they are met, so that a loop over the numbers visits all that can be reached.
class state_numbers {
public:
    using key = std::vector<std::uint64_t>;

    std::uint32_t operator()(const key& state) {
        const auto [entry, added] = numbers_.try_emplace(state, size());
        if (added) keys_.push_back(&entry->first);
        return entry->second;
    }
    const key& operator[](std::uint32_t number) const { return *keys_[number]; }
    [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(keys_.size()); }
    void clear() {
        keys_.clear();
        numbers_.clear();
    }

private:
    std::map<key, std::uint32_t> numbers_;
    std::vector<const key*> keys_;
};

struct expression {
    enum class kind : std::uint8_t { chars, edge_byte, sequence, choice, repeat, rule, graph };
    kind is;
    std::vector<expr> parts{};  // a repeat has one, and so has a rule once it is defined
    char_set chars{};
    count least = 0, most = 0;  // of a repeat; a graph has `most` states, and an edge_byte is `most`
    std::vector<edge> edges{};
};

/// Holds expressions. Each is written out wherever it is used, but for a rule, which is called.
class builder {
public:
    using enum expression::kind;
    static constexpr expr empty = 0, never = 1;

    builder() {
        add({sequence});
        add({choice});
    }

    /// The reference stays good as more are added.
    const expression& operator[](expr index) const { return all_[index]; }

    expr any_of(char_set set) { return add({.is = chars, .chars = std::move(set)}); }
    expr in_turn(std::vector<expr> parts) { return parts.size() == 1 ? parts[0] : add({sequence, std::move(parts)}); }
    expr either(std::vector<expr> parts) { return parts.size() == 1 ? parts[0] : add({choice, std::move(parts)}); }
    expr optional(expr part) { return either({part, empty}); }

    expr character(char32_t c) {
        const auto [entry, added] = characters_.try_emplace(c);
        if (added) entry->second = any_of({c, c});
        return entry->second;
    }

    /// `utf8` must be valid, but for the bytes at the edges of control tokens.
    expr text(std::string_view utf8) {
        std::vector<expr> parts;
        for (; !utf8.empty(); utf8.remove_prefix(first_char(utf8).size)) {
            const utf8_char next = first_char(utf8);
            const bool is_char = next.status == utf8_char::state::whole;
            parts.push_back(is_char ? character(next.code) : add({.is = edge_byte, .most = byte_at(utf8, 0)}));
        }
        return in_turn(std::move(parts));
    }

    /// Large counts are made of blocks, so that the size grows with their logarithm.
    expr repeated(expr part, count least, count most) {
        constexpr count block = 256;
        if (least > most) return never;
        if ((most == unbounded ? least : most) > 1 && !is_small(part)) part = shared(part);
        if ((most == unbounded ? least : most) <= 2 * block)
            return add({.is = repeat, .parts = {part}, .least = least, .most = most});
        const expr whole = shared(repeated(part, block, block));
        if (least > 0)
            return in_turn({repeated(whole, least / block, least / block), repeated(part, least % block, least % block),
                            repeated(part, 0, most == unbounded ? most : most - least)});
        return either({in_turn({repeated(whole, 0, most / block - 1), repeated(part, 0, block - 1)}),
                       in_turn({repeated(whole, most / block, most / block), repeated(part, 0, most % block)})});
    }

    expr network(std::vector<edge> edges, std::size_t states) {
        return add({.is = graph, .most = states, .edges = std::move(edges)});
    }

    /// A rule may be used before it is defined.
    expr declare() { return add({rule}); }
    void define(expr name, expr body) { all_[name].parts = {body}; }
    expr shared(expr body) { return all_[body].is == rule ? body : add({rule, {body}}); }

    /// Counts work towards the limit, so that a source cannot repeat what is costly and leaves little behind.
    void charge(std::size_t parts) {
        size_ += parts;
        if (size_ > most_nodes) fail_too_large();
    }

private:
    [[nodiscard]] bool is_small(expr part) const {
        const expression& e = all_[part];
        return e.is == chars && e.chars.ranges().size() <= 4 && !e.chars.has_any(0x80, last_char);
    }

    expr add(expression made) {
        charge(1 + made.edges.size() + (made.parts.size() + made.chars.ranges().size()) / 8);
        all_.push_back(std::move(made));
        return static_cast<expr>(all_.size() - 1);
    }

    std::deque<expression> all_;
    std::map<std::uint32_t, std::uint32_t> characters_;
    std::size_t size_ = 0;
};

}  // namespace weft::detail::grammar
