// Reads what every kind of vocabulary has in a GGUF file: its pieces, its merges, and the tokens that have a role.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/gguf.hpp>
#include <weft/text/tokenizer/files/gguf_end_tokens.hpp>
#include <weft/text/tokenizer/files/gguf_wordpiece.hpp>
#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace weft::detail {

/// An array that has a value for each token, or is missing. llama.cpp ignores any more.
template <class T>
std::vector<T> read_gguf_per_token(const gguf_file& file, std::string_view key, std::size_t count, T fallback) {
    if (!file.metadata.contains(key)) return std::vector<T>(count, fallback);
    auto values = file.metadata.get<std::vector<T>>(key);
    if (values.size() < count)
        fail<file_error>(file.path(), ": key ", key, " has ", values.size(), " values for ", count, " tokens");
    values.resize(count);
    return values;
}

inline void read_gguf_pieces(const gguf_file& file, vocabulary& vocab) {
    const auto pieces = file.metadata.get<std::vector<std::string_view>>("tokenizer.ggml.tokens");
    if (pieces.empty() || pieces.size() > limits::tokens)
        fail<file_error>(file.path(), ": key tokenizer.ggml.tokens has ", pieces.size(), " tokens, but needs 1 to ",
                         limits::tokens);
    const auto types = read_gguf_per_token<std::int32_t>(file, "tokenizer.ggml.token_type", pieces.size(), 1);
    for (std::size_t id = 0; id < pieces.size(); ++id) {
        const std::string_view piece = pieces[id];
        if (types[id] < 1 || types[id] > 6)
            fail<file_error>(file.path(), ": key tokenizer.ggml.token_type[", id, "] is ", types[id],
                             ", but must be from 1 to 6");
        auto type = static_cast<token_type>(types[id]);
        if (piece.starts_with("[PAD") && piece == message("[PAD", id, ']'))
            type = token_type::unused;  // older files say user-defined
        if (type == token_type::normal && marks_spaces(vocab) && byte_of_piece(piece)) type = token_type::byte;
        if (type == token_type::control && vocab.kind != vocabulary::scheme::longest_match) type = special_type(piece);
        vocab.types.push_back(type);
        if (vocab.kind == vocabulary::scheme::wordpiece) {
            vocab.pieces.push_back(from_gguf_wordpiece(piece, type, vocab.wordpiece.continuation));
        } else if (vocab.kind != vocabulary::scheme::longest_match) {
            vocab.pieces.push_back(piece);
        } else if (const auto bytes = unescape_python(piece, python_literal::bytes)) {
            vocab.pieces.push_back(*bytes);
        } else {
            fail<file_error>(file.path(), ": key tokenizer.ggml.tokens[", id,
                             "] has a malformed escape: ", excerpt(piece));
        }
    }
}

inline void read_gguf_merges(const gguf_metadata& keys, vocabulary& vocab) {
    const auto merges = keys.get<std::vector<std::string_view>>("tokenizer.ggml.merges");
    const piece_index index(vocab.pieces);
    vocab.merges.reserve(merges.size());
    for (const std::string_view both : merges) {
        const auto sides = split_merge(both);
        if (!sides)
            fail<file_error>(vocab.source, ": key tokenizer.ggml.merges[", vocab.merges.size(), "] is ", excerpt(both),
                             ", but must be two pieces with a space between");
        add_merge(vocab, index, sides->first, sides->second, "key tokenizer.ggml.merges");
    }
}

/// The id under tokenizer.ggml.ROLE_token_id, unless it is outside the vocabulary.
inline std::optional<token> read_gguf_id(const gguf_metadata& keys, std::string_view role, const vocabulary& vocab) {
    const auto value = keys.find<std::int64_t>(message("tokenizer.ggml.", role, "_token_id"));
    if (!value || *value < 0 || static_cast<std::size_t>(*value) >= vocab.pieces.size()) return std::nullopt;
    return static_cast<token>(*value);
}

/// The same for a token that is a control token, though converters do not always say so.
inline std::optional<token> read_gguf_role(const gguf_metadata& keys, std::string_view role, vocabulary& vocab) {
    const std::optional<token> id = read_gguf_id(keys, role, vocab);
    if (!id) return id;
    const std::string_view piece = piece_of(vocab, *id);
    token_type& type = vocab.types[index_of(*id)];
    if (type == token_type::user_defined ||
        (type == token_type::normal && piece.starts_with('<') && piece.ends_with('>')))
        type = special_type(piece);
    return id;
}

/// The tokens besides `eos` at which llama.cpp ends a text, by their keys and by their spellings.
inline void read_gguf_ends(const gguf_metadata& keys, vocabulary& vocab) {
    for (const std::string_view role : {"eot", "eom"})
        if (const auto id = read_gguf_role(keys, role, vocab)) add_stop_token(vocab.stop_tokens, *id);
    const spelled_ends spelled(vocab);
    std::vector<token> ends = spelled.of_text();
    for (const infill_end& role : infill_ends) {
        const auto id = read_gguf_id(keys, role.name, vocab);
        if (const auto found = id ? id : spelled.first_of(role.spellings)) ends.push_back(*found);
    }
    for (const token id : ends) {
        add_stop_token(vocab.stop_tokens, id);
        // Others keep their type, and text its ids: Qwen has "</s>" as an ordinary piece.
        if (type_of(vocab, id) == token_type::normal && is_barred_marker(piece_of(vocab, id)))
            vocab.types[index_of(id)] = token_type::control;
    }
}

inline void read_gguf_roles(const gguf_metadata& keys, vocabulary& vocab) {
    const bool scored = vocab.kind == vocabulary::scheme::sentencepiece && !vocab.scores.empty();
    const bool world = vocab.kind == vocabulary::scheme::longest_match;
    vocab.bos = read_gguf_role(keys, "bos", vocab);
    vocab.eos = read_gguf_role(keys, "eos", vocab);
    if (marks_spaces(vocab))
        vocab.unknown = read_gguf_role(keys, "unknown", vocab);  // byte-level BPE drops what it lacks
    if (scored && vocab.pieces.size() > 2) {
        vocab.unknown = vocab.unknown.value_or(0);
        vocab.bos = vocab.bos.value_or(1);
        vocab.eos = vocab.eos.value_or(2);
    }
    if (vocab.kind == vocabulary::scheme::unigram && vocab.pieces.size() > 2) {
        vocab.unknown = vocab.unknown.value_or(2);
        vocab.eos = vocab.eos.value_or(1);
    }
    if (world) vocab.eos = vocab.eos.value_or(0);
    if (vocab.eos) add_stop_token(vocab.stop_tokens, *vocab.eos);
    if (!world) read_gguf_ends(keys, vocab);  // RWKV's "end of turn" is a blank line, which does not end a text
    const auto eos = keys.find<std::int64_t>("tokenizer.ggml.eos_token_id").value_or(-1);
    if (vocab.stop_tokens.empty() && eos != -1 && eos != UINT32_MAX)  // or no text would ever end
        fail<file_error>(vocab.source, ": key tokenizer.ggml.eos_token_id is ", eos, ", but there are only ",
                         vocab.pieces.size(), " tokens");
    vocab.add_bos = vocab.bos && keys.find<bool>("tokenizer.ggml.add_bos_token").value_or(vocab.add_bos);
    vocab.add_eos = vocab.eos && keys.find<bool>("tokenizer.ggml.add_eos_token").value_or(vocab.add_eos);
}

}  // namespace weft::detail
