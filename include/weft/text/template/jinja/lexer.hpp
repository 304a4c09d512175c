// Cuts a template into text and the words of its tags, with Jinja's `trim_blocks` and `lstrip_blocks`.
#pragma once

#include <weft/text/template/jinja/formatting.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

struct lexeme {
    enum class sort : std::uint8_t { text, name, symbol, string, number, end };
    sort is;
    std::string text;  // the brackets of tags are symbols
    std::size_t line;
};

class lexer {
public:
    /// `line` follows the reading, for the message of an error.
    lexer(std::string_view source, std::size_t& line) : line_(line) {
        std::string unix_lines;
        append_replaced(unix_lines, source, "\r\n", "\n");
        append_replaced(source_, unix_lines, "\r", "\n");
        if (source_.ends_with('\n')) source_.pop_back();
        rest_ = source_;
    }

    std::vector<lexeme> run() {
        while (!rest_.empty()) {
            std::size_t at = rest_.find('{');
            while (at != rest_.npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0) at = rest_.find('{', at + 1);
            read_text(std::min(at, rest_.size()));
            if (!rest_.empty()) read_tag();
        }
        add(sort::end, "");
        return std::move(found_);
    }

private:
    using sort = lexeme::sort;

    void add(sort is, std::string_view text) { found_.push_back({is, std::string(text), line_}); }

    std::string_view take(std::size_t size) {
        const std::string_view taken = rest_.substr(0, size);
        for (const char c : taken) line_ += c == '\n' ? 1U : 0U;
        rest_.remove_prefix(taken.size());
        return taken;
    }

    void skip_spaces() { take(rest_.size() - trim_start(rest_, is_python_space).size()); }

    /// The text before a tag, less the white space that the tag takes.
    void read_text(std::size_t size) {
        const bool starts_line = rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
        std::string_view text = take(size);
        const char sign = rest_.size() > 2 ? rest_[2] : '\0';
        const std::size_t last_line = text.rfind('\n') + 1;
        if (sign == '-')
            text = trim_end(text, is_python_space);
        else if (sign != '+' && !rest_.empty() && rest_[1] != '{' && (last_line > 0 || starts_line) &&
                 trim(text.substr(last_line)).empty())
            text = text.substr(0, last_line);
        if (!text.empty()) add(sort::text, text);
    }

    /// Takes a tag's closing brackets, if they are next, and the white space that goes with them.
    bool close(std::string_view brackets, bool trims_line = true) {
        const char sign = rest_.starts_with('-') || (rest_.starts_with('+') && brackets != "}}") ? rest_[0] : '\0';
        if (!rest_.substr(sign != 0 ? 1 : 0).starts_with(brackets)) return false;
        take(sign != 0 ? 3 : 2);
        if (sign == '-') skip_spaces();
        if (sign == 0 && trims_line && brackets != "}}" && rest_.starts_with('\n')) take(1);
        return true;
    }

