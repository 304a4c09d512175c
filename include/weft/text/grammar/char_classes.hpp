// The classes of characters that regular expressions name.
#pragma once

#include <weft/text/grammar/char_set.hpp>

#include <utf8proc.h>

#include <array>
#include <string_view>

namespace weft::detail::grammar {

/// A general category such as "Lu", or all that start with one letter. Empty if there is none of that name.
inline char_set category_chars(std::string_view name) {
    static const auto by_category = [] {
        std::array<char_set, 32> sets;
        const auto category = [](char32_t c) { return utf8proc_category(static_cast<utf8proc_int32_t>(c)); };
        for (char32_t low = 0, high = 0; low <= last_char; low = ++high) {
            const auto shared = category(low);
            while (high < last_char && category(high + 1) == shared) ++high;
            sets.at(shared).add(low, high);
        }
        return sets;
    }();
    char_set found;
    for (const char_set& set : by_category) {
        if (set.empty() || name.empty()) continue;
        const std::string_view own = utf8proc_category_string(static_cast<utf8proc_int32_t>(set.ranges()[0].low));
        if (own.starts_with(name)) found |= set;
    }
    return found;
}

/// `\d`, `\w` or `\s`. Engines disagree on these outside ASCII, so a class is the characters that all of them count,
/// and its opposite is what is outside the `widest` reading. What is written then matches in any of them.
inline char_set shorthand_chars(char32_t letter, bool widest) {
    const char_set digits('0', '9');
    if (letter == 's') {
        char_set spaces = char_set::of(U" \t\n\v\f\r");
        if (!widest) return spaces;
        return spaces | char_set(0x1c, 0x1f) | char_set(0x85, 0x85) | char_set(0x2000, 0x200a) |
               char_set::of(U"\u00a0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff");
    }
    if (!widest) return letter == 'd' ? digits : digits | char_set('A', 'Z') | char_set('a', 'z') | char_set('_', '_');
    static const char_set any_digit = category_chars("Nd") | category_chars("Cn");
    static const char_set any_word =
        any_digit | category_chars("L") | category_chars("M") | category_chars("N") | category_chars("Pc");
    return letter == 'd' ? any_digit : any_word;
}

}  // namespace weft::detail::grammar
