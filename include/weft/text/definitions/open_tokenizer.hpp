// Finds a tokenizer's file, tells its kind from its content, and loads it.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/text_file.hpp>
#include <weft/io/gguf.hpp>
#include <weft/io/tokenizer_names.hpp>
#include <weft/io/turbomind/turbomind_config.hpp>
#include <weft/text/open_tokenizer.hpp>
#include <weft/text/tokenizer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary.hpp>
#include <weft/text/tokenizer/files/sentencepiece_model.hpp>
#include <weft/text/tokenizer/files/tokenizer_config.hpp>
#include <weft/text/tokenizer/files/tokenizer_json.hpp>
#include <weft/text/tokenizer/files/vocab_and_merges.hpp>
#include <weft/text/tokenizer/files/wordpiece_files.hpp>
#include <weft/text/tokenizer/files/world_vocabulary.hpp>

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft {
namespace detail {

WEFT_API std::vector<std::filesystem::path> tokenizer_files(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> places{folder};
    if (const auto weights = turbomind_weights_folder(folder))
        places = {*weights, *weights / ".." / "tokenizer", folder};
    std::vector<std::filesystem::path> found;
    for (const std::filesystem::path& place : places) {
        const auto has = [&](std::string_view name) { return is_present(place / name); };
        for (const tokenizer_name& name : best_tokenizers(has)) found.push_back(place / name.file);
        if (!found.empty()) break;
    }
    return found;
}

WEFT_API std::filesystem::path tokenizer_file(const std::filesystem::path& path) {
    if (!is_folder(path)) return path;
    const auto found = tokenizer_files(path);
    if (found.size() == 1) return found.front();
    fail<file_error>(path.string(),
                     found.empty() ? ": has no tokenizer.json, tokenizer.model, vocab.json with merges.txt, "
                                     "vocab.txt with a config, rwkv_vocab_v20230424.txt or 20B_tokenizer.json"
                                   : ": has both rwkv_vocab_v20230424.txt and 20B_tokenizer.json",
                     "; name the tokenizer's file with the `tokenizer` option");
}

/// A vocabulary from the content of any tokenizer file but GGUF, without the configs beside it.
inline vocabulary parse_vocabulary(std::string_view bytes, const std::string& path) {
    if (looks_like_sentencepiece(bytes) && !starts_as_json(bytes)) return read_sentencepiece_model(bytes, path);
    const bool marked = bytes.starts_with(utf8_bom) || starts_as_utf16(bytes);
    const std::string decoded = marked ? decode_text(bytes, path) : "";
    const std::string_view text = marked ? decoded : bytes;
    if (starts_as_json(text)) return read_tokenizer_json(text, path);
    if (looks_like_world_vocabulary(text)) return read_world_vocabulary(text, path);
    if (text.starts_with("IQ== 0"))
        fail<unsupported_error>(
            path, ": is a tiktoken list of ranks, which has no splitting rules; use the model's tokenizer.json");
    fail<file_error>(path, ": is not a tokenizer.json, a SentencePiece model, a GGUF file or an RWKV World vocabulary",
                     quoted_start(text));
}

/// A vocab.txt may start with anything, so only its name tells it.
inline vocabulary read_vocab_txt(const std::filesystem::path& path) {
    const std::string text = read_plain_text(path);
    if (looks_like_world_vocabulary(text)) return read_world_vocabulary(text, path.string());
    vocabulary vocab = read_piece_lines(text, path.string());
    apply_configs(tokenizer_configs(path.parent_path()), vocab);
    return vocab;
}

WEFT_API vocabulary read_vocabulary(const std::filesystem::path& path) {
    if (path.filename() == "vocab.txt") return read_vocab_txt(path);
    if (path.filename() == "vocab.json") return read_vocab_and_merges(path);
    const auto file = open_input(path);
    const file_format format = format_of(*file);
    if (format == file_format::gguf) return read_gguf_vocabulary(read_gguf(path));
    if (format != file_format::json && format != file_format::unknown)
        file->refuse("is a ", format_name(format),
                     " file, which holds no tokenizer; name one with the `tokenizer` option");
    file->at_most(limits::json_bytes, file->mapping.bytes().size(), "its size in bytes");
    vocabulary vocab = parse_vocabulary(as_text(file->mapping.bytes()), file->path);
    if (vocab.kind != vocabulary::scheme::longest_match) apply_configs(tokenizer_configs(path.parent_path()), vocab);
    return vocab;
}

WEFT_API bool has_tokenizer(const gguf_file& file) {
    const auto model = file.metadata.find<std::string_view>("tokenizer.ggml.model").value_or("none");
    return model != "none" && model != "no_vocab";
}

WEFT_API bool has_tokenizer(const std::filesystem::path& model) {
    if (is_folder(model)) return !tokenizer_files(model).empty();
    return detect_format(model) == file_format::gguf && has_tokenizer(read_gguf(model));
}

}  // namespace detail

WEFT_API tokenizer open_tokenizer(const std::filesystem::path& path) {
    return tokenizer(detail::read_vocabulary(detail::tokenizer_file(path)));
}

}  // namespace weft
