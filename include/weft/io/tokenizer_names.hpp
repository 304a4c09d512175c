// The names of the files that hold a model's tokenizer.
#pragma once

#include <array>
#include <string_view>
#include <vector>

namespace weft::detail {

/// A file that is a folder's tokenizer, provided that its companion, if it has one, is there too.
struct tokenizer_name {
    int rank;  // the lowest that is there counts
    std::string_view file, companion{};
};

/// Which of RWKV's two fits depends on the model. Many other things are called vocab.txt, so that comes last.
inline constexpr auto tokenizer_names = std::to_array<tokenizer_name>({
    {0, "tokenizer.json"},
    {1, "tokenizer.model"},
    {2, "vocab.json", "merges.txt"},
    {3, "rwkv_vocab_v20230424.txt"},
    {3, "20B_tokenizer.json"},
    {4, "sentencepiece.bpe.model", "config.json"},
    {5, "vocab.txt", "tokenizer_config.json"},
    {6, "vocab.txt", "config.json"},
});

/// The files beside a tokenizer that belong to it.
inline constexpr auto tokenizer_config_names =
    std::to_array<std::string_view>({"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                                     "chat_template.jinja", "chat_template.json"});

/// The best tokenizer among the files for whose names `has` is true: one, unless there is none or both of RWKV's.
template <class Has>
std::vector<tokenizer_name> best_tokenizers(const Has& has) {
    std::vector<tokenizer_name> found;
    for (const tokenizer_name& name : tokenizer_names) {
        if (!found.empty() && name.rank > found.front().rank) break;
        if (has(name.file) && (name.companion.empty() || has(name.companion))) found.push_back(name);
    }
    return found;
}

}  // namespace weft::detail
