// Reads RWKV's World vocabulary: a text file whose lines are `id literal length`.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

/// The bytes of '...', "..." or b'...'.
inline std::optional<std::string> parse_python_literal(std::string_view literal) {
    const auto kind = literal.starts_with('b') ? python_literal::bytes : python_literal::text;
    if (kind == python_literal::bytes) literal.remove_prefix(1);
    if (literal.size() < 2 || literal.front() != literal.back() || (literal[0] != '\'' && literal[0] != '"'))
        return std::nullopt;
    return unescape_python(literal.substr(1, literal.size() - 2), kind);
}

inline bool looks_like_world_vocabulary(std::string_view text) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const std::string_view rest = text.substr(digits);
    return digits > 0 && (rest.starts_with(" '") || rest.starts_with(" \"") || rest.starts_with(" b'"));
}

/// Id 0, which the file leaves out, ends a text. Throws file_error.
inline vocabulary read_world_vocabulary(std::string_view text, const std::string& path) {
    piece_draft pieces;
    pieces.set(0, "<s>", token_type::control);
    for (std::size_t number = 1; !text.empty(); ++number) {
        const std::size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
        const std::string_view line = trim(text.substr(0, end));
        const bool cut_short = text[end - 1] != '\n';
        text.remove_prefix(end);
        if (line.empty()) continue;
        const auto refuse = [&](const auto&... cause) {
            fail<file_error>(path, ": line ", number, " (", excerpt(line), ") ", cause...,
                             cut_short ? half_finished : "");
        };
        const std::size_t first = line.find(' ');
        const std::size_t last = line.rfind(' ');
        if (first == last) refuse("is not an id, a literal and a length");
        const std::size_t id = parse_digits(line.substr(0, first), 10).value_or(0);
        const std::string piece = parse_python_literal(line.substr(first + 1, last - first - 1)).value_or("");
        if (id == 0 || id >= limits::tokens) refuse("must start with an id from 1 to ", limits::tokens - 1);
        if (pieces.at(id)) refuse("repeats the id ", id);
        if (piece.empty()) refuse("has an empty or malformed literal");
        if (parse_digits(line.substr(last + 1), 10) != piece.size())
            refuse("must end with its literal's length, ", piece.size());
        pieces.set(id, piece, token_type::normal);
    }
    vocabulary vocab;
    vocab.source = path;
    vocab.kind = vocabulary::scheme::longest_match;
    pieces.store(vocab);
    vocab.bos = vocab.eos = 0;
    vocab.stop_tokens = {0};
    return vocab;
}

}  // namespace weft::detail
