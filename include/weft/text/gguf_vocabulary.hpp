// Reads the vocabulary in a GGUF file's `tokenizer.*` keys.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/gguf.hpp>
#include <weft/text/generation_config.hpp>
#include <weft/text/loading.hpp>
#include <weft/text/piece_index.hpp>
#include <weft/text/spelling.hpp>
#include <weft/text/splitter.hpp>
#include <weft/text/vocabulary.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// GGUF stores no splitting rules, only a name for them in `tokenizer.ggml.pre`.
struct gguf_splitting {
    std::array<std::string_view, 3> names;  // the first is the one to write
    std::string_view pattern;
    bool digits_first = false, nfc = false, ignore_merges = false, add_bos = false;
};

inline constexpr auto gguf_splittings = std::to_array<gguf_splitting>({
    {.names = {"gpt-2"}, .pattern = gpt2_pattern},
    {.names = {"olmo", "mpt"}, .pattern = gpt2_pattern, .nfc = true},  // the 20B NeoX tokenizer
    {.names = {"smollm", "starcoder", "refact"}, .pattern = gpt2_pattern, .digits_first = true},
    {.names = {"llama-bpe", "llama3", "llama-v3"}, .pattern = llama3_pattern, .ignore_merges = true, .add_bos = true},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .pattern = qwen2_pattern, .nfc = true},
    {.names = {"tekken"}, .pattern = tekken_pattern, .ignore_merges = true, .add_bos = true},
});

inline void read_gguf_splitting(const gguf_metadata& keys, vocabulary& vocab) {
    const auto name = keys.find<std::string_view>("tokenizer.ggml.pre");
    std::string known;
    for (const gguf_splitting& rules : gguf_splittings) {
        known += message(known.empty() ? "" : ", ", rules.names[0]);
        if (!name || name->empty() || std::find(rules.names.begin(), rules.names.end(), *name) == rules.names.end())
            continue;
        if (rules.digits_first) vocab.split_patterns.emplace_back(digit_pattern);
        vocab.split_patterns.emplace_back(rules.pattern);
        vocab.nfc = rules.nfc;
        vocab.ignore_merges = rules.ignore_merges;
        vocab.add_bos = rules.add_bos;
        return;
    }
    fail<unsupported_error>(vocab.source, ": key tokenizer.ggml.pre is ", name ? excerpt(*name) : "missing",
                            ", but the known ways to split text are ", known,
                            "; name the model's tokenizer.json with the `tokenizer` option");
}