    /// The size up to the closing brackets of a block tag that holds just `word`, or 0 if `text` starts with no such.
    static std::size_t lone_word_size(std::string_view text, std::string_view word) {
        std::string_view rest =
            trim_start(text.substr(text.substr(2, 1).find_first_of("+-") == 0 ? 3 : 2), is_python_space);
        if (!text.starts_with("{%") || !rest.starts_with(word)) return 0;
        rest = trim_start(rest.substr(word.size()), is_python_space);
        return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}") ? text.size() - rest.size()
                                                                                            : 0;
    }

    void read_raw() {
        take(lone_word_size(rest_, "raw"));
        close("%}", false);
        std::size_t at = rest_.find("{%");
        while (at != rest_.npos && lone_word_size(rest_.substr(at), "endraw") == 0) at = rest_.find("{%", at + 1);
        if (at == rest_.npos) fail<fault>("a raw block has no endraw");
        read_text(at);
        take(lone_word_size(rest_, "endraw"));
        close("%}");
    }

    void read_tag() {
        if (lone_word_size(rest_, "raw") > 0) return read_raw();
        const std::string_view opening = take(2);
        if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
        if (opening == "{#") {
            const std::size_t end = rest_.find("#}");
            if (end == rest_.npos) fail<fault>("a comment has no #}");
            take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
            close("#}");
            return;
        }
        const std::string_view closing = opening == "{{" ? "}}" : "%}";
        add(sort::symbol, opening);
        open_braces_ = 0;
        for (skip_spaces(); open_braces_ > 0 || !close(closing); skip_spaces()) {
            if (rest_.empty()) fail<fault>("a tag has no ", closing);
            read_word();
        }
        add(sort::symbol, closing);
    }

    [[nodiscard]] bool digit_at(std::size_t at) const {
        return at < rest_.size() && rest_[at] >= '0' && rest_[at] <= '9';
    }

    [[nodiscard]] std::size_t end_of_name(std::size_t at) const {
        const auto in_name = [](char32_t code) { return is_letter(code) || is_digit(code) || code == '_'; };
        return rest_.size() - trim_start(rest_.substr(at), in_name).size();
    }

    [[nodiscard]] std::size_t end_of_number() const {
        if (rest_[0] == '0' && rest_.substr(1, 1).find_first_of("xXoObB") == 0) return end_of_name(0);
        const auto end_of_digits = [&](std::size_t at) {
            return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
        };
        std::size_t end = end_of_digits(0);
        if (found_.back().is == sort::symbol && found_.back().text == ".") return end;  // as in pairs.0.1
        if (digit_at(end + 1) && rest_[end] == '.') end = end_of_digits(end + 1);
        if (rest_.substr(end, 1).find_first_of("eE") != 0) return end;
        const std::size_t exponent = rest_.substr(end + 1, 1).find_first_of("+-") == 0 ? end + 2 : end + 1;
        return digit_at(exponent) ? end_of_digits(exponent) : end;
    }

    void read_word() {
        if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
        if (digit_at(0)) return add(sort::number, take(end_of_number()));
        if (end_of_name(0) > 0) return add(sort::name, take(end_of_name(0)));
        for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"})
            if (rest_.starts_with(pair)) return add(sort::symbol, take(2));
        if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_[0]) == rest_.npos)
            fail<fault>("a tag cannot hold ", excerpt(rest_.substr(0, first_char(rest_).size)));
        if (rest_[0] == '{') ++open_braces_;
        if (rest_[0] == '}') --open_braces_;
        add(sort::symbol, take(1));
    }

    void read_string() {
        const char quote = take(1)[0];
        std::string text;
        while (!rest_.starts_with(quote)) {
            if (rest_.size() < 2) fail<fault>("a string has no closing quote");
            const char next = take(1)[0];
            if (next == '\\')
                read_escape(text);
            else
                text += next;
        }
        take(1);
        add(sort::string, text);
    }

    void read_escape(std::string& text) {
        const char letter = rest_[0];
        const std::size_t simple = std::string_view("\\'\"abfnrtv\n").find(letter);
        const std::size_t octal = std::min(rest_.substr(0, 3).find_first_not_of("01234567"), std::size_t{3});
        const std::size_t hex = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
        if (simple != rest_.npos) {
            text += std::string_view("\\'\"\a\b\f\n\r\t\v").substr(simple, 1);
            take(1);
        } else if (octal > 0 || hex > 0) {
            const value code = hex > 0 ? read_number(take(hex + 1).substr(1), kind::integer, 16)
                                       : read_number(take(octal), kind::integer, 8);
            if (!code.is_whole() || code.integer < 0 || code.integer > 0x10ffff)
                fail<fault>("a string has a bad escape");
            append_code_point(text, code.integer >> 11 == 0x1b ? U'\ufffd' : static_cast<char32_t>(code.integer));
        } else {
            text += '\\';
        }
    }

    std::size_t& line_;
    std::string source_;
    std::string_view rest_;
    std::vector<lexeme> found_;
    int open_braces_ = 0;
};

}  // namespace weft::detail::jinja
