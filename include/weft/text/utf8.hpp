// Checking, repairing and trimming UTF-8.
#pragma once

#include <weft/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::detail {

inline std::uint8_t byte_at(std::string_view text, std::size_t i) { return static_cast<std::uint8_t>(text[i]); }

inline bool is_continuation(std::uint8_t byte) { return (byte & 0xc0) == 0x80; }

struct utf8_char {
    enum class state { whole, cut_short, invalid };
    state status;
    std::size_t size;  // if not whole, the bytes that one U+FFFD stands for
    char32_t code;
};

/// The character that a non-empty text starts with. Overlong forms, surrogates and codes past U+10FFFF are invalid.
inline utf8_char first_char(std::string_view text) {
    const std::uint8_t lead = byte_at(text, 0);
    if (lead < 0x80) return {utf8_char::state::whole, 1, lead};
    if (lead < 0xc2 || lead > 0xf4) return {utf8_char::state::invalid, 1, 0};
    const std::size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    char32_t code = lead & (0x7fU >> size);
    for (std::size_t i = 1; i < size; ++i, low = 0x80, high = 0xbf) {
        if (i == text.size()) return {utf8_char::state::cut_short, i, 0};
        const std::uint8_t next = byte_at(text, i);
        if (next < low || next > high) return {utf8_char::state::invalid, i, 0};
        code = code << 6 | (next & 0x3fU);
    }
    return {utf8_char::state::whole, size, code};
}

inline void append_code_point(std::string& text, char32_t code) {
    const unsigned trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    const unsigned lead = trailing == 0 ? 0 : 0xff80U >> trailing;
    text += static_cast<char>(lead | code >> (6 * trailing));
    for (unsigned i = trailing; i-- > 0;) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

/// How many bytes at the start of `text` are whole characters.
inline std::size_t valid_utf8_size(std::string_view text) {
    std::size_t at = 0;
    while (at < text.size()) {
        const utf8_char next = first_char(text.substr(at));
        if (next.status != utf8_char::state::whole) break;
        at += next.size;
    }
    return at;
}

inline bool starts_as_utf16(std::string_view bytes) {
    return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

/// Throws value_error, starting with `what`, unless `text` is valid UTF-8.
inline void require_utf8(std::string_view text, std::string_view what) {
    const std::size_t valid = valid_utf8_size(text);
    if (valid == text.size()) return;
    fail<value_error>(what, " is not valid UTF-8 at byte ", valid,
                      starts_as_utf16(text) ? " (it starts as UTF-16 does)" : "");
}

inline constexpr std::string_view replacement_char = "\xef\xbf\xbd";

/// Appends `bytes` to `text`, with U+FFFD for each invalid sequence, and returns how many it took: all but a last
/// character that more bytes could complete.
inline std::size_t append_repaired(std::string& text, std::string_view bytes) {
    std::size_t at = 0;
    while (at < bytes.size()) {
        const utf8_char next = first_char(bytes.substr(at));
        if (next.status == utf8_char::state::cut_short) break;
        text += next.status == utf8_char::state::whole ? bytes.substr(at, next.size) : replacement_char;
        at += next.size;
    }
    return at;
}

/// Unicode's White_Space property.
inline bool is_space(char32_t c) {
    return (c >= 0x09 && c <= 0x0d) || c == 0x20 || c == 0x85 || c == 0xa0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 || c == 0x202f || c == 0x205f || c == 0x3000;
}

/// What Python's strip(), and so a chat template's `trim`, removes.
inline bool is_python_space(char32_t c) { return is_space(c) || (c >= 0x1c && c <= 0x1f); }

template <class Test>
std::string_view trim_start(std::string_view text, Test drops) {
    while (!text.empty() && drops(first_char(text).code)) text.remove_prefix(first_char(text).size);
    return text;
}

template <class Test>
std::string_view trim_end(std::string_view text, Test drops) {
    while (!text.empty()) {
        std::size_t last = text.size() - 1;
        while (last > 0 && is_continuation(byte_at(text, last))) --last;
        if (!drops(first_char(text.substr(last)).code)) break;
        text = text.substr(0, last);
    }
    return text;
}

inline std::string_view trim(std::string_view text) {
    return trim_end(trim_start(text, is_python_space), is_python_space);
}

/// Appends `text` to `out`, with `to` in place of each `from`, which is not empty.
inline void append_replaced(std::string& out, std::string_view text, std::string_view from, std::string_view to) {
    for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
        out.append(text.substr(0, at)).append(to);
        text.remove_prefix(at + from.size());
    }
    out += text;
}

/// The start of a file's text, in quotes and fit for an error message.
inline std::string excerpt(std::string_view text) {
    constexpr std::size_t shown = 60;
    std::string result = "\"";
    append_repaired(result, text.substr(0, shown));
    for (char& c : result)
        if (static_cast<std::uint8_t>(c) < 0x20 || c == 0x7f) c = '?';
    return result + (text.size() > shown ? "...\"" : "\"");
}

}  // namespace weft::detail
