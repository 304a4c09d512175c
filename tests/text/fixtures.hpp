// Small vocabularies for the text tests, and a check on what an error says.
#pragma once

#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <doctest/doctest.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test {

using detail::vocabulary;
using ids = std::vector<token>;

inline token add_piece(vocabulary& vocab, std::string_view piece,
                       vocabulary::token_type type = vocabulary::token_type::normal) {
    const auto id = static_cast<token>(vocab.pieces.size());
    vocab.pieces.push_back(piece);
    vocab.types.push_back(type);
    if (type == vocabulary::token_type::control || type == vocabulary::token_type::user_defined)
        vocab.added.push_back({.id = id});
    return id;
}

/// Each byte is its own id, and the control tokens follow from 256.
inline vocabulary byte_vocabulary(std::initializer_list<std::string_view> controls = {}) {
    vocabulary vocab;
    for (int byte = 0; byte < 256; ++byte) {
        std::string piece;
        detail::append_byte_level_spelling(piece, std::string(1, static_cast<char>(byte)));
        add_piece(vocab, piece);
    }
    for (const std::string_view control : controls) add_piece(vocab, control, vocabulary::token_type::control);
    return vocab;
}

/// `text` with its first `from`, which must be there, replaced.
inline std::string edited(std::string_view text, std::string_view from, std::string_view to) {
    const std::size_t at = text.find(from);
    REQUIRE_MESSAGE(at != std::string_view::npos, std::string(from));
    return std::string(text).replace(at, from.size(), to);
}

/// Checks that `action` throws an Error whose message has every part.
template <class Error, class Action>
void check_refusal(Action action, std::initializer_list<std::string_view> parts) {
    std::string said = "nothing was thrown";
    try {
        action();
    } catch (const Error& failure) {
        said = failure.what();
    }
    for (const std::string_view part : parts)
        CHECK_MESSAGE(said.find(part) != std::string::npos, said, " lacks ", std::string(part));
}

}  // namespace weft::test
