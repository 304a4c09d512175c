// Reads Jinja's expressions, from the loosest operator to the tightest.
#pragma once

#include <weft/text/template/jinja/lexer.hpp>
#include <weft/text/template/jinja/members.hpp>
#include <weft/text/template/jinja/syntax.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

class expression_parser {
public:
    /// `line` follows the reading, for the message of an error.
    expression_parser(std::string_view source, std::size_t& line) : words_(lexer(source, line).run()), line_(line) {
        line_ = 1;
    }

protected:
    using sort = lexeme::sort;
    enum class with_if : bool { no, yes };

    [[nodiscard]] const lexeme& peek(std::size_t ahead = 0) const {
        return words_[std::min(at_ + ahead, words_.size() - 1)];
    }

    /// Whether a name or a symbol among `words` is next, which have one space before and after each.
    [[nodiscard]] bool sees(std::string_view words, std::size_t ahead = 0) const {
        const lexeme& word = peek(ahead);
        return (word.is == sort::name || word.is == sort::symbol) && is_among(word.text, words);
    }

    const std::string& take() {
        const lexeme& word = peek();
        line_ = word.line;
        ++at_;
        return word.text;
    }

    bool accept(std::string_view word) {
        const bool found = (peek().is == sort::name || peek().is == sort::symbol) && peek().text == word;
        if (found) take();
        return found;
    }

    [[noreturn]] void unexpected(std::string_view wanted) {
        fail<fault>("it has ", peek().is == sort::end ? "its end" : excerpt(take()), " where it needs ", wanted);
    }

    void expect(std::string_view word) {
        if (!accept(word)) unexpected(word);
    }

    [[nodiscard]] node literal(value constant) const { return {.line = line_, .constant = std::move(constant)}; }
    [[nodiscard]] node start(op is, std::string_view name = "") const { return {is, line_, std::string(name)}; }

    [[nodiscard]] node start(op is, node first, std::string_view name = "") const {
        node made = start(is, name);
        made.add(std::move(first));
        return made;
    }

    /// A node for the name that is next.
    node named(op is) {
        if (peek().is != sort::name) unexpected("a name");
        node made = start(is, take());
        made.constant = string(made.name);
        return made;
    }

    /// Whether another element comes before `closing`, which is taken if not.
    bool has_element(bool first, std::string_view closing) {
        if (accept(closing)) return false;
        if (!first) expect(",");
        return first || !accept(closing);
    }

    /// An expression, or a tuple without brackets.
    node expressions(with_if conditional = with_if::yes) {
        node first = expression(conditional);
        if (!sees(" , ")) return first;
        node all = start(op::tuple, std::move(first));
        while (accept(",") && !sees(" ) }} %} ")) all.add(expression(conditional));
        return all;
    }

    node expression(with_if conditional = with_if::yes) {
        const nesting level(depth_, limits::template_nesting);
        node result = binary(0);
        while (conditional == with_if::yes && accept("if")) {
            node choice = start(op::choice, binary(0));
            choice.add(std::move(result));
            choice.add(accept("else") ? expression() : literal({}));
            result = std::move(choice);
        }
        return result;
    }

    /// `input | name(...)`, after the bar.
    node filter(node input) {
        node call = named(op::filter);
        call.add(std::move(input));
        if (accept("(")) read_arguments(call);
        return call;
    }

    node primary() {
        if (peek().is == sort::string) {
            std::string text;
            while (peek().is == sort::string) text += take();
            return literal(string(text));
        }
        if (peek().is == sort::number) return number();
        if (accept("true") || accept("True")) return literal(boolean(true));
        if (accept("false") || accept("False")) return literal(boolean(false));
        if (accept("none") || accept("None")) return literal(none());
        if (peek().is == sort::name) return named(op::name);
        if (accept("(")) {
            node inner = sees(" ) ") ? start(op::tuple) : expressions();
            expect(")");
            return inner;
        }
        if (!sees(" [ { ")) unexpected("a value");
        node all = start(take() == "[" ? op::list : op::dict);
        while (has_element(all.parts.empty(), all.is == op::list ? "]" : "}")) {
            all.add(expression());
            if (all.is == op::list) continue;
            expect(":");
            all.add(expression());
        }
        return all;
    }

