// How GGUF spells WordPiece's pieces: U+2581 goes before one that starts a word, and nothing before one that goes on.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <string>
#include <string_view>

namespace weft::detail {

inline std::string to_gguf_wordpiece(std::string_view piece, token_type type, std::string_view continuation) {
    if (is_control(type)) return std::string(piece);
    if (piece.size() > continuation.size() && piece.starts_with(continuation))
        return std::string(piece.substr(continuation.size()));
    return message(space_mark, piece);
}

/// Older converters leave every piece in square brackets as it is.
inline std::string from_gguf_wordpiece(std::string_view piece, token_type type, std::string_view continuation) {
    if (is_control(type) || (piece.starts_with('[') && is_bracketed(piece))) return std::string(piece);
    if (piece.size() > space_mark.size() && piece.starts_with(space_mark))
        return std::string(piece.substr(space_mark.size()));
    return message(continuation, piece);
}

}  // namespace weft::detail
