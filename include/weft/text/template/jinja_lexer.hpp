// Cuts a Jinja template into text and tags, with white space handled as transformers sets it up.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/files/text_file.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

struct jinja_word {
    enum class kind : std::uint8_t { name, number, string, sign };
    kind is;
    std::string text;
};

struct jinja_tag {
    enum class kind : std::uint8_t { text, print, statement };
    kind is;
    std::string text;               // for kind::text
    std::vector<jinja_word> words;  // for the others
};

/// Takes one word from the start of `source`, which is neither empty nor white space.
inline jinja_word take_jinja_word(std::string_view& source) {
    const auto take = [&](std::size_t size) {
        std::string taken(source.substr(0, size));
        source.remove_prefix(taken.size());
        return taken;
    };
    constexpr std::string_view name_chars = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (const std::size_t place = name_chars.find(source[0]); place != std::string_view::npos)
        return {place < 10 ? jinja_word::kind::number : jinja_word::kind::name,
                take(source.find_first_not_of(name_chars))};
    if (source[0] != '\'' && source[0] != '"') {
        const bool two = source.size() > 1 && source[1] == '=' && source.find_first_of("=!<>") == 0;
        return {jinja_word::kind::sign, take(two ? 2 : 1)};
    }
    std::size_t end = 1;
    while (end < source.size() && source[end] != source[0]) end += source[end] == '\\' ? 2U : 1U;
    auto text = end < source.size() ? unescape_python(source.substr(1, end - 1), python_literal::text) : std::nullopt;
    if (!text) fail<unsupported_error>("it has a malformed string at ", excerpt(source));
    source.remove_prefix(end + 1);
    return {jinja_word::kind::string, *std::move(text)};
}

/// Takes a tag's words and its closing mark, with the white space that the mark swallows.
inline std::vector<jinja_word> take_jinja_tag(std::string_view& source, std::string_view closing) {
    std::vector<jinja_word> words;
    if (closing == "#}") {
        const std::size_t end = std::min(source.find(closing), source.size());
        source.remove_prefix(source.substr(0, end).ends_with('-') ? end - 1 : end);
    }
    for (;;) {
        source = trim_start(source, is_python_space);
        if (source.empty()) fail<unsupported_error>("it has a tag with no ", closing);
        const char control = source[0] == '-' || source[0] == '+' ? source[0] : ' ';
        const std::string_view rest = source.substr(control == ' ' ? 0 : 1);
        if (!rest.starts_with(closing)) {
            words.push_back(take_jinja_word(source));
            continue;
        }
        source = rest.substr(closing.size());
        if (control == '-') source = trim_start(source, is_python_space);
        if (control == ' ' && closing != "}}" && source.starts_with('\n')) source.remove_prefix(1);  // trim_blocks
        return words;
    }
}

/// lstrip_blocks: drops the indentation of a tag that is first on its line.
inline std::string_view drop_indentation(std::string_view text, bool starts_line) {
    const std::string_view bare = trim_end(text, [](char32_t c) { return c == ' ' || c == '\t'; });
    return bare.ends_with('\n') || (bare.empty() && starts_line) ? bare : text;
}

/// Throws unsupported_error, with a message that calls the template "it".
inline std::vector<jinja_tag> lex_jinja(std::string whole) {
    normalize_newlines(whole);
    if (whole.ends_with('\n')) whole.pop_back();
    std::vector<jinja_tag> tags;
    for (std::string_view source = whole; !source.empty();) {
        std::size_t open = 0;
        const auto opens = [&](char second) {
            return source[open] == '{' && source.substr(open + 1).starts_with(second);
        };
        while (open < source.size() && !opens('{') && !opens('%') && !opens('#')) ++open;
        std::string_view text = source.substr(0, open);
        if (open == source.size()) {
            tags.push_back({jinja_tag::kind::text, std::string(text), {}});
            break;
        }
        const char kind = source[open + 1];
        const bool starts_line = source.size() == whole.size() || whole[whole.size() - source.size() - 1] == '\n';
        source.remove_prefix(open + 2);
        if (source.starts_with('-')) text = trim_end(text, is_python_space);
        if (source.starts_with('-') || source.starts_with('+'))
            source.remove_prefix(1);
        else if (kind != '{')
            text = drop_indentation(text, starts_line);
        if (!text.empty()) tags.push_back({jinja_tag::kind::text, std::string(text), {}});
        auto words = take_jinja_tag(source, kind == '{' ? "}}" : kind == '%' ? "%}" : "#}");
        if (kind == '#') continue;
        if (words.empty()) fail<unsupported_error>("it has an empty tag");
        tags.push_back({kind == '{' ? jinja_tag::kind::print : jinja_tag::kind::statement, {}, std::move(words)});
    }
    return tags;
}

}  // namespace weft::detail
