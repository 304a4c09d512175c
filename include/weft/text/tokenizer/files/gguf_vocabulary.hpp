// Reads the vocabulary in a GGUF file's `tokenizer.*` keys.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/files/text_file.hpp>
#include <weft/io/gguf.hpp>
#include <weft/text/generation_config.hpp>
#include <weft/text/tokenizer/files/gguf_splitting.hpp>
#include <weft/text/tokenizer/files/gguf_tokens.hpp>
#include <weft/text/tokenizer/files/merge_order.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The values of tokenizer.ggml.model, in the order of vocabulary::scheme.
inline constexpr auto gguf_scheme_names = std::to_array<std::string_view>({"gpt2", "llama", "rwkv", "bert", "t5"});

/// The model that is spelled as SentencePiece's, and has merges in place of scores.
inline constexpr std::string_view gguf_merged_scheme = "gemma4";

inline constexpr std::string_view gguf_character_map_key = "tokenizer.ggml.precompiled_charsmap";

/// weft's own keys, which llama.cpp ignores.
inline constexpr std::string_view gguf_max_length_key = "tokenizer.model_max_length";
inline constexpr std::string_view gguf_stripping_key = "tokenizer.rstrip_token_ids";

inline void read_gguf_splitting(const gguf_metadata& keys, vocabulary& vocab) {
    const auto name = keys.find<std::string_view>("tokenizer.ggml.pre");
    const auto known = std::find_if(gguf_splittings.begin(), gguf_splittings.end(),
                                    [&](const gguf_splitting& one) { return one.is_called(name.value_or("")); });
    if (known == gguf_splittings.end())
        fail<unsupported_error>(vocab.source, ": key tokenizer.ggml.pre is ", name ? excerpt(*name) : "missing",
                                ", so weft does not know how to split text",
                                "; name the model's tokenizer.json with the `tokenizer` option");
    const auto prefix = keys.find<std::string_view>("tokenizer.ggml.metaspace.prepend_scheme").value_or("never");
    if (prefix != "never")
        fail<unsupported_error>(vocab.source, ": key tokenizer.ggml.metaspace.prepend_scheme is ", excerpt(prefix),
                                ", which is not supported for the gpt2 model");
    vocab.split_patterns = known->rules();
    vocab.nfc = keys.find<bool>("tokenizer.ggml.normalizer.nfc").value_or(known->nfc);
    vocab.ignore_merges = known->ignore_merges;
    vocab.add_bos = known->add_bos;
}

inline void read_gguf_sentencepiece(const gguf_file& file, vocabulary& vocab) {
    const gguf_metadata& keys = file.metadata;
    vocab.scores = read_gguf_per_token(file, "tokenizer.ggml.scores", vocab.pieces.size(), 0.0f);
    if (has_flat_scores(vocab)) {  // as converters leave them for a tokenizer.json
        if (keys.contains("tokenizer.ggml.merges")) read_gguf_merges(keys, vocab);
        vocab.scores = vocab.merges.empty() ? scores_from_ids(vocab) : scores_from_merges(vocab);
        vocab.merges.clear();
    }
    if (keys.find<bool>("tokenizer.ggml.add_space_prefix").value_or(true))
        vocab.prefix = vocabulary::space_prefix::always;
    vocab.collapse_spaces = keys.find<bool>("tokenizer.ggml.remove_extra_whitespaces").value_or(false);
    vocab.fuse_unknown = true;
    vocab.add_bos = true;
}

/// llama.cpp cuts text at line ends first, which changes nothing: no piece has a line end beside anything else.
inline void read_gguf_merged(const gguf_metadata& keys, vocabulary& vocab) {
    read_gguf_merges(keys, vocab);
    read_gguf_roles(keys, vocab);
    vocab.fuse_unknown = true;
    vocab.add_bos = vocab.bos.has_value();  // whatever the key says, as in llama.cpp: the first files had it wrong
}

inline void read_gguf_unigram(const gguf_file& file, vocabulary& vocab) {
    const gguf_metadata& keys = file.metadata;
    vocab.scores = read_gguf_per_token(file, "tokenizer.ggml.scores", vocab.pieces.size(), 0.0f);
    // The bytes may be stored as signed or unsigned.
    for (const std::int16_t byte :
         keys.find<std::vector<std::int16_t>>(gguf_character_map_key).value_or(std::vector<std::int16_t>()))
        vocab.character_map += static_cast<char>(byte);
    vocab.nfc = keys.find<bool>("tokenizer.ggml.normalizer.nfc").value_or(false);
    vocab.collapse_spaces = keys.find<bool>("tokenizer.ggml.remove_extra_whitespaces").value_or(false);
    // When it collapses spaces, llama.cpp puts one before every word.
    if (vocab.collapse_spaces || keys.find<bool>("tokenizer.ggml.add_space_prefix").value_or(false))
        vocab.prefix = vocabulary::space_prefix::always;
    vocab.fuse_unknown = vocab.add_eos = true;
    read_gguf_roles(keys, vocab);
    if (!vocab.add_bos || !vocab.add_eos) return;
    // Files from before there was a key for it were all joined with the separator.
    vocab.pair_layout = doubly_separated_pair();
    if (!keys.find<bool>("tokenizer.ggml.add_sep_token").value_or(true))
        vocab.pair_layout.erase(vocab.pair_layout.begin() + 2);
}

