// The tokenizer's files, for the formats that are folders.
#pragma once

#include <weft/io/tokenizer_names.hpp>
#include <weft/llm/convert/job.hpp>
#include <weft/text/tokenizer/files/tokenizer_config.hpp>
#include <weft/text/tokenizer/files/tokenizer_writer.hpp>

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

inline std::string file_content(const std::filesystem::path& path) {
    const input_file file(path.string());
    file.at_most(limits::json_bytes, file.mapping.bytes().size(), "its size in bytes");
    return std::string(as_text(file.mapping.bytes()));
}

/// Whether the `model_type` in the config.json beside a tokenizer.json changes how that is read.
inline bool needs_model_type(const vocabulary& words) {
    const std::filesystem::path source = words.source;
    if (source.filename() != "tokenizer.json") return false;
    tokenizer_configs configs(source.parent_path());
    if (is_mistral(configs.model) && configs.config["fix_mistral_regex"].value_or(false)) return true;
    const tokenizer_class* opener = configs.opener(words.kind);
    configs.model = json_field(nullptr, "config.json");
    return configs.opener(words.kind) != opener;
}

struct tokenizer_place {
    bool has_config_json = true;
};

/// By name. A tokenizer that has files of its own is copied, with those beside it that the loader reads.
/// Text is copied without a BOM or UTF-16, which other programs do not read.
inline std::map<std::string, std::string> tokenizer_own_files(const vocabulary& words) {
    const std::filesystem::path source = words.source;
    // A vocab.json or a vocab.txt does not say how text is split, and only some classes of transformers read
    // SentencePiece's file for Unigram. So these too become a tokenizer.json.
    const bool is_json = source.extension() == ".json";
    if ((words.kind == vocabulary::scheme::unigram && !is_json) || source.filename() == "vocab.json" ||
        source.filename() == "vocab.txt" || detect_format(source) == file_format::gguf)
        return tokenizer_file_contents(words);
    if (words.kind == vocabulary::scheme::longest_match) return {{"rwkv_vocab_v20230424.txt", read_plain_text(source)}};
    const std::string name = words.scores.empty() || words.from_tokenizer_json ? "tokenizer.json" : "tokenizer.model";
    std::map<std::string, std::string> files;
    const auto copy = [&](const std::string& as, const std::filesystem::path& from) {
        if (is_present(from)) files[as] = as == "tokenizer.model" ? file_content(from) : read_plain_text(from);
    };
    copy(name, source);
    for (const std::string_view other : tokenizer_config_names) copy(std::string(other), source.parent_path() / other);
    if (source.filename() == "tokenizer.json") copy("tokenizer.model", source.parent_path() / "tokenizer.model");
    files.emplace("tokenizer_config.json", tokenizer_config_text(words, name));
    return files;
}

/// Those files, with a generation_config.json if there are generation defaults or several stop tokens to keep.
inline std::map<std::string, std::string> tokenizer_folder_files(const vocabulary& words, tokenizer_place place = {}) {
    const bool copies = place.has_config_json || !needs_model_type(words);
    std::map<std::string, std::string> files = copies ? tokenizer_own_files(words) : tokenizer_file_contents(words);
    if (words.stop_tokens.size() > 1 || !generation_config_json(words.defaults).empty())
        files["generation_config.json"] = generation_config_text(words);
    return files;
}

}  // namespace weft::detail::inline WEFT_ISA
