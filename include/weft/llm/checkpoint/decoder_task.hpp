// Tells whether a decoder's files describe an embedder or a reranker, before its parameters are looked for.
#pragma once

#include <weft/io/files/paths.hpp>
#include <weft/llm/checkpoint/checkpoint.hpp>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace weft::detail {

inline constexpr std::string_view module_list_file = "modules.json";

/// A decoder's classifier, which reads the last token's state.
inline constexpr std::string_view folder_classifier = "score.weight", gguf_classifier = "cls.output.weight";

inline std::filesystem::path folder_of_model(const checkpoint& file) {
    return is_folder(file.path) ? std::filesystem::path(file.path) : folder_of(file.path);
}

inline const stored_tensor* decoder_classifier(const checkpoint& file) {
    return file.tensors.find(file.gguf ? gguf_classifier : folder_classifier);
}

/// Whether a folder's model is asked in the words that llama.cpp's converter assumes, if its files have none.
inline bool has_usual_question(const checkpoint& file) { return file.architecture().starts_with("qwen3"); }

/// The first release of these rerankers has only a chat model's files, so the converter too goes by their name.
inline bool is_named_as_reranker(const checkpoint& file) {
    constexpr std::string_view name = "qwen3-reranker";
    const std::filesystem::path folder = std::filesystem::weakly_canonical(folder_of_model(file));
    const bool cached = folder.parent_path().filename() == "snapshots";
    if (lower_case((cached ? folder.parent_path().parent_path() : folder).filename().string()).find(name) != name.npos)
        return true;
    if (!is_present(folder / "README.md")) return false;
    const input_file readme((folder / "README.md").string());
    return as_text(readme.mapping.bytes()).find("# Qwen3-Reranker") != name.npos;
}

/// Such a decoder may lack a head.
inline bool decoder_reads_texts(const checkpoint& file) {
    if (file.gguf)
        return file.gguf->find<std::uint32_t>(file.architecture() + ".pooling_type").value_or(0) != 0 ||
               file.gguf->contains("weft.embedding.pooling");
    if (!file.config) return false;
    if (is_present(folder_of_model(file) / module_list_file)) return true;
    return has_usual_question(file) && (decoder_classifier(file) != nullptr || is_named_as_reranker(file));
}

}  // namespace weft::detail
