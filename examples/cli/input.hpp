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
#include <iostream>
#include <iterator>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

/// What messages call the source of a text.
inline std::string source_name(const std::string& path) { return path == "-" ? "stdin" : path; }

/// UTF-8 without a BOM, from any encoding that has one.
inline std::string decoded(std::string_view bytes, std::string_view name) {
    std::string text = weft::detail::decode_text(bytes, name);
    weft::detail::require_utf8(text, name);
    return text;
}

/// With every line ended by LF, so that editors change no result.
inline std::string with_plain_lines(std::string text) {
    weft::detail::normalize_newlines(text);
    std::replace(text.begin(), text.end(), '\r', '\n');
    return text;
}

/// The text of a file or a pipe, or of stdin for "-", with its line ends as they are.
inline std::string read_text(const std::string& path) {
    const std::string name = source_name(path);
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
    return decoded(bytes, name);
}

/// With plain lines, and without the newline that ends the file.
inline std::string read_prompt(const std::string& path) {
    std::string text = with_plain_lines(read_text(path));
    if (text.ends_with('\n')) text.pop_back();
    return text;
}

/// An argument is often "$(cat file)", which keeps the file's BOM, and the CR of its last line.
inline std::string text_of_argument(std::string_view argument, std::string_view name) {
    if (argument.ends_with('\r')) argument.remove_suffix(1);
    return with_plain_lines(decoded(argument, name));
}

/// The lines of stdin, each as soon as it has come. UTF-16, which has the byte of LF inside characters, is read whole.
class line_reader {
public:
    /// False at the end. After a line that is not text, which throws, it can go on with the next.
    bool next(std::string& line) {
        if (std::getline(unread_, line)) return true;
        std::string bytes;
        if (!std::getline(std::cin, bytes)) return false;
        const bool utf16 = ++number_ == 1 && weft::detail::starts_as_utf16(bytes);
        if (!utf16 || !std::cin.eof()) bytes += '\n';
        if (utf16) bytes.append(std::istreambuf_iterator<char>(std::cin), {});
        unread_ = std::istringstream(with_plain_lines(decoded(bytes, utf16 ? "stdin" : message("stdin:", number_))));
        return next(line);
    }

private:
    std::istringstream unread_;
    std::size_t number_ = 0;
};

inline bool is_blank(std::string_view line) { return weft::detail::trim(line).empty(); }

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
