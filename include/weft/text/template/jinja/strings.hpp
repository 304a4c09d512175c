// Python's operations on strings. Each keeps the origin of every byte, and counts characters and not bytes.
#pragma once

#include <weft/text/template/jinja/printing.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::detail::jinja {

inline void spend_search(std::string_view text, std::string_view part) {
    budget::spend_chars(text.size() * (1 + part.size() / 64));
}

/// Where a character starts, or the size in bytes if there are not so many.
inline std::size_t offset_of(const value& text, std::size_t index) {
    const std::string_view all = chars_of(text);
    if (text.data->chars == all.size()) return std::min(index, all.size());
    std::size_t at = 0;
    for (; index > 0 && at < all.size(); --index) at += first_char(all.substr(at)).size;
    budget::spend_chars(at);
    return at;
}

/// Python's reading of a bound of a slice: from the end if it is negative, and then within [low, size + low].
inline std::int64_t bound_of(const value& given, std::int64_t otherwise, std::int64_t size, std::int64_t low = 0) {
    if (given.is(kind::none)) return otherwise;
    const std::int64_t at = integer_of(given);
    return std::clamp(at < 0 ? at + size : at, low, size + low);
}

/// text[start:stop]
inline std::string_view between(const value& text, const value& start, const value& stop) {
    const auto size = static_cast<std::int64_t>(text.data->chars);
    const std::size_t first = offset_of(text, static_cast<std::size_t>(bound_of(start, 0, size)));
    const std::size_t last = offset_of(text, static_cast<std::size_t>(bound_of(stop, size, size)));
    return chars_of(text).substr(first, std::max(first, last) - first);
}

enum class side : std::uint8_t { start, end, both };

/// `chars` may be none, for white space.
inline value strip(const value& text, const value& chars, side where) {
    const auto drops = [&](char32_t code) {
        if (!chars.is_given()) return is_python_space(code);
        std::string spelled;
        append_code_point(spelled, code);
        budget::spend_chars(text_of(chars).size());
        return chars_of(chars).find(spelled) != std::string_view::npos;
    };
    std::string_view kept = chars_of(text);
    if (where != side::end) kept = trim_start(kept, drops);
    if (where != side::start) kept = trim_end(kept, drops);
    budget::spend_chars(text_of(text).size() - kept.size());
    return kept.size() == text_of(text).size() ? text : string(text_of(text).cut(kept));
}

/// Makes at most `most` cuts, unless that is negative, starting at the given side. `separator` may be none.
inline value split(const marked_text& text, const value& separator, std::int64_t most, side from) {
    const bool forward = from == side::start;
    const std::string_view mark = separator.is_given() ? chars_of(separator) : "";
    if (separator.is_given() && mark.empty()) fail<fault>("it splits at an empty separator");
    std::string_view rest = text.view();
    spend_search(rest, mark);
    const auto skip = [&](bool spaces) {
        const auto drops = [&](char32_t code) { return is_python_space(code) == spaces; };
        return forward ? trim_start(rest, drops) : trim_end(rest, drops);
    };
    value parts = make(kind::list);
    for (std::int64_t cuts = 0;; ++cuts) {
        std::size_t at = forward ? rest.find(mark) : rest.rfind(mark);
        if (mark.empty()) {
            rest = skip(true);
            if (rest.empty()) break;
            at = forward ? rest.size() - skip(false).size() : skip(false).size();
        }
        if (at == rest.npos || cuts == most) {
            push(parts, string(text.cut(rest)));
            break;
        }
        const std::string_view before = rest.substr(0, at);
        const std::string_view after = rest.substr(at + mark.size());
        push(parts, string(text.cut(forward ? before : after)));
        rest = forward ? after : before;
    }
    if (!forward) std::reverse(parts.data->items.begin(), parts.data->items.end());
    return parts;
}

inline value split_lines(const marked_text& text, bool keep_ends) {
    const auto within_line = [](char32_t c) {
        return (c < 0x0a || c > 0x0d) && (c < 0x1c || c > 0x1e) && c != 0x85 && c != 0x2028 && c != 0x2029;
    };
    budget::spend_chars(text.size());
    value lines = make(kind::list);
    for (std::string_view rest = text.view(); !rest.empty();) {
        const std::string_view end = trim_start(rest, within_line);
        const std::size_t size = rest.size() - end.size();
        const std::size_t ending = end.empty() ? 0 : end.starts_with("\r\n") ? 2 : first_char(end).size;
        push(lines, string(text.cut(rest.substr(0, keep_ends ? size + ending : size))));
        rest.remove_prefix(size + ending);
    }
    return lines;
}

