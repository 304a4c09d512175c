// Reads the values in a tool call, in JSON or in a notation like it, and writes them as JSON.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/text/reply/formats.hpp>
#include <weft/text/reply/marks.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

inline constexpr std::string_view ascii_spaces = " \t\r\n";

/// Appends `text` as a JSON string, with control tokens as they are spelled.
inline void append_json_string(std::string& out, std::string_view text) {
    constexpr std::string_view escaped = "\"\\\b\f\n\r\t";
    constexpr std::string_view letters = "\"\\bfnrt";
    constexpr std::string_view hex = "0123456789abcdef";
    out += '"';
    for (const char c : text) {
        const auto code = static_cast<std::uint8_t>(c);
        if (const std::size_t at = escaped.find(c); at != escaped.npos)
            out += {'\\', letters[at]};
        else if (code < 0x20)
            out += {'\\', 'u', '0', '0', hex[code / 16], hex[code % 16]};
        else if (!is_control_edge(c))
            out += c;
    }
    out += '"';
}

/// The text may be unfinished. A reader that has looked past its end is `starved`, and what it then says counts for
/// nothing. Anything else that it says holds whatever follows, so no result depends on where the text was cut.
class value_reader {
public:
    /// A template must be able to take the arguments again.
    static constexpr std::size_t most_depth = limits::template_nesting / 2;

    /// With `python`, Python's strings and constants are read too. With a `quote`, so are Gemma's strings and keys.
    value_reader(std::string_view text, bool python, std::string_view quote = "")
        : rest(text), python_(python), quote_(quote) {}

    bool take(std::string_view mark) {
        if (rest.starts_with(mark)) {
            rest.remove_prefix(mark.size());
            return true;
        }
        if (mark.starts_with(rest)) starved = true;
        return false;
    }

    /// The same after any white space. An empty mark takes nothing.
    bool take_next(std::string_view mark) {
        if (!mark.empty()) skip_spaces();
        return take(mark);
    }

    void skip_spaces() { take_all(ascii_spaces); }

    /// The characters up to one of `stops`, a control character or a control token.
    std::string_view take_word(std::string_view stops) {
        std::size_t size = 0;
        while (size < rest.size() && byte_at(rest, size) >= 0x20 && rest[size] != control_start &&
               stops.find(rest[size]) == stops.npos)
            ++size;
        return take_run(size);
    }

    /// Gives what precedes the next `mark`, and goes past both.
    bool take_until(std::string_view mark, std::string_view& text) {
        text = take_run(rest.find(mark));
        return take(mark);
    }

    /// Calls `item` for each of a list of them, up to and past `closing`.
    bool take_list(std::string_view closing, const auto& item) {
        if (take_next(closing)) return true;
        do {
            skip_spaces();
            if (!item()) return false;
        } while (take_next(","));
        return take(closing);
    }

    bool value(std::string& out, std::size_t depth) {
        skip_spaces();
        if (take("{")) return members(out, "}", ":", depth);
        if (take("[")) return elements(out, depth);
        if (std::string text; at_string()) {
            if (!string(text)) return false;
            append_json_string(out, text);
            return true;
        }
        return constant(out, "true", "True") || constant(out, "false", "False") || constant(out, "null", "None") ||
               number(out);
    }

    /// An object, after its opening. Keys that `equals` follows need no quotes.
    bool members(std::string& out, std::string_view closing, std::string_view equals, std::size_t depth) {
        if (depth >= most_depth) return false;
        out += '{';
        const std::size_t first = out.size();
        const bool whole = take_list(closing, [&] {
            std::string key;
            if (!(at_string() ? string(key) : (equals == "=" || !quote_.empty()) && bare_key(key))) return false;
            if (out.size() > first) out += ", ";
            append_json_string(out, key);
            out += ": ";
            return take_next(equals) && value(out, depth + 1);
        });
        out += '}';
        return whole;
    }