/// Phi-3's markers swallow the white space after them. GGUF has no key for that, so llama.cpp goes by the model's name.
inline void read_gguf_stripping(const gguf_metadata& keys, vocabulary& vocab) {
    auto listed = keys.find<std::vector<token>>(gguf_stripping_key).value_or(std::vector<token>());
    std::ranges::sort(listed);
    const std::string name = lower_case(keys.find<std::string_view>("general.name").value_or(""));
    const bool by_name = name.find("phi-3") != name.npos || name.find("phi3") != name.npos;
    for (vocabulary::added_token& added : vocab.added) {
        const std::string_view piece = piece_of(vocab, added.id);
        added.strip_right = std::ranges::binary_search(listed, added.id) ||
                            (by_name && piece != "<unk>" && piece != "<s>" && piece != "<|endoftext|>");
    }
}

/// llama.cpp puts a start token and a separator around every text, whatever the keys for adding them say.
inline void read_gguf_wordpiece(const gguf_metadata& keys, vocabulary& vocab) {
    vocabulary::wordpiece_rules& rules = vocab.wordpiece;
    rules.lowercase = keys.find<bool>("tokenizer.ggml.normalizer.lowercase").value_or(true);
    rules.strip_accents = keys.find<bool>("tokenizer.ggml.normalizer.strip_accents");
    if (const auto id = read_gguf_id(keys, "padding", vocab)) rules.pad = piece_of(vocab, *id);
    if (const auto id = read_gguf_id(keys, "mask", vocab)) rules.mask = piece_of(vocab, *id);
    const auto needed = [&](std::string_view role, std::string_view usual) {
        std::optional<token> id = read_gguf_id(keys, role, vocab);
        if (!id) id = search_pieces(vocab, usual);
        if (!id)
            fail<file_error>(vocab.source, ": key tokenizer.ggml.", role, "_token_id names no token, and there is no ",
                             usual);
        if (!is_control(type_of(vocab, *id))) vocab.types[index_of(*id)] = special_type(piece_of(vocab, *id));
        return *id;
    };
    const token end = needed("seperator", "[SEP]");  // so the key is spelled
    vocab.bos = needed(read_gguf_id(keys, "cls", vocab) ? "cls" : "bos", "[CLS]");
    vocab.eos = end;
    vocab.unknown = needed("unknown", "[UNK]");
    vocab.stop_tokens = {end};
    vocab.add_bos = vocab.add_eos = true;
    vocab.pair_layout = separated_pair();
}

/// Throws file_error or unsupported_error.
inline vocabulary read_gguf_vocabulary(const gguf_file& file) {
    using scheme = vocabulary::scheme;
    const gguf_metadata& keys = file.metadata;
    const auto model = keys.get<std::string_view>("tokenizer.ggml.model");
    const auto pre = keys.find<std::string_view>("tokenizer.ggml.pre").value_or("");
    const bool merged = model == gguf_merged_scheme || (model == "gpt2" && pre == gguf_merged_scheme);
    const auto known = std::ranges::find(gguf_scheme_names, merged ? "llama" : model);
    if (known == gguf_scheme_names.end())
        fail<unsupported_error>(file.path(), ": key tokenizer.ggml.model is ", excerpt(model),
                                ", but only gpt2, llama, gemma4, t5, rwkv and bert are supported");
    vocabulary vocab;
    vocab.source = file.path();
    vocab.kind = static_cast<scheme>(known - gguf_scheme_names.begin());
    read_gguf_pieces(file, vocab);
    if (vocab.kind == scheme::sentencepiece && !merged) read_gguf_sentencepiece(file, vocab);
    if (vocab.kind == scheme::byte_level) {
        read_gguf_splitting(keys, vocab);
        read_gguf_merges(keys, vocab);
    }
    if (vocab.kind == scheme::wordpiece)
        read_gguf_wordpiece(keys, vocab);
    else if (vocab.kind == scheme::unigram)
        read_gguf_unigram(file, vocab);
    else if (merged)
        read_gguf_merged(keys, vocab);
    else
        read_gguf_roles(keys, vocab);
    for (token id = 0; has_id(vocab, id) && vocab.kind != scheme::longest_match; ++id) {
        if (is_control(type_of(vocab, id))) vocab.added.push_back({.id = id});
        if (type_of(vocab, id) == token_type::user_defined)
            vocab.added.push_back({.id = id, .normalized = vocab.kind == scheme::wordpiece});
    }
    read_gguf_stripping(keys, vocab);
    if (const auto most = keys.find<std::uint32_t>(gguf_max_length_key); most > 0U) vocab.max_length = most;
    vocab.chat_template = keys.find<std::string>("tokenizer.chat_template").value_or("");
    vocab.tool_template = keys.find<std::string>("tokenizer.chat_template.tool_use").value_or("");
    vocab.defaults = read_generation_defaults(keys, file.path());
    return vocab;
}

}  // namespace weft::detail