inline value join(const values& parts, const marked_text& separator) {
    marked_text out;
    for (const value& part : parts) {
        if (&part != parts.data()) out.append(separator);
        out.append(text_of(part));
    }
    return string(std::move(out));
}

inline value replace(const marked_text& text, std::string_view from, const marked_text& to, std::int64_t most) {
    std::string_view rest = text.view();
    spend_search(rest, from);
    marked_text out;
    for (std::int64_t done = 0; done != most; ++done) {
        std::size_t at = rest.find(from);
        if (from.empty() && done > 0) at = rest.empty() ? rest.npos : first_char(rest).size;
        if (at == rest.npos) break;
        out.append(text, rest.substr(0, at));
        out.append(to);
        rest.remove_prefix(at + from.size());
    }
    out.append(text, rest);
    return string(std::move(out));
}

inline bool is_upper(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LU; }
inline bool is_lower(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LL; }
inline bool is_digit(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_ND; }
inline bool is_letter(char32_t code) {
    return category_of(code) >= UTF8PROC_CATEGORY_LU && category_of(code) <= UTF8PROC_CATEGORY_LO;
}

/// Python's `title` starts a word after anything that has no case, and Jinja's filter after a space or a bracket.
enum class casing : std::uint8_t { lower, upper, capitalize, title, title_filter };

inline value change_case(const marked_text& text, casing style) {
    marked_text out;
    bool raises = style != casing::lower;
    for (std::size_t at = 0; at < text.size();) {
        const auto [status, size, code] = first_char(text.view().substr(at));
        const auto given = static_cast<utf8proc_int32_t>(code);
        std::string changed;
        append_code_point(changed, static_cast<char32_t>(raises ? utf8proc_toupper(given) : utf8proc_tolower(given)));
        if (raises && code == 0xdf) changed = "SS";
        if (!raises && code == 0x130) changed = "i\u0307";
        out.append(changed, text.origin_at(at));
        if (style == casing::capitalize) raises = false;
        if (style == casing::title) raises = !is_upper(code) && !is_lower(code);
        if (style == casing::title_filter)
            raises = is_python_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
        at += size;
    }
    return string(std::move(out));
}

inline std::size_t count_matching(const value& text, bool (*test)(char32_t)) {
    budget::spend_chars(text_of(text).size());
    std::size_t found = 0;
    for (std::string_view rest = chars_of(text); !rest.empty(); rest.remove_prefix(first_char(rest).size))
        found += test(first_char(rest).code) ? 1U : 0U;
    return found;
}

/// Fills a string to `width` characters, at the given side.
inline value pad(const value& text, std::int64_t width, const marked_text& fill, side where) {
    const std::size_t wanted = static_cast<std::size_t>(std::max<std::int64_t>(width, 0));
    const std::size_t room = wanted - std::min(wanted, text.data->chars);
    const std::size_t before = where == side::start ? room : where == side::end ? 0 : room / 2 + (room & wanted & 1);
    marked_text out;
    out.append_copies(fill.view(), before, fill.any_origin());
    out.append(text_of(text));
    out.append_copies(fill.view(), room - before, fill.any_origin());
    return string(std::move(out));
}

/// Zeros go after a sign.
inline value pad_with_zeros(const value& text, std::int64_t width) {
    const std::string_view all = chars_of(text);
    if (width < 1 || (!all.starts_with('-') && !all.starts_with('+')))
        return pad(text, width, marked_text("0"), side::start);
    marked_text out = text_of(text).cut(all.substr(0, 1));
    write(out, pad(string(text_of(text).cut(all.substr(1))), width - 1, marked_text("0"), side::start));
    return string(std::move(out));
}

inline value escape_html(const value& v) {
    if (v.safe) return v;
    value text = to_string(v);
    for (const std::string_view rule : {"&&amp;", "<&lt;", ">&gt;", "'&#39;", "\"&#34;"})
        text = replace(text_of(text), rule.substr(0, 1), marked_text(rule.substr(1), text_of(text).any_origin()), -1);
    text.safe = true;
    return text;
}

}  // namespace weft::detail::jinja