    /// Gives a string's characters.
    bool string(std::string& text) {
        if (std::string_view raw; !quote_.empty() && take(quote_)) {
            const bool whole = take_until(quote_, raw);
            text = raw;
            return whole;
        }
        const std::string_view stops = python_ && take("'") ? "'\\" : take("\"") ? "\"\\" : "";
        if (stops.empty()) return false;
        for (;;) {
            text += take_run(rest.find_first_of(stops));
            if (take(stops.substr(0, 1))) return true;
            if (!take("\\") || !escape(text)) return false;
        }
    }

    std::string_view rest;
    bool starved = false;

private:
    std::string_view take_run(std::size_t size) {
        if (size >= rest.size()) starved = true;
        const std::string_view run = rest.substr(0, size);
        rest.remove_prefix(run.size());
        return run;
    }

    std::string_view take_all(std::string_view bytes) { return take_run(rest.find_first_not_of(bytes)); }

    bool at_string() {
        value_reader ahead = *this;
        const bool found = ahead.take("\"") || (python_ && ahead.take("'")) || (!quote_.empty() && ahead.take(quote_));
        starved = ahead.starved;
        return found;
    }

    bool bare_key(std::string& key) {
        key = trim_end(take_word(bare_key_stops), [](char32_t c) { return c == ' '; });
        return !key.empty();
    }

    bool elements(std::string& out, std::size_t depth) {
        if (depth >= most_depth) return false;
        out += '[';
        const std::size_t first = out.size();
        const bool whole = take_list("]", [&] {
            if (out.size() > first) out += ", ";
            return value(out, depth + 1);
        });
        out += ']';
        return whole;
    }

    bool constant(std::string& out, std::string_view in_json, std::string_view in_python) {
        if (!take(in_json) && !(python_ && take(in_python))) return false;
        out += in_json;
        return true;
    }

    /// It keeps its spelling, so that no digit is lost.
    bool number(std::string& out) {
        constexpr std::string_view digits = "0123456789";
        const char* const first = rest.data();
        take("-");
        const std::string_view whole = take_all(digits);
        if (whole.empty() || (whole.size() > 1 && whole[0] == '0')) return false;
        if (take(".") && take_all(digits).empty()) return false;
        if (take("e") || take("E")) {
            if (!take("+")) take("-");
            if (take_all(digits).empty()) return false;
        }
        out.append(first, rest.data());
        double read = 0;
        return std::from_chars(first, rest.data(), read).ec == std::errc{};
    }

    bool hex(std::size_t size, std::uint32_t& code) {
        if (rest.size() < size) starved = true;
        if (starved || std::from_chars(rest.data(), rest.data() + size, code, 16).ptr != rest.data() + size)
            return false;
        rest.remove_prefix(size);
        return true;
    }

    /// After a backslash.
    bool escape(std::string& text) {
        constexpr std::string_view letters = "\"\\/bfnrt'";
        constexpr std::string_view meant = "\"\\/\b\f\n\r\t'";
        for (std::size_t i = 0; i < letters.size() - (python_ ? 0 : 1); ++i) {
            if (!take(letters.substr(i, 1))) continue;
            text += meant[i];
            return true;
        }
        const std::size_t size = take("u") ? 4 : !python_ ? 0 : take("x") ? 2 : take("U") ? 8 : 0;
        if (size == 0) {
            text += '\\';  // as Python keeps it
            return python_;
        }
        std::uint32_t code = 0;
        if (!hex(size, code)) return false;
        if (std::uint32_t low = 0; code >= 0xd800 && code < 0xe000) {
            if (code >= 0xdc00 || !take("\\u") || !hex(4, low) || low < 0xdc00 || low >= 0xe000) return false;
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
        if (code > 0x10ffff) return false;
        append_code_point(text, code);
        return true;
    }

    bool python_;
    std::string_view quote_;
};

}  // namespace weft::detail
