// Reads a grammar in GBNF, llama.cpp's notation.
#pragma once

#include <weft/text/grammar/source_reader.hpp>

#include <map>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

class gbnf_reader : source_reader {
public:
    gbnf_reader(builder& out, std::string_view text) : source_reader(out, text, "the grammar") {}

    expr read() {
        for (skip_space(); !rest_.empty(); skip_space()) {
            const std::string_view name = take_name();
            if (name.empty()) refuse("expected a rule's name");
            const expr rule = rule_named(name);
            if (!out_[rule].parts.empty()) refuse(message("the rule ", printable(name), " is defined twice"));
            skip_space();
            expect("::=");
            out_.define(rule, read_choice(0));
        }
        for (const auto& [name, rule] : rules_) {
            if (!out_[rule.id].parts.empty()) continue;
            rest_ = rule.first_use;
            refuse(message("the rule ", printable(name), " is not defined"));
        }
        if (!rules_.contains("root")) fail<value_error>("the grammar has no rule named root");
        return rule_named("root");
    }

private:
    struct named_rule {
        expr id;
        std::string_view first_use;
    };

    void skip_space() {
        while (at_one_of(" \t\r\n#"))
            rest_.remove_prefix(rest_.front() == '#' ? std::min(rest_.find_first_of("\r\n"), rest_.size()) : 1);
    }

    std::string_view take_name() {
        const std::string_view name = rest_.substr(
            0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"));
        rest_.remove_prefix(name.size());
        return name;
    }

    expr rule_named(std::string_view name) {
        const auto [entry, added] = rules_.try_emplace(name);
        if (added) entry->second = {out_.declare(), {name.data(), name.size() + rest_.size()}};
        return entry->second.id;
    }

    /// A rule goes on until the next one starts, so it may take any number of lines.
    bool at_next_rule() {
        const std::string_view from = rest_;
        const bool named = !take_name().empty();
        skip_space();
        const bool found = named && rest_.starts_with("::=");
        rest_ = from;
        return found;
    }

    expr read_choice(std::size_t depth) {
        check_depth(depth);
        std::vector<expr> ways;
        do {
            std::vector<expr> parts;
            for (skip_space(); !rest_.empty() && !at_one_of("|)") && !at_next_rule(); skip_space())
                parts.push_back(read_repeats(read_atom(depth)));
            ways.push_back(out_.in_turn(std::move(parts)));
        } while (take("|"));
        return out_.either(std::move(ways));
    }

    expr read_repeats(expr part) {
        for (bool again = false;; again = true) {
            skip_space();
            std::optional<counts> times = take_repeat_sign();
            if (!times && take("{")) times = read_counts();
            if (!times) return part;
            part = out_.repeated(again ? out_.shared(part) : part, times->least, times->most);  // keeps the tree low
        }
    }

    counts read_counts() {
        skip_space();
        const std::optional<count> least = take_count();
        skip_space();
        const bool is_range = take(",");
        if (!least && !is_range) refuse("expected a count");
        skip_space();
        const counts times{least.value_or(0), is_range ? take_count().value_or(unbounded) : *least};
        check_order(times.least, times.most);
        skip_space();
        expect("}");
        return times;
    }

    expr read_atom(std::size_t depth) {
        if (take("(")) {
            const expr inner = read_choice(depth + 1);
            expect(")");
            return inner;
        }
        if (take("\"")) {
            std::vector<expr> parts;
            while (!take("\"")) parts.push_back(out_.character(read_char()));
            return out_.in_turn(std::move(parts));
        }
        if (take("[")) return out_.any_of(read_class());
        if (take(".")) return out_.any_of(char_set::all());
        if (at_one_of("<!")) lack("matching a token, as in <think> or !<[100]>,");
        const std::string_view name = take_name();
        if (name.empty()) refuse("expected a rule's name, a string, a class or a group");
        return rule_named(name);
    }

    char_set read_class() {
        const bool negated = take("^");
        char_set set;
        while (!take("]")) {
            const char32_t low = read_char();
            const char32_t high = !rest_.starts_with("-]") && take("-") ? read_char() : low;
            check_order(low, high);
            set.add(low, high);
        }
        return negated ? ~set : set;
    }

    char32_t read_char() {
        if (!take("\\")) return take_char();
        if (take("x")) return take_hex(2);
        if (take("u")) return take_hex(4);
        if (take("U")) return take_hex(8);
        if (take("t")) return '\t';
        if (take("r")) return '\r';
        if (take("n")) return '\n';
        if (!at_one_of("\\\"[]-^/'")) refuse("this escape is not known");
        return take_char();
    }

    std::map<std::string_view, named_rule> rules_;
};

inline expr read_gbnf(builder& out, std::string_view text) { return gbnf_reader(out, text).read(); }

}  // namespace weft::detail::grammar
