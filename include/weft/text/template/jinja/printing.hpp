// Values as text: Python's str and repr, and json.dumps.
#pragma once

#include <weft/text/template/jinja/value.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::jinja {

inline std::string real_text(double number, std::chars_format format, int precision = -1) {
    std::array<char, 512> digits{};
    char* const first = digits.data();
    char* const last = first + digits.size();
    return {first, precision < 0 ? std::to_chars(first, last, number, format).ptr
                                 : std::to_chars(first, last, number, format, std::min(precision, 100)).ptr};
}

/// The shortest digits that give the number back, with an exponent where Python writes one.
inline std::string real_text(double number) {
    if (std::isnan(number)) return "nan";
    const double size = std::abs(number);
    if (size >= 1e16 || (size < 1e-4 && size != 0)) return real_text(number, std::chars_format::scientific);
    const std::string text = real_text(number, std::chars_format::fixed);
    return text.find('.') == text.npos ? text + ".0" : text;
}

inline std::string digits_of(std::uint64_t number, int base, std::size_t width = 0) {
    std::array<char, 64> digits{};
    const std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + 64, number, base).ptr);
    return std::string(width - std::min(width, text.size()), '0') + text;
}

inline utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

inline bool is_printable(char32_t code) {
    const utf8proc_category_t category = category_of(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

enum class quoting : std::uint8_t { python, json, ascii_json };

/// How a character is spelled between quotes, or "" if as itself.
inline std::string escaped(char32_t code, char quote, quoting style) {
    const std::string_view plain = style == quoting::python ? "\\\n\r\t" : "\\\n\r\t\b\f";
    if (code == static_cast<char32_t>(quote)) return {'\\', quote};
    if (const auto at = code < 128 ? plain.find(static_cast<char>(code)) : plain.npos; at != plain.npos)
        return {'\\', "\\nrtbf"[at]};
    if (style == quoting::python) {
        if (is_printable(code)) return "";
        if (code < 0x100) return "\\x" + digits_of(code, 16, 2);
        return code < 0x10000 ? "\\u" + digits_of(code, 16, 4) : "\\U" + digits_of(code, 16, 8);
    }
    if (code >= 0x20 && (code < 0x7f || style == quoting::json)) return "";
    if (code < 0x10000) return "\\u" + digits_of(code, 16, 4);
    return "\\u" + digits_of(0xd7c0 + (code >> 10), 16) + "\\u" + digits_of(0xdc00 + (code & 0x3ff), 16);
}

inline void write_quoted(marked_text& out, const marked_text& text, quoting style) {
    const std::string_view all = text.view();
    budget::spend_chars(all.size());
    const bool single = style == quoting::python && (all.find('\'') == all.npos || all.find('"') != all.npos);
    const std::string_view quote = single ? "'" : "\"";
    out.append(quote);
    std::size_t done = 0;
    for (std::size_t at = 0; at < all.size();) {
        const utf8_char next = first_char(all.substr(at));
        if (const std::string spelled = escaped(next.code, quote[0], style); !spelled.empty()) {
            out.append(text, all.substr(done, at - done));
            out.append(spelled, text.origin_at(at));
            done = at + next.size;
        }
        at += next.size;
    }
    out.append(text, all.substr(done));
    out.append(quote);
}

inline void write_repr(marked_text& out, const value& v) {
    switch (v.type) {
        case kind::undefined: return out.append("Undefined");
        case kind::none: return out.append("None");
        case kind::boolean: return out.append(v.integer != 0 ? "True" : "False");
        case kind::integer: return out.append(message(v.integer));
        case kind::real: return out.append(real_text(v.real));
        case kind::string: return write_quoted(out, text_of(v), quoting::python);
        case kind::list:
        case kind::tuple:
        case kind::dict: break;
        default: return out.append(message('<', type_name(v), '>'));  // Python would tell its address
    }
    const std::string_view brackets = v.is(kind::list) ? "[]" : v.is(kind::tuple) ? "()" : "{}";
    const values& items = v.data->items;
    out.append(brackets.substr(0, 1));
    for (std::size_t i = 0; i < items.size(); ++i) {
        if (i > 0) out.append(", ");
        if (v.is(kind::dict)) {
            write_repr(out, v.data->keys[i]);
            out.append(": ");
        }
        write_repr(out, items[i]);
    }
    if (v.is(kind::tuple) && items.size() == 1) out.append(",");
    out.append(brackets.substr(1));
}

/// What `{{ v }}` writes.
inline void write(marked_text& out, const value& v) {
    if (v.is(kind::string))
        out.append(text_of(v));
    else if (!v.is(kind::undefined))
        write_repr(out, v);
}

inline value to_string(const value& v) {
    if (v.is(kind::string)) return v;
    marked_text text;
    write(text, v);
    return string(std::move(text));
}

/// Python's `<`.
inline bool less(const value& a, const value& b) {
    budget::spend(1);
    if (a.is_whole() && b.is_whole()) return a.integer < b.integer;
    if (a.is_number()) return real_of(a) < real_of(b);
    if (a.is(kind::string)) {
        budget::spend_bytes(std::min(text_of(a).size(), text_of(b).size()));
        return chars_of(a) < chars_of(b);
    }
    if (!a.is_array()) mismatch(a, "something that has an order");
    if (a.type != b.type) mismatch(b, type_name(a));
    const values& left = a.data->items;
    const values& right = b.data->items;
    for (std::size_t i = 0; i < std::min(left.size(), right.size()); ++i)
        if (!equal(left[i], right[i])) return less(left[i], right[i]);
    return left.size() < right.size();
}

/// The positions of `keys` in a stable order. It merges, which is safe even where a NaN leaves them without one.
inline std::vector<std::size_t> sorted_order(const values& keys, bool reversed) {
    std::vector<std::size_t> order(keys.size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
    for (std::size_t width = 1; width < order.size(); width *= 2) {
        const std::vector<std::size_t> runs = order;
        for (std::size_t start = 0; start < runs.size(); start += 2 * width) {
            const std::size_t middle = std::min(start + width, runs.size());
            const std::size_t end = std::min(middle + width, runs.size());
            for (std::size_t at = start, i = start, j = middle; at < end; ++at) {
                const bool second =
                    i == middle ||
                    (j < end && (reversed ? less(keys[runs[i]], keys[runs[j]]) : less(keys[runs[j]], keys[runs[i]])));
                order[at] = second ? runs[j++] : runs[i++];
            }
        }
    }
    return order;
}

struct json_style {
    quoting strings = quoting::json;
    std::optional<marked_text> indent{};
    marked_text comma{", "}, colon{": "};
    bool sort_keys = false;
};

inline void write_json(marked_text& out, const value& v, const json_style& style, std::size_t level = 0) {
    if (v.is(kind::string)) return write_quoted(out, text_of(v), style.strings);
    if (v.is(kind::none)) return out.append("null");
    if (v.is(kind::boolean)) return out.append(v.integer != 0 ? "true" : "false");
    if (v.is(kind::real) && !std::isfinite(v.real))
        return out.append(std::isnan(v.real) ? "NaN" : v.real > 0 ? "Infinity" : "-Infinity");
    if (v.is_number()) return write_repr(out, v);
    if (!v.is_array() && !v.is(kind::dict)) mismatch(v, "something that JSON can hold");
    const auto new_line = [&](std::size_t depth) {
        if (!style.indent) return;
        out.append("\n");
        for (std::size_t i = 0; i < depth; ++i) out.append(*style.indent);
    };
    const payload& all = *v.data;
    const auto order = style.sort_keys ? sorted_order(all.keys, false) : std::vector<std::size_t>();
    out.append(v.is_array() ? "[" : "{");
    for (std::size_t i = 0; i < all.items.size(); ++i) {
        const std::size_t at = order.empty() ? i : order[i];
        if (i > 0) out.append(style.comma);
        new_line(level + 1);
        if (v.is(kind::dict)) {
            const std::string_view quote = all.keys[at].is(kind::string) ? "" : "\"";
            out.append(quote);
            write_json(out, all.keys[at], style);
            out.append(quote);
            out.append(style.colon);
        }
        write_json(out, all.items[at], style, level + 1);
    }
    if (!all.items.empty()) new_line(level);
    out.append(v.is_array() ? "]" : "}");
}

inline std::string json_text(const value& v) {
    marked_text text;
    write_json(text, v, {});
    return std::string(text.view());
}

}  // namespace weft::detail::jinja
