// Reads a regular expression, in the syntax that JavaScript and Python share.
#pragma once

#include <weft/text/grammar/char_classes.hpp>
#include <weft/text/grammar/source_reader.hpp>
#include <weft/text/tokenizer/unicode_properties.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

class regex_reader : source_reader {
public:
    regex_reader(builder& out, std::string_view text, std::string name) : source_reader(out, text, std::move(name)) {}

    /// With `anywhere`, a match may have other text around it unless an anchor forbids that, as in JSON Schema.
    expr read(bool anywhere) {
        const expr padding = anywhere ? out_.repeated(out_.any_of(char_set::all()), 0, unbounded) : builder::empty;
        std::vector<expr> ways;
        do {
            const piece way = read_sequence(0);
            ways.push_back(out_.in_turn(
                {way.at_start ? builder::empty : padding, way.text, way.at_end ? builder::empty : padding}));
        } while (take("|"));
        if (!rest_.empty()) refuse("this ) closes nothing");
        return out_.either(std::move(ways));
    }

private:
    /// An expression, and whether it has a `^` or a `$`.
    struct piece {
        expr text = builder::empty;
        bool at_start = false, at_end = false;
    };

    piece read_sequence(std::size_t depth) {
        check_depth(depth);
        piece all;
        std::vector<expr> parts;
        while (!rest_.empty() && !at_one_of("|)")) {
            piece one = read_atom(depth);
            if (const std::optional<counts> times = read_counts()) {
                if ((one.at_start || one.at_end) && times->most > 1) lack("an anchor inside a repeat");
                if (at_one_of("+")) lack("a possessive repeat");
                take("?");  // laziness changes which match is found, and not whether there is one
                one.text = out_.repeated(one.text, times->least, times->most);
            }
            if ((one.at_start && !parts.empty()) || (all.at_end && one.text != builder::empty))
                lack("an anchor in the middle");
            all.at_start = all.at_start || one.at_start;
            all.at_end = all.at_end || one.at_end;
            if (one.text != builder::empty) parts.push_back(one.text);
        }
        all.text = out_.in_turn(std::move(parts));
        return all;
    }

    /// A brace that starts no count is a plain character.
    std::optional<counts> read_counts() {
        if (const auto times = take_repeat_sign()) return times;
        const std::string_view from = rest_;
        if (!take("{")) return std::nullopt;
        const std::optional<count> least = take_count();
        const std::optional<count> most = take(",") ? take_count() : least;
        if ((least || most) && take("}")) {
            check_order(least.value_or(0), most.value_or(unbounded));
            return counts{least.value_or(0), most.value_or(unbounded)};
        }
        rest_ = from;
        return std::nullopt;
    }

    piece read_atom(std::size_t depth) {
        if (take("^") || take("\\A")) return {.at_start = true};
        if (take("$") || take("\\Z") || take("\\z")) return {.at_end = true};
        if (take("(")) return read_group(depth);
        if (take("[")) return {out_.any_of(read_class())};
        if (take(".")) return {out_.any_of(~char_set::of(U"\n\r"))};
        if (read_counts()) refuse("there is nothing to repeat");
        if (rest_.starts_with("\\b") || rest_.starts_with("\\B")) lack("a word boundary");
        if (std::optional<char_set> set = read_named_class(false)) return {out_.any_of(std::move(*set))};
        return {out_.character(read_char())};
    }

    piece read_group(std::size_t depth) {
        if (take("?") && !take(":")) {
            if (at_one_of("=!")) lack("lookahead");
            if (take("<=") || take("<!")) lack("lookbehind");
            if (take("P=")) lack("a backreference");
            if (!take("<") && !take("P<")) lack("a group with flags or conditions, such as (?i),");
            while (!take(">")) take_char();
        }
        piece all;
        std::vector<expr> ways;
        do {
            const piece way = read_sequence(depth + 1);
            all.at_start = all.at_start || way.at_start;
            all.at_end = all.at_end || way.at_end;
            ways.push_back(way.text);
        } while (take("|"));
        expect(")");
        all.text = out_.either(std::move(ways));
        return all;
    }

    char_set read_class() {
        const bool negated = take("^");
        if (at_one_of("]")) lack("a class that starts with ], which engines read differently,");
        char_set set;
        while (!take("]")) {
            if (rest_.starts_with("[:")) lack("a POSIX class");
            if (const std::optional<char_set> named = read_named_class(negated)) {
                set |= *named;
                continue;
            }
            const char32_t low = read_char();
            const char32_t high = !rest_.starts_with("-]") && !at_named_class(1) && take("-") ? read_char() : low;
            check_order(low, high);
            set.add(low, high);
        }
        return negated ? ~set : set;
    }

    [[nodiscard]] bool at_named_class(std::size_t ahead) const {
        return rest_.size() > ahead + 1 && rest_[ahead] == '\\' &&
               std::string_view("dDwWsSpP").find(rest_[ahead + 1]) != std::string_view::npos;
    }

    /// `excluded` says that the characters will be left out.
    std::optional<char_set> read_named_class(bool excluded) {
        if (!at_named_class(0)) return std::nullopt;
        take("\\");
        const char32_t letter = take_char();
        const bool opposite = letter < 'a';
        const char32_t small = letter | 0x20;
        const char_set set = small == 'p' ? read_category() : shorthand_chars(small, opposite != excluded);
        out_.charge(set.ranges().size() / 8);
        return opposite ? ~set : set;
    }

    char_set read_category() {
        std::string name;
        if (take("{"))
            while (!take("}")) append_code_point(name, take_char());
        else
            append_code_point(name, take_char());
        const std::string_view brief = general_category(loose_property_name(name));
        char_set set = category_chars(brief.empty() ? name : brief);
        if (set.empty()) lack(message("the property ", excerpt(printable(name)), ", which is no general category,"));
        return set;
    }

    char32_t read_char() {
        if (!take("\\")) return take_char();
        if (take("x{") || take("u{")) {
            const char32_t code = take_hex(std::min<std::size_t>(rest_.find('}'), 8));
            expect("}");
            return code;
        }
        if (take("x")) return take_hex(2);
        if (take("U")) return take_hex(8);
        if (take("u")) {
            const char32_t code = take_hex(4);
            if (code >> 10 != 0xd800 >> 10 || !take("\\u")) return code;
            return 0x10000 + ((code & 0x3ff) << 10 | (take_hex(4) & 0x3ff));
        }
        if (at_one_of("123456789k")) lack("a backreference");
        const char32_t c = take_char();
        if (c == '0' && at_one_of("01234567")) lack("an octal escape");
        if (const std::size_t at = std::u32string_view(U"0btnvfr").find(c); at != std::u32string_view::npos)
            return U"\0\b\t\n\v\f\r"[at];
        if ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') lack(message("the escape \\", static_cast<char>(c)));
        return c;
    }
};

inline expr read_regex(builder& out, std::string_view text) {
    return regex_reader(out, text, "the regular expression").read(false);
}

}  // namespace weft::detail::grammar