    std::size_t depth_ = 0;

private:
    node number() {
        const std::string& text = take();
        const int prefix = text.size() > 2 ? text[1] | 0x20 : 0;
        const int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
        const bool whole = base != 10 || text.find_first_of(".eE") == text.npos;
        const value read = read_number(text, whole ? kind::integer : kind::real, base);
        if (!read.is_number()) fail<fault>(excerpt(text), " is not a number");
        return literal(read);
    }

    node binary(std::size_t rank) {
        struct operators {
            op is;
            std::string_view words;
        };
        static constexpr auto ranks = std::to_array<operators>({{op::either, " or "},
                                                                {op::both, " and "},
                                                                {op::compare, ""},
                                                                {op::arithmetic, " + - "},
                                                                {op::concatenate, " ~ "},
                                                                {op::arithmetic, " * / // % "},
                                                                {op::arithmetic, " ** "}});
        if (rank == ranks.size()) return filters(unary());
        if (ranks[rank].is == op::compare) return comparison(rank);
        node left = binary(rank + 1);
        while (sees(ranks[rank].words)) {
            const std::string& word = take();
            if (word != "~" || left.is != op::concatenate) left = start(ranks[rank].is, std::move(left), word);
            left.add(binary(rank + 1));
        }
        return left;
    }

    node comparison(std::size_t rank) {
        if (accept("not")) {
            const nesting level(depth_, limits::template_nesting);
            return start(op::negation, comparison(rank));
        }
        node chain = start(op::compare, binary(rank + 1));
        while (sees(" == != < <= > >= in ") || (sees(" not ") && sees(" in ", 1))) {
            const std::string word = accept("not") ? "not " + take() : take();
            chain.add(start(op::keyword, binary(rank + 1), word));
        }
        return chain.parts.size() == 1 ? std::move(chain.parts[0]) : std::move(chain);
    }

    node unary() {
        if (!sees(" - + ")) return postfix(primary());
        const nesting level(depth_, limits::template_nesting);
        node product = start(op::arithmetic, literal(integer(take() == "-" ? -1 : 1)), "*");
        product.add(unary());
        return product;
    }

    node postfix(node object) {
        while (sees(" . [ ( ")) {
            if (accept("(")) {
                object = start(op::call, std::move(object));
                read_arguments(object);
            } else if (accept("[")) {
                object = subscript(std::move(object));
            } else if (accept(".") && peek().is == sort::number) {
                object = start(op::subscript, std::move(object));
                object.add(number());
            } else {
                node member = named(op::attribute);
                member.add(std::move(object));
                object = std::move(member);
            }
        }
        return object;
    }

    node subscript(node object) {
        const auto bound = [&] { return sees(" : ] ") ? literal(none()) : expression(); };
        node result = start(op::subscript, std::move(object));
        result.add(bound());
        if (accept(":")) {
            result.is = op::slice;
            result.add(bound());
            result.add(accept(":") ? bound() : literal(none()));
        }
        expect("]");
        return result;
    }

    void read_arguments(node& call) {
        while (has_element(call.parts.size() == 1, ")")) {
            if (!sees(" * ** ") && !sees(" = ", 1)) {
                call.add(expression());
                continue;
            }
            node argument = sees(" * ** ") ? start(op::spread, take()) : named(op::keyword);
            if (argument.is == op::keyword) expect("=");
            argument.add(expression());
            call.add(std::move(argument));
        }
    }

    node filters(node input) {
        while (sees(" | is ")) input = take() == "|" ? filter(std::move(input)) : test(std::move(input));
        return input;
    }

    node test(node input) {
        const bool negated = accept("not");
        node call = named(op::test);
        call.add(std::move(input));
        if (accept("("))
            read_arguments(call);
        else if (peek().is == sort::symbol ? sees(" [ { ") : !sees(" else or and "))
            call.add(postfix(primary()));
        return negated ? start(op::negation, std::move(call)) : std::move(call);
    }

    std::vector<lexeme> words_;
    std::size_t at_ = 0;
    std::size_t& line_;
};

}  // namespace weft::detail::jinja
