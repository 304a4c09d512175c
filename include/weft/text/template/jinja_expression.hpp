// Evaluates the expression in one Jinja tag as it parses it.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/text/template/dates.hpp>
#include <weft/text/template/jinja_lexer.hpp>
#include <weft/text/template/jinja_value.hpp>
#include <weft/text/tokenizer/spelling.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

inline std::size_t bytes_of(const value& v) { return v.is_string() ? text_of(v).size() : 0; }

/// The variables in scope, and what a template may still spend.
struct environment {
    values scopes;                            // objects, innermost last
    std::string today;                        // for strftime_now, as in "05 Jul 2024"
    std::size_t spent = 0, spent_in_all = 0;  // bytes made or read, by this rendering and by all
    /// What the macro of that name writes for these arguments, or nothing if there is no such macro.
    std::function<std::optional<std::string>(const std::string& name, const values& args, value named)> call_macro;

    void spend(std::size_t cost) {
        spent += cost;
        spent_in_all += cost;
        if (spent > limits::template_render_bytes || spent_in_all > limits::template_work_bytes)
            lacks("too much time or memory");
    }

    /// Charges for about the bytes that a value takes.
    void spend_on(const value& v, std::size_t depth = 0) {
        if (depth > limits::nesting) lacks("values nested more than ", limits::nesting, " deep");
        if (bytes_of(v) > limits::template_string_bytes)
            lacks("a string of more than ", limits::template_string_bytes, " bytes");
        spend(16 + bytes_of(v));
        if (!v.is_structured()) return;
        for (const value& part : v) spend_on(part, depth + 1);
    }

    /// Charges for the worst case of looking for one string in another.
    void spend_on_search(const value& a, const value& b) { spend(bytes_of(a) * bytes_of(b) / 64); }

    value* find(const std::string& name) {
        for (std::size_t i = scopes.size(); i-- > 0;)
            if (scopes[i].contains(name)) return &scopes[i][name];
        return nullptr;
    }
};

/// A cursor over a tag's words. Each rule takes `live`: when it is false, the rule only steps over its words.
class expression {
public:
    expression(std::span<const jinja_word> words, environment& env) : words_(words), env_(&env) {}

    /// The value of all the words that are left.
    value rest() {
        value result = conditional(true);
        if (!words_.empty()) unexpected();
        return result;
    }

    /// Reads a macro's parameters, from their opening bracket on, and gives each its argument or its default.
    value bind(const values& args, value named) {
        expect("(");
        for (std::size_t place = 0; !accept(")"); ++place) {
            const std::string& parameter = name();
            const value fallback = accept("=") ? conditional(true) : undefined();
            if (!named.contains(parameter)) named[parameter] = place < args.size() ? args[place] : fallback;
            if (!next_is(")")) expect(",");
        }
        return named;
    }

    bool accept(std::string_view text) {
        if (!next_is(text)) return false;
        words_ = words_.subspan(1);
        return true;
    }

    void expect(std::string_view text) {
        if (!accept(text)) unexpected();
    }

    const std::string& name() {
        if (words_.empty() || words_[0].is != jinja_word::kind::name) unexpected();
        return take().text;
    }

private:
    [[noreturn]] void unexpected() const {
        lacks("syntax at ", words_.empty() ? "the end of a tag" : excerpt(words_[0].text));
    }

    [[nodiscard]] bool next_is(std::string_view text, std::size_t ahead = 0) const {
        return ahead < words_.size() && words_[ahead].is != jinja_word::kind::string && words_[ahead].text == text;
    }

    const jinja_word& take() {
        if (words_.empty()) unexpected();
        return std::exchange(words_, words_.subspan(1)).front();
    }

    std::string_view accept_any(std::initializer_list<std::string_view> signs) {
        for (const std::string_view sign : signs)
            if (accept(sign)) return sign;
        return {};
    }

    value charged(value v) {
        env_->spend_on(v);
        return v;
    }

    /// In `a if test else b` the test comes second but runs first, so `a` is stepped over and then read again.
    value conditional(bool live) {
        if (++depth_ > limits::nesting) lacks("expressions nested more than ", limits::nesting, " deep");
        const auto start = words_;
        value result = either(false);
        bool chosen = true;
        if (accept("if")) {
            chosen = truth(either(live));
            result = accept("else") ? conditional(live && !chosen) : undefined();
        }
        if (live && chosen) {
            const auto end = std::exchange(words_, start);
            result = either(true);
            words_ = end;
        }
        --depth_;
        return result;
    }

    value either(bool live) {
        value result = both(live);
        while (accept("or")) {
            const bool needed = live && !truth(result);
            value next = both(needed);
            if (needed) result = std::move(next);
        }
        return result;
    }

    value both(bool live) {
        value result = negation(live);
        while (accept("and")) {
            const bool needed = live && truth(result);
            value next = negation(needed);
            if (needed) result = std::move(next);
        }
        return result;
    }

    value negation(bool live) {
        std::size_t count = 0;
        while (accept("not")) ++count;
        const value result = comparison(live);
        return count == 0 ? result : value(truth(result) == (count % 2 == 0));
    }

