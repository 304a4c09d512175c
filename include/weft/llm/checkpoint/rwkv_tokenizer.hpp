// Finds the tokenizer of an RWKV model, whose file seldom holds one, and gives it its chat format.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary.hpp>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail::inline WEFT_ISA {

/// The file that the authors publish for a model with so many tokens, or "".
constexpr std::string_view usual_rwkv_vocabulary(std::size_t vocab) {
    if (vocab == 65536) return "rwkv_vocab_v20230424.txt";
    return vocab >= 50277 && vocab <= 50432 ? "20B_tokenizer.json" : "";  // with or without padding
}

/// From `chosen`, a file or a folder, or else from the model's file or its folder.
inline vocabulary find_rwkv_vocabulary(const checkpoint& file, std::size_t vocab, const std::filesystem::path& chosen) {
    if (!chosen.empty() && !is_folder(chosen)) return read_vocabulary(chosen);
    if (chosen.empty() && file.gguf)
        if (const gguf_file whole{file.tensors, *file.gguf}; has_tokenizer(whole)) return read_gguf_vocabulary(whole);
    const std::filesystem::path folder = !chosen.empty()        ? chosen
                                         : is_folder(file.path) ? std::filesystem::path(file.path)
                                                                : folder_of(file.path);
    const std::string_view usual = usual_rwkv_vocabulary(vocab);
    if (!usual.empty() && is_present(folder / usual)) return read_vocabulary(folder / usual);
    if (!chosen.empty()) return read_vocabulary(tokenizer_file(chosen));
    if (is_present(folder / "tokenizer.json")) {
        // A loose file may lie beside another model's tokenizer, which shows by its size.
        vocabulary found = read_vocabulary(folder / "tokenizer.json");
        if (file.config || (found.pieces.size() <= vocab && vocab - found.pieces.size() < 256)) return found;
    }
    if (usual.empty())
        fail<file_error>(file.path, ": holds no tokenizer, and neither of RWKV's has its ", vocab,
                         " tokens; name the one that it was trained with, using the `tokenizer` option");
    fail<file_error>(file.path, ": holds no tokenizer; set the `tokenizer` option to ", usual,
                     ", or put that file beside the model. It comes with RWKV-LM, rwkv.cpp and the rwkv package");
}

/// That vocabulary, fitted to the model.
inline vocabulary read_rwkv_vocabulary(const checkpoint& file, std::size_t vocab, const std::filesystem::path& chosen) {
    vocabulary words = find_rwkv_vocabulary(file, vocab, chosen);
    fit_to_model(file, vocab, words);
    return words;
}

/// Throws file_error, saying what to pass, if there is none.
inline tokenizer open_rwkv_tokenizer(const checkpoint& file, std::size_t vocab, const std::filesystem::path& chosen) {
    vocabulary words = read_rwkv_vocabulary(file, vocab, chosen);
    if (words.kind == vocabulary::scheme::longest_match) {
        // llama.cpp's converter spells this format as a template, with extras for reasoning that no probe would match.
        if (words.chat_template.find("'User: '") != std::string::npos) words.chat_template = "rwkv-world";
    } else if (usual_rwkv_vocabulary(words.pieces.size()) == "20B_tokenizer.json") {
        if (words.chat_template.empty()) words.chat_template = "rwkv-raven";
        words.eos = words.eos.value_or(0);  // the file comes with no config to say so
        add_stop_token(words.stop_tokens, *words.eos);
    }
    return tokenizer(std::move(words));
}

}  // namespace weft::detail::inline WEFT_ISA
