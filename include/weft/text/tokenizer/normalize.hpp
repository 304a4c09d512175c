// What is done to text before it is split: Unicode's normal form C, collapsing spaces, and finding the edges of words.
#pragma once

#include <weft/text/utf8.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

using code_points = std::vector<utf8proc_int32_t>;

inline constexpr auto nfc_options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

inline int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// A stable sort by combining class, in linear time. utf8proc's own is quadratic in the length of a run.
inline void order_marks(code_points::iterator first, code_points::iterator last) {
    const auto class_of = [](utf8proc_int32_t code) { return static_cast<std::size_t>(combining_class(code)); };
    if (std::is_sorted(first, last, [&](auto a, auto b) { return class_of(a) < class_of(b); })) return;
    const code_points marks(first, last);
    std::array<std::ptrdiff_t, 257> starts{};  // a class is at most 254
    for (const utf8proc_int32_t code : marks) ++starts[class_of(code) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const utf8proc_int32_t code : marks) first[starts[class_of(code)]++] = code;
}

/// Orders and composes decomposed `codes`, moves them to `out`, and leaves `codes` empty.
inline void flush_composed(code_points& codes, std::string& out) {
    if (codes.size() > 1) {
        for (auto run = codes.begin(); run != codes.end();) {
            const auto end = std::find_if(run + 1, codes.end(), [](auto code) { return combining_class(code) == 0; });
            order_marks(run, end);
            run = end;
        }
        const auto size = utf8proc_normalize_utf32(codes.data(), std::ssize(codes), nfc_options);
        codes.resize(static_cast<std::size_t>(size));
    }
    for (const utf8proc_int32_t code : codes) append_code_point(out, static_cast<char32_t>(code));
    codes.clear();
}

/// Valid UTF-8 in normal form C.
inline std::string to_nfc(std::string_view text) {
    std::string out;
    out.reserve(text.size());
    code_points codes;
    while (!text.empty()) {
        const utf8_char next = first_char(text);
        text.remove_prefix(next.size);
        // Neither joins what is before it, though utf8proc 2.8 lets a Hangul syllable swallow U+11A7.
        if (next.code < 0x80 || next.code == 0x11a7) {
            flush_composed(codes, out);
            codes.push_back(static_cast<utf8proc_int32_t>(next.code));
            continue;
        }
        std::array<utf8proc_int32_t, 4> parts{};  // no canonical decomposition is longer
        const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code), parts.data(),
                                                   std::ssize(parts), nfc_options, nullptr);
        codes.insert(codes.end(), parts.begin(), parts.begin() + std::clamp<std::ptrdiff_t>(count, 0, 4));
    }
    flush_composed(codes, out);
    return out;
}

/// Without regard to the characters around it, so that a sigma at a word's end is the ordinary one.
inline void append_lower_case(std::string& text, utf8proc_int32_t code) {
    if (code == 0x130)  // the one letter whose lower case is two characters
        text += "i\u0307";
    else
        append_code_point(text, static_cast<char32_t>(utf8proc_tolower(code)));
}

/// Valid UTF-8 in lower case, as the `Lowercase` of `tokenizers` makes it.
inline std::string to_lower_case(std::string_view text) {
    std::string out;
    for (; !text.empty(); text.remove_prefix(first_char(text).size))
        append_lower_case(out, static_cast<utf8proc_int32_t>(first_char(text).code));
    return out;
}

/// SentencePiece's `remove_extra_whitespaces`. At the end of a text it takes U+2581 for a space too.
inline std::string collapse_spaces(std::string_view text) {
    std::string out;
    for (const char c : trim_end(text, [](char32_t code) { return code == ' ' || code == 0x2581; }))
        if (c != ' ' || (!out.empty() && out.back() != ' ')) out += c;
    return out;
}

/// A letter, a mark, a decimal digit, a connector such as `_`, or a joiner: the `\w` of Unicode's regular expressions.
inline bool is_word_character(char32_t code) {
    const utf8proc_category_t kind = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) || kind == UTF8PROC_CATEGORY_PC ||
           code == 0x200c || code == 0x200d;
}

/// Whether a word character stands just before or just after a range of valid UTF-8.
inline bool touches_word(std::string_view text, std::size_t offset, std::size_t size) {
    const auto is_word_at = [&](std::size_t at) {
        while (at > 0 && is_continuation(byte_at(text, at))) --at;
        return is_word_character(first_char(text.substr(at)).code);
    };
    return (offset > 0 && is_word_at(offset - 1)) || (offset + size < text.size() && is_word_at(offset + size));
}

}  // namespace weft::detail
