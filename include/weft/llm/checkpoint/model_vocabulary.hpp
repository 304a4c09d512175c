// Finds the vocabulary that goes with a model, and fits it to that model.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/family_entry.hpp>
#include <weft/llm/checkpoint/turbomind_tensors.hpp>
#include <weft/text/generation_config.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary.hpp>
#include <weft/text/tokenizer/files/tokenizer_config.hpp>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

/// Drops the tokens that were added to a tokenizer without a row in its model, as a padding token often is. Their text
/// is then plain text, as in llama.cpp. A vocabulary with ordinary pieces past the rows is another model's, and stays.
inline void drop_rowless_tokens(std::size_t rows, vocabulary& words) {
    const auto is_ordinary = [](token_type type) { return type == token_type::normal || type == token_type::byte; };
    const auto rowless = [&](token id) { return index_of(id) >= rows; };
    if (words.types.size() <= rows ||
        std::any_of(words.types.begin() + static_cast<std::ptrdiff_t>(rows), words.types.end(), is_ordinary))
        return;
    vocabulary::piece_list kept;
    for (std::size_t id = 0; id < rows; ++id) kept.push_back(words.pieces[id]);
    words.pieces = std::move(kept);
    words.types.resize(rows);
    if (!words.scores.empty()) words.scores.resize(rows);
    std::erase_if(words.added, [&](const auto& added) { return rowless(added.id); });
    std::erase_if(words.stop_tokens, rowless);
    for (auto* role : {&words.bos, &words.eos, &words.template_bos, &words.template_eos, &words.unknown})
        if (*role && rowless(**role)) role->reset();
    words.add_bos = words.add_bos && words.bos;
    words.add_eos = words.add_eos && words.eos;
    if (!words.eos && !words.stop_tokens.empty()) words.eos = words.stop_tokens.front();
}

/// Generation settings belong to the model, wherever its tokenizer came from.
inline void take_model_defaults(const checkpoint& file, vocabulary& words) {
    generation_defaults own;
    if (file.gguf) {
        own = read_generation_defaults(*file.gguf, file.tensors.path());
    } else if (file.config || file.turbomind) {
        own = read_generation_defaults(read_generation_config(folder_of(file.settings_path())));
    }
    if (own != generation_defaults{}) words.defaults = std::move(own);
}

/// `rows` is the number of the model's embeddings.
inline void fit_to_model(const checkpoint& file, std::size_t rows, vocabulary& words) {
    drop_rowless_tokens(rows, words);
    take_model_defaults(file, words);
}

/// A lone file may lie beside another model's tokenizer. Where the family's own are known, that shows by its size.
inline bool belongs_to(const checkpoint& file, const family_entry& family, std::size_t rows, const vocabulary& words) {
    const std::size_t size = words.pieces.size();
    return family.tokenizer == nullptr || file.config || (size <= rows && rows - size < 256);
}

/// From `chosen`, a file or a folder, or else from the model's file or its folder. Nothing if the model has none.
/// Throws file_error or unsupported_error for one that cannot be read.
inline std::optional<vocabulary> read_model_vocabulary(const checkpoint& file, const family_entry& family,
                                                       std::size_t rows, const std::filesystem::path& chosen) {
    std::filesystem::path folder = file.path;
    if (!is_folder(folder)) folder = file.turbomind ? std::filesystem::path(file.tensors.path()) : folder_of(folder);
    if (!chosen.empty()) folder = chosen;
    const std::string_view usual = family.usual_tokenizer(rows).file;
    std::optional<vocabulary> words;
    if (chosen.empty() && file.gguf && has_tokenizer(gguf_file{file.tensors, *file.gguf})) {
        words = read_gguf_vocabulary({file.tensors, *file.gguf});
    } else if (!usual.empty() && is_folder(folder) && is_present(folder / usual)) {
        words = read_vocabulary(folder / usual);
    } else if (!chosen.empty()) {
        words = read_vocabulary(tokenizer_file(chosen));
    } else if (tokenizer_files(folder).size() == 1) {  // of several, each is for a model of another size
        words = read_vocabulary(tokenizer_file(folder));
        if (file.turbomind) add_turbomind_ids(*file.turbomind, *words);
        if (!belongs_to(file, family, rows, *words)) words.reset();
    }
    if (words) fit_to_model(file, rows, *words);
    return words;
}

[[noreturn]] inline void refuse_missing_tokenizer(const checkpoint& file, const family_entry& family,
                                                  std::size_t rows) {
    const nn::usual_tokenizer usual = family.usual_tokenizer(rows);
    if (!usual.file.empty())
        fail<file_error>(file.path, ": holds no tokenizer; set the `tokenizer` option to ", usual.file,
                         ", or put that file beside the model. It comes with ", usual.source);
    if (family.tokenizer != nullptr)
        fail<file_error>(file.path, ": holds no tokenizer, and none that its family usually has is of ", rows,
                         " tokens; name the one that it was trained with, using the `tokenizer` option");
    fail<file_error>(file.path,
                     is_folder(file.path)
                         ? ": has no tokenizer.json, tokenizer.model, vocab.txt, or vocab.json with merges.txt"
                         : ": holds no tokenizer, and there is none beside it",
                     "; name one with the `tokenizer` option");
}

/// The same as a tokenizer. Throws file_error, saying what to set, if there is none.
inline tokenizer open_model_tokenizer(const checkpoint& file, const family_entry& family, std::size_t rows,
                                      const std::filesystem::path& chosen) {
    std::optional<vocabulary> words = read_model_vocabulary(file, family, rows, chosen);
    if (!words) refuse_missing_tokenizer(file, family, rows);
    const nn::usual_tokenizer usual = family.usual_tokenizer(words->pieces.size());
    if (words->chat_template.empty()) words->chat_template = usual.chat_format;
    if (usual.end) {
        words->eos = words->eos.value_or(*usual.end);
        add_stop_token(words->stop_tokens, *words->eos);
    }
    return tokenizer(*std::move(words));
}

}  // namespace weft::detail::inline WEFT_ISA