/// An array that has one value for each token, or is missing.
template <class T>
std::vector<T> read_gguf_per_token(const gguf_file& file, std::string_view key, std::size_t count, T fallback) {
    if (!file.metadata.contains(key)) return std::vector<T>(count, fallback);
    auto values = file.metadata.get<std::vector<T>>(key);
    if (values.size() != count)
        fail<file_error>(file.path(), ": key ", key, " has ", values.size(), " values for ", count, " tokens");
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
        if (type == token_type::normal && vocab.kind == vocabulary::scheme::sentencepiece && byte_of_piece(piece))
            type = token_type::byte;
        vocab.types.push_back(type);
        if (vocab.kind != vocabulary::scheme::longest_match) {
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

/// The id under tokenizer.ggml.ROLE_token_id. Such a token is a control token, though converters do not always say so.
inline std::optional<token> read_gguf_role(const gguf_metadata& keys, std::string_view role, vocabulary& vocab) {
    const std::string key = message("tokenizer.ggml.", role, "_token_id");
    const auto value = keys.find<std::int64_t>(key);
    if (!value || *value == -1 || *value == UINT32_MAX) return std::nullopt;
    if (*value < 0 || static_cast<std::size_t>(*value) >= vocab.pieces.size())
        fail<file_error>(vocab.source, ": key ", key, " is ", *value, ", but there are only ", vocab.pieces.size(),
                         " tokens");
    const auto id = static_cast<token>(*value);
    const std::string_view piece = piece_of(vocab, id);
    token_type& type = vocab.types[index_of(id)];
    if (type == token_type::user_defined ||
        (type == token_type::normal && piece.starts_with('<') && piece.ends_with('>')))
        type = token_type::control;
    return id;
}

inline void read_gguf_roles(const gguf_metadata& keys, vocabulary& vocab) {
    const bool scored = vocab.kind == vocabulary::scheme::sentencepiece;
    const bool world = vocab.kind == vocabulary::scheme::longest_match;
    vocab.bos = read_gguf_role(keys, "bos", vocab);
    vocab.eos = read_gguf_role(keys, "eos", vocab);
    if (scored) vocab.unknown = read_gguf_role(keys, "unknown", vocab);  // byte-level BPE drops what it lacks
    if (scored && vocab.pieces.size() > 2) {
        vocab.unknown = vocab.unknown.value_or(0);
        vocab.bos = vocab.bos.value_or(1);
        vocab.eos = vocab.eos.value_or(2);
    }
    if (world) vocab.eos = vocab.eos.value_or(0);
    if (vocab.eos) add_stop_token(vocab.stop_tokens, *vocab.eos);
    // RWKV's "end of turn" is a blank line, which ends a chat reply but not a text.
    for (const std::string_view role : {"eot", "eom"})
        if (const auto id = read_gguf_role(keys, role, vocab); id && !world) add_stop_token(vocab.stop_tokens, *id);
    vocab.add_bos = vocab.bos && keys.find<bool>("tokenizer.ggml.add_bos_token").value_or(vocab.add_bos);
    vocab.add_eos = vocab.eos && keys.find<bool>("tokenizer.ggml.add_eos_token").value_or(false);
}

inline void read_gguf_sentencepiece(const gguf_file& file, vocabulary& vocab) {
    const gguf_metadata& keys = file.metadata;
    if (keys.contains("tokenizer.ggml.precompiled_charsmap"))
        fail<unsupported_error>(file.path(), ": key tokenizer.ggml.precompiled_charsmap is not supported");
    vocab.scores = read_gguf_per_token(file, "tokenizer.ggml.scores", vocab.pieces.size(), 0.0f);
    if (keys.find<bool>("tokenizer.ggml.add_space_prefix").value_or(true))
        vocab.prefix = vocabulary::space_prefix::always;
    vocab.collapse_spaces = keys.find<bool>("tokenizer.ggml.remove_extra_whitespaces").value_or(false);
    vocab.fuse_unknown = true;
    vocab.add_bos = true;
}

/// Throws file_error or unsupported_error.
inline vocabulary read_gguf_vocabulary(const gguf_file& file) {
    using scheme = vocabulary::scheme;
    const gguf_metadata& keys = file.metadata;
    const auto model = keys.get<std::string_view>("tokenizer.ggml.model");
    if (model != "gpt2" && model != "llama" && model != "rwkv")
        fail<unsupported_error>(file.path(), ": key tokenizer.ggml.model is ", excerpt(model),
                                ", but only gpt2, llama and rwkv are supported");
    vocabulary vocab;
    vocab.source = file.path();
    vocab.files = {file.path()};
    vocab.kind = model == "gpt2"    ? scheme::byte_level
                 : model == "llama" ? scheme::sentencepiece
                                    : scheme::longest_match;
    read_gguf_pieces(file, vocab);
    if (vocab.kind == scheme::sentencepiece) read_gguf_sentencepiece(file, vocab);
    if (vocab.kind == scheme::byte_level) {
        read_gguf_splitting(keys, vocab);
        read_gguf_merges(keys, vocab);
    }
    read_gguf_roles(keys, vocab);
    for (std::size_t id = 0; id < vocab.types.size() && vocab.kind != scheme::longest_match; ++id)
        if (is_control(vocab.types[id]) || vocab.types[id] == token_type::user_defined)
            vocab.added.push_back({.id = static_cast<token>(id)});
    vocab.chat_template = keys.find<std::string>("tokenizer.chat_template").value_or("");
    vocab.defaults = read_generation_defaults(keys, file.path());
    return vocab;
}

}  // namespace weft::detail
