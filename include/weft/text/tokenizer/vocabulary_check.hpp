// What must hold of a vocabulary, whoever filled it in, before a tokenizer relies on it.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/unigram/character_map.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <cmath>
#include <cstddef>
#include <string_view>

namespace weft::detail {

inline void check_piece(const vocabulary& vocab, std::size_t id) {
    const std::string_view piece = vocab.pieces[id];
    const token_type type = vocab.types[id];
    const auto refuse = [&](const auto&... cause) {
        fail<file_error>(vocab.source, ": token ", id, " (", excerpt(piece), ") ", cause...);
    };
    if (piece.size() > limits::piece_bytes)
        refuse("has ", piece.size(), " bytes, but the limit is ", limits::piece_bytes);
    if (type < token_type::normal || type > token_type::byte) refuse("has the unknown type ", static_cast<int>(type));
    if (type == token_type::byte && !byte_of_piece(piece)) refuse("is a byte token, but is not spelled <0xNN>");
    if (!vocab.scores.empty() && std::isnan(vocab.scores[id])) refuse("has a score of NaN");
}

/// Throws file_error, naming the vocabulary's source and the field.
inline void check_vocabulary(const vocabulary& vocab) {
    const auto refuse = [&](const auto&... cause) { fail<file_error>(vocab.source, ": ", cause...); };
    const std::size_t size = vocab.pieces.size();
    const auto check_id = [&](token id, std::string_view field) {
        if (!has_id(vocab, id)) refuse(field, " has the id ", id, ", but there are only ", size, " tokens");
    };
    const auto check_count = [&](std::size_t count, std::size_t limit, std::string_view what) {
        if (count > limit) refuse("there are ", count, " ", what, ", but the limit is ", limit);
    };
    if (size == 0) refuse("there are no tokens");
    check_count(size, limits::tokens, "tokens");
    check_count(vocab.merges.size(), limits::merges, "merges");
    check_count(vocab.split_patterns.size(), limits::split_patterns, "split patterns");
    if (vocab.types.size() != size) refuse("there are ", vocab.types.size(), " token types for ", size, " tokens");
    if (!vocab.scores.empty() || vocab.kind == vocabulary::scheme::unigram) {
        if (vocab.scores.size() != size) refuse("there are ", vocab.scores.size(), " scores for ", size, " tokens");
        if (!marks_spaces(vocab) || !vocab.merges.empty())
            refuse("scores belong to a SentencePiece vocabulary with no merges");
    }
    static_cast<void>(character_map(vocab.character_map, vocab.source));
    for (std::size_t id = 0; id < size; ++id) check_piece(vocab, id);
    for (const auto& pair : vocab.merges) {
        check_id(pair.left, "a merge");
        check_id(pair.right, "a merge");
    }
    for (const auto& added : vocab.added) {
        check_id(added.id, "an added token");
        const std::string_view piece = piece_of(vocab, added.id);
        if (valid_utf8_size(piece) != piece.size()) refuse("added token ", added.id, " is not valid UTF-8");
    }
    for (const token id : vocab.stop_tokens) check_id(id, "a stop token");
    if (vocab.bos) check_id(*vocab.bos, "bos");
    if (vocab.eos) check_id(*vocab.eos, "eos");
    if (vocab.template_bos) check_id(*vocab.template_bos, "bos_token");
    if (vocab.template_eos) check_id(*vocab.template_eos, "eos_token");
    if (vocab.unknown) check_id(*vocab.unknown, "the unknown token");
    if (vocab.kind == vocabulary::scheme::wordpiece && !vocab.unknown) refuse("WordPiece needs an unknown token");
    if (vocab.add_bos && !vocab.bos) refuse("add_bos is set, but there is no bos token");
    if (vocab.add_eos && !vocab.eos) refuse("add_eos is set, but there is no eos token");
}

}  // namespace weft::detail
