// Reads the byte-level BPE that is kept as a vocab.json with a merges.txt, as GPT-2's and Qwen's are.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/json.hpp>
#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/files/tokenizer_config.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace weft::detail {

inline void read_vocab_json(const json_field& ids, vocabulary& vocab) {
    piece_draft pieces;
    for (const auto& [piece, number] : ids.members()) {
        const std::size_t id = index_of(checked_id(number, number.as<std::size_t>()));
        if (const auto other = pieces.at(id)) number.refuse("has the id ", id, ", but it belongs to ", excerpt(*other));
        pieces.set(id, piece, token_type::normal);
    }
    pieces.store(vocab);
}

inline void read_merges_txt(const std::filesystem::path& path, vocabulary& vocab) {
    const std::string text = read_plain_text(path);
    const piece_index index(vocab.pieces);
    std::string_view rest = text;
    for (std::size_t number = 1; !rest.empty(); ++number) {
        const std::string_view line = rest.substr(0, rest.find('\n'));
        rest.remove_prefix(std::min(line.size() + 1, rest.size()));
        if (line.empty() || line.starts_with("#version")) continue;
        const auto sides = split_merge(line);
        if (!sides)
            fail<file_error>(path.string(), ": line ", number, " is ", excerpt(line),
                             ", but must be two pieces with a space between");
        const vocabulary::merge pair{index.find(sides->first), index.find(sides->second)};
        if (pair.left == no_token || pair.right == no_token)
            fail<file_error>(path.string(), ": line ", number, " is ", excerpt(line),
                             ", which uses a piece that vocab.json lacks");
        vocab.merges.push_back(pair);
    }
}

/// `path` is the vocab.json. The configs beside it must name a class, since only that knows how text is split.
/// Throws file_error or unsupported_error.
inline vocabulary read_vocab_and_merges(const std::filesystem::path& path) {
    vocabulary vocab;
    vocab.source = path.string();
    read_vocab_json(read_json(path), vocab);
    read_merges_txt(path.parent_path() / "merges.txt", vocab);
    const tokenizer_configs configs(path.parent_path());
    const tokenizer_class* opener = configs.opener(vocab.kind);
    if (opener == nullptr)
        fail<unsupported_error>(vocab.source, ": does not say how text is split, so tokenizer_class in ",
                                "tokenizer_config.json must be GPT2Tokenizer, GPTNeoXTokenizer or Qwen2Tokenizer");
    vocab.split_patterns = {{std::string(opener->pattern)}};
    vocab.nfc = opener->nfc;
    apply_configs(configs, vocab);
    return vocab;
}

}  // namespace weft::detail
