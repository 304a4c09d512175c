// Reads SentencePiece's tokenizer.model, a protocol buffer, for BPE and Unigram models.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

struct proto_field {
    std::uint64_t number = 0;
    std::uint64_t value = 0;  // of an integer, or the bits of a float
    std::string_view bytes;   // of a string or a message
};

/// Calls `visit` with each field of a message, which errors call `where`. Throws file_error.
template <class Visit>
void for_each_proto_field(std::string_view bytes, std::string_view where, Visit visit) {
    const auto take = [&](std::uint64_t size) {
        if (size > bytes.size())
            fail<file_error>(where, " needs ", size, " more bytes, but has only ", bytes.size(),
                             ": it is a half-finished download, or damaged");
        const std::string_view taken = bytes.substr(0, size);
        bytes.remove_prefix(size);
        return taken;
    };
    const auto varint = [&] {
        std::uint64_t value = 0;
        for (unsigned shift = 0; shift < 64; shift += 7) {
            const std::uint8_t byte = byte_at(take(1), 0);
            value |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) return value;
        }
        fail<file_error>(where, " has a number of more than 64 bits");
    };
    while (!bytes.empty()) {
        const std::uint64_t tag = varint();
        proto_field field;
        field.number = tag >> 3;
        if (field.number == 0) fail<file_error>(where, " has a field with the number 0", half_finished);
        switch (tag & 7) {
            case 0: field.value = varint(); break;
            case 1: std::memcpy(&field.value, take(8).data(), 8); break;
            case 2: field.bytes = take(varint()); break;
            case 5: std::memcpy(&field.value, take(4).data(), 4); break;
            default: fail<file_error>(where, " has field ", field.number, " with the unknown wire type ", tag & 7);
        }
        visit(field);
    }
}

inline void read_sentencepiece_piece(std::string_view bytes, vocabulary& vocab) {
    const auto id = static_cast<token>(vocab.pieces.size());
    const std::string where = message(vocab.source, ": pieces[", id, ']');
    if (index_of(id) == limits::tokens) fail<file_error>(where, " is past the limit of ", limits::tokens, " tokens");
    std::string_view piece;
    float score = 0;
    std::uint64_t type = 1;
    for_each_proto_field(bytes, where, [&](const proto_field& field) {
        if (field.number == 1) piece = field.bytes;
        if (field.number == 2) score = std::bit_cast<float>(static_cast<std::uint32_t>(field.value));
        if (field.number == 3) type = field.value;
    });
    if (piece.empty()) fail<file_error>(where, ".piece is empty");
    if (piece.size() > limits::piece_bytes)
        fail<file_error>(where, ".piece is above the limit of ", limits::piece_bytes, " bytes");
    if (type < 1 || type > 6) fail<file_error>(where, ".type is ", type, ", but must be from 1 to 6");
    const auto kind = static_cast<token_type>(type);
    vocab.pieces.push_back(piece);
    vocab.scores.push_back(score);
    vocab.types.push_back(kind);
    if (kind == token_type::unknown) vocab.unknown = id;
    if (is_control(kind)) vocab.added.push_back({.id = id});
    if (kind == token_type::user_defined) vocab.added.push_back({.id = id, .normalized = true});
}

inline void read_sentencepiece_trainer(std::string_view bytes, const piece_index& index, vocabulary& vocab) {
    const std::string where = vocab.source + ": trainer_spec";
    std::uint64_t type = 1;
    std::string_view bos = "<s>";
    std::string_view eos = "</s>";
    for_each_proto_field(bytes, where, [&](const proto_field& field) {
        if (field.number == 3) type = field.value;
        if (field.number == 24 && field.value != 0)
            fail<unsupported_error>(where, ".treat_whitespace_as_suffix is not supported");
        if (field.number == 46) bos = field.bytes;
        if (field.number == 47) eos = field.bytes;
    });
    if (type != 1 && type != 2)
        fail<unsupported_error>(where, ".model_type is ",
                                type == 3   ? "WORD"
                                : type == 4 ? "CHAR"
                                            : message(type),
                                ", but only BPE and UNIGRAM are supported");
    if (type == 1) vocab.kind = vocabulary::scheme::unigram;
    const auto control_token = [&](std::string_view piece) {
        const token id = index.find(piece);
        return id != no_token && type_of(vocab, id) == token_type::control ? std::optional(id) : std::nullopt;
    };
    vocab.bos = control_token(bos);
    vocab.eos = control_token(eos);
    vocab.add_bos = vocab.bos.has_value();
}

inline void read_sentencepiece_normalizer(std::string_view bytes, vocabulary& vocab) {
    const std::string where = vocab.source + ": normalizer_spec";
    vocab.prefix = vocabulary::space_prefix::always;
    vocab.collapse_spaces = true;
    for_each_proto_field(bytes, where, [&](const proto_field& field) {
        if (field.number == 2) vocab.character_map = field.bytes;
        if (field.number == 3 && field.value == 0) vocab.prefix = vocabulary::space_prefix::none;
        if (field.number == 4) vocab.collapse_spaces = field.value != 0;
        if (field.number == 5 && field.value == 0)
            fail<unsupported_error>(where, ".escape_whitespaces is off, which is not supported");
    });
}

/// SentencePiece merges through an unused piece and takes it apart afterwards. Weft never forms one, which is the same
/// only if no two pieces join into it.
inline void refuse_reachable_unused(const vocabulary& vocab, const piece_index& index) {
    for (std::size_t id = 0; id < vocab.types.size(); ++id) {
        if (vocab.types[id] != token_type::unused) continue;
        const std::string_view piece = vocab.pieces[id];
        for (std::size_t cut = 1; cut < piece.size(); ++cut)
            if (index.find(piece.substr(0, cut)) != no_token && index.find(piece.substr(cut)) != no_token)
                fail<unsupported_error>(vocab.source, ": pieces[", id,
                                        "] is UNUSED but can be merged into, which is not supported");
    }
}

/// A model starts with its first piece, and that with its text.
inline bool looks_like_sentencepiece(std::string_view bytes) {
    return bytes.size() > 2 && bytes[0] == '\n' && bytes[2] == '\n';
}

/// Throws file_error or unsupported_error.
inline vocabulary read_sentencepiece_model(std::string_view bytes, const std::string& path) {
    vocabulary vocab;
    vocab.source = path;
    vocab.kind = vocabulary::scheme::sentencepiece;
    vocab.fuse_unknown = true;
    std::optional<std::string_view> trainer;
    std::optional<std::string_view> normalizer;
    for_each_proto_field(bytes, path + ": the SentencePiece model", [&](const proto_field& field) {
        if (field.number == 1) read_sentencepiece_piece(field.bytes, vocab);
        if (field.number == 2) trainer = field.bytes;
        if (field.number == 3) normalizer = field.bytes;
    });
    if (!trainer || !normalizer)
        fail<file_error>(path, ": ", trainer ? "normalizer_spec" : "trainer_spec",
                         " is missing: it is a half-finished download, or damaged");
    const piece_index index(vocab.pieces);
    read_sentencepiece_trainer(*trainer, index, vocab);
    read_sentencepiece_normalizer(*normalizer, vocab);
    if (vocab.kind != vocabulary::scheme::unigram) refuse_reachable_unused(vocab, index);
    return vocab;
}

}  // namespace weft::detail
