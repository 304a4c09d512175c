// Text and token ids, from files, stdin and the command line.
#pragma once

#include "terminal.hpp"

#include <weft/core/limits.hpp>
#include <weft/io/text_file.hpp>
#include <weft/text/token.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

/// The text of a file or a pipe, or of stdin for "-", as UTF-8 without a BOM.
inline std::string read_text(const std::string& path) {
    const std::string name = path == "-" ? "stdin" : path;
    const auto close = [](std::FILE* file) { return file == stdin ? 0 : std::fclose(file); };
    const std::unique_ptr<std::FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
    std::string bytes;
    std::array<char, 65536> part{};
    while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
        bytes.append(part.data(), std::fread(part.data(), 1, part.size(), file.get()));
        if (bytes.size() > weft::detail::limits::text_bytes)
            fail<weft::file_error>(name, ": is above the limit of ", weft::detail::limits::text_bytes, " bytes");
    }
    if (!file || std::ferror(file.get()) != 0)
        fail<weft::file_error>(name, ": cannot read it: ", std::generic_category().message(errno));
    std::string text = weft::detail::decode_text(bytes, name);
    weft::detail::require_utf8(text, name);
    return text;
}

/// As read_text, with CRLF made LF and without the newline that ends the file, so that editors change no prompt.
inline std::string read_prompt(const std::string& path) {
    std::string text = read_text(path);
    weft::detail::normalize_newlines(text);
    if (text.ends_with('\n')) text.pop_back();
    return text;
}

/// Ids between commas or white space, with or without JSON's brackets. "-" reads them from stdin.
inline std::vector<weft::token> parse_tokens(const std::string& argument) {
    const std::string list = argument == "-" ? read_text("-") : argument;
    constexpr std::string_view gaps = ",[] \t\r\n";
    std::vector<weft::token> ids;
    for (std::size_t at = list.find_first_not_of(gaps); at != list.npos; at = list.find_first_not_of(gaps, at)) {
        const std::string_view word = std::string_view(list).substr(at, list.find_first_of(gaps, at) - at);
        const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
        if (problem != std::errc{} || end != word.data() + word.size())
            fail<weft::value_error>("--tokens holds \"", weft::detail::printable(word), "\", which is no token id");
        at += word.size();
    }
    if (ids.empty()) fail<weft::value_error>("--tokens holds no ids");
    return ids;
}

}  // namespace cli
