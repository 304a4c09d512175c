// What the readers of regular expressions and of GBNF share: a place in a text, numbers, and errors that say where.
#pragma once

#include <weft/core/printable.hpp>
#include <weft/text/grammar/expression.hpp>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail::grammar {

/// The text must be valid UTF-8.
class source_reader {
protected:
    source_reader(builder& out, std::string_view text, std::string name)
        : out_(out), rest_(text), text_(text), name_(std::move(name)) {}

    template <class Error = value_error>
    [[noreturn]] void refuse(std::string_view cause) const {
        const std::string_view before = text_.substr(0, text_.size() - rest_.size());
        std::size_t column = 1;
        for (const char c : before.substr(before.rfind('\n') + 1))
            if (!is_continuation(static_cast<std::uint8_t>(c))) ++column;
        const bool has_lines = text_.find('\n') != text_.npos;
        const std::string line =
            has_lines ? message("line ", std::count(before.begin(), before.end(), '\n') + 1, ", ") : "";
        fail<Error>(name_, ", at ", line, "column ", column, ": ", cause);
    }
    [[noreturn]] void lack(std::string_view feature) const {
        refuse<unsupported_error>(message(feature, " is not supported"));
    }

    bool take(std::string_view word) {
        if (!rest_.starts_with(word)) return false;
        rest_.remove_prefix(word.size());
        return true;
    }
    void expect(std::string_view word) {
        if (!take(word)) refuse(message("expected ", word));
    }
    [[nodiscard]] bool at_one_of(std::string_view chars) const {
        return !rest_.empty() && chars.find(rest_.front()) != chars.npos;
    }

    char32_t take_char() {
        if (rest_.empty()) refuse("it ends too soon");
        const utf8_char c = first_char(rest_);
        rest_.remove_prefix(c.size);
        return c.code;
    }

    char32_t take_hex(std::size_t digits) {
        const std::string_view text = rest_.substr(0, digits);
        std::uint32_t code = 0;
        const auto read = std::from_chars(text.data(), text.data() + text.size(), code, 16);
        if (text.size() < digits || read.ec != std::errc{} || read.ptr != text.data() + digits || code > last_char)
            refuse("expected a character's code in hexadecimal");
        rest_.remove_prefix(digits);
        return code;
    }

    std::optional<count> take_count() {
        std::uint32_t number = 0;
        const auto read = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
        if (read.ec == std::errc::result_out_of_range) refuse("a count must be below 2^32");
        if (read.ec != std::errc{}) return std::nullopt;
        rest_.remove_prefix(static_cast<std::size_t>(read.ptr - rest_.data()));
        return number;
    }

    struct counts {
        count least, most;
    };

    /// `*`, `+` or `?`.
    std::optional<counts> take_repeat_sign() {
        if (take("*")) return counts{0, unbounded};
        if (take("+")) return counts{1, unbounded};
        if (take("?")) return counts{0, 1};
        return std::nullopt;
    }

    void check_order(count low, count high) const {
        if (low > high) refuse("the range ends before it starts");
    }
    void check_depth(std::size_t depth) const {
        if (depth > most_nesting) refuse(message("it passes the limit of ", most_nesting, " levels of nesting"));
    }

    builder& out_;
    std::string_view rest_;

private:
    std::string_view text_;
    std::string name_;
};

}  // namespace weft::detail::grammar
