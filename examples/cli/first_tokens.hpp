// The first tokens of a text, for which only its start is read.
#pragma once

#include "input.hpp"

#include <weft/text/tokenizer.hpp>

#include <algorithm>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

/// Without its last character, which may be cut. `bytes` has an even size of at least 4.
inline std::string_view whole_characters(std::string_view bytes) {
    const auto at = [&](std::size_t i) { return static_cast<unsigned char>(bytes[i]); };
    std::size_t size = bytes.size() - 1;
    if (weft::detail::starts_as_utf16(bytes)) {
        const std::size_t high_byte = bytes.starts_with('\xff') ? size : size - 1;
        const bool ends_a_pair = (at(high_byte) & 0xfc) == 0xdc;
        return bytes.substr(0, bytes.size() - (ends_a_pair ? 4 : 2));
    }
    while (size > bytes.size() - 4 && (at(size) & 0xc0) == 0x80) --size;
    return bytes.substr(0, size);
}

/// The tokens of a file, or of stdin for "-", after any start token that the model expects: at least the first `count`,
/// if it has so many. A cut can change the tokens before it, so the part that is read doubles until those stay the
/// same.
inline std::vector<weft::token> first_tokens(const std::string& path, const weft::tokenizer& words, std::size_t count) {
    const std::string name = source_name(path);
    const auto file = open_source(path);

    bool whole = path == "-" && is_terminal(stdin);
    std::string bytes = whole ? read_text(path) : "";
    std::vector<weft::token> earlier;
    for (std::size_t size = 4096;; size *= 2) {
        while (!whole && bytes.size() < size) whole = !read_more(::fileno(file.get()), bytes, name);
        if (!whole && size < count) continue;  // few texts have more tokens than bytes

        const std::string_view all = bytes;
        const std::string text = with_plain_lines(decoded(whole ? all : whole_characters(all.substr(0, size)), name));
        std::vector<weft::token> tokens = words.encode(text, {.add_special = true});
        if (whole && (text.empty() || tokens.empty())) fail<weft::file_error>(name, ": holds no text");
        const auto agreed = static_cast<std::size_t>(std::ranges::mismatch(tokens, earlier).in1 - tokens.begin());
        if (whole || agreed >= count) return tokens;
        earlier = std::move(tokens);
    }
}

}  // namespace cli