    value comparison(bool live) {
        value left = arithmetic(live, 0);
        const bool negated = next_is("in", 1) && accept("not");
        const std::string_view sign = accept_any({"==", "!=", "<", "<=", ">", ">=", "in"});
        if (sign.empty()) return left;
        const value right = arithmetic(live, 0);
        if (sign == "in") env_->spend_on_search(left, right);
        return live && truth(apply_operator(sign, left, right)) != negated;
    }

    /// Level 0 is sums, 1 is `~`, and 2 is products.
    value arithmetic(bool live, int level) {
        if (level == 3) return filtered(live);
        value result = arithmetic(live, level + 1);
        for (;;) {
            const auto sign = level == 0   ? accept_any({"+", "-"})
                              : level == 1 ? accept_any({"~"})
                                           : accept_any({"*", "%"});
            if (sign.empty()) return result;
            const value next = arithmetic(live, level + 1);
            if (live) result = charged(apply_operator(sign, result, next));
        }
    }

    value filtered(bool live) {
        const bool minus = accept("-");
        value result = suffixes(primary(live), live);
        if (minus && live) result = -number_of(result);
        for (;;) {
            if (accept("|")) {
                const std::string& filter = name();
                value named = value::object();
                const values args = accept("(") ? list_until(")", live, &named) : values();
                if (live) result = charged(apply_filter(filter, result, args, named));
            } else if (accept("is")) {
                const bool negated = accept("not");
                const std::string& test = name();
                if (live) result = apply_test(test, result) != negated;
            } else {
                return result;
            }
        }
    }

    value suffixes(value result, bool live) {
        for (;;) {
            if (accept("[")) {
                result = charged(subscript(result, live));
            } else if (accept(".")) {
                const std::string& member = name();
                const bool called = accept("(");
                const values args = called ? list_until(")", live) : values();
                if (!args.empty()) env_->spend_on_search(result, args[0]);
                if (live) result = charged(called ? apply_method(member, result, args) : item_of(result, member));
            } else {
                return result;
            }
        }
    }

    value subscript(const value& whole, bool live) {
        values parts;
        do {
            parts.push_back(next_is(":") || next_is("]") ? value() : conditional(live));
        } while (parts.size() < 3 && accept(":"));
        expect("]");
        if (!live) return {};
        if (parts.size() == 1) return item_of(whole, parts[0]);
        parts.resize(3);
        return slice_of(whole, parts[0], parts[1], parts[2]);
    }

    /// Values between commas. `name=value` is kept only where there is an object to put it in.
    values list_until(std::string_view closing, bool live, value* named = nullptr) {
        values items;
        while (!accept(closing)) {
            if (next_is("=", 1)) {
                const std::string& key = name();
                expect("=");
                if (live && named == nullptr) lacks("the named argument ", excerpt(key));
                value item = conditional(live);
                if (live) (*named)[key] = std::move(item);
            } else {
                items.push_back(conditional(live));
            }
            if (!next_is(closing)) expect(",");
        }
        return items;
    }

    value primary(bool live) {
        env_->spend(16);
        if (accept("[")) return list_until("]", live);
        if (accept("(")) {
            value inner = conditional(live);
            expect(")");
            return inner;
        }
        if (const auto word = accept_any({"true", "True", "false", "False"}); !word.empty()) return word.size() == 4;
        if (!accept_any({"none", "None"}).empty()) return {};
        if (words_.empty() || words_[0].is == jinja_word::kind::sign) unexpected();
        const jinja_word& word = take();
        if (word.is == jinja_word::kind::name && accept("(")) return call(word.text, live);
        if (!live) return {};
        if (word.is == jinja_word::kind::string) return charged(word.text);
        if (word.is == jinja_word::kind::name) {
            const value* found = env_->find(word.text);
            return found != nullptr ? charged(*found) : undefined();
        }
        const auto number = parse_digits(word.text, 10);
        if (!number) lacks("the number ", excerpt(word.text));
        return *number;
    }

    value call(const std::string& function, bool live) {
        value named = value::object();
        const values args = list_until(")", live, &named);
        if (!live) return {};
        if (const auto text = env_->call_macro(function, args, named)) return charged(*text);
        if (function == "raise_exception") throw raised("it refuses a plain conversation");
        if (function == "namespace" && args.empty()) return named;
        if (function == "strftime_now" && args.size() == 1) {
            const auto date = format_date(env_->today, text_of(args[0]));
            if (!date) lacks("the date format ", excerpt(text_of(args[0])));
            return charged(*date);
        }
        if (function != "range" || args.empty() || args.size() > 3) lacks("the function ", excerpt(function));
        const std::int64_t stop = number_of(args[args.size() == 1 ? 0 : 1]);
        const std::int64_t step = args.size() == 3 ? number_of(args[2]) : 1;
        values numbers;
        for (std::int64_t i = args.size() == 1 ? 0 : number_of(args[0]); step > 0 ? i < stop : i > stop; i += step)
            numbers.push_back(charged(i));
        return numbers;
    }

    std::span<const jinja_word> words_;
    environment* env_;
    std::size_t depth_ = 0;
};

}  // namespace weft::detail::jinja
