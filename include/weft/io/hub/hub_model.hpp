// Which files of a Hugging Face repository make a model, and the downloads that complete it.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/gguf.hpp>
#include <weft/io/hub/hub_repository.hpp>
#include <weft/io/json.hpp>
#include <weft/io/model_folder.hpp>
#include <weft/io/shards.hpp>
#include <weft/io/tokenizer_names.hpp>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

enum class hub_needs { tokenizer, whole_model };

inline bool has_each(const hub_repository& repository, const std::vector<std::string>& files) {
    return std::ranges::all_of(files, [&](const std::string& file) { return repository.has(file); });
}

inline file_patterns exact_patterns(const std::vector<std::string>& files) {
    file_patterns patterns(files.size());
    std::ranges::transform(files, patterns.begin(), exact_pattern);
    return patterns;
}

/// An old client says nothing when it cannot reach the hub, so every message about an absent file allows for that.
inline constexpr std::string_view or_unreachable = ", or the hub cannot be reached";

inline void require_each(const hub_repository& repository, const std::vector<std::string>& files) {
    for (const std::string& file : files)
        if (!repository.has(file)) repository.refuse("has no ", printable(file), or_unreachable);
}

// --- OWNER/NAME:TAG

inline constexpr const char* gguf_part_pattern = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf";

/// The names of all the parts of the model that `file` is a part of. For most models that is `file` alone.
inline std::vector<std::string> gguf_parts_named_by(const std::string& file) {
    if (!matches_any(file, {message('*', gguf_part_pattern)})) return {file};
    const std::string stem = file.substr(0, file.size() - gguf_part_suffix(0, 1).size());
    const std::size_t count = std::stoul(file.substr(file.rfind('-') + 1));
    if (count == 0 || count > limits::shards) return {file};
    std::vector<std::string> parts(count);
    for (std::size_t index = 0; index < count; ++index) parts[index] = stem + gguf_part_suffix(index, count);
    return parts;
}

/// The files that a tag may mean, best first. As in llama.cpp it is a whole word of the name, in either letter case, so
/// that F16 does not match BF16, nor Q2_K match Q2_K_L. Many repositories have a model both whole and split.
inline std::vector<file_patterns> gguf_choices(std::string_view tag) {
    if (tag.ends_with(".gguf")) return {{exact_pattern(tag)}};
    std::string word;
    for (const char c : lower_case(tag))
        word += c >= 'a' && c <= 'z' ? std::string{'[', c, static_cast<char>(c - 'a' + 'A'), ']'} : std::string{c};
    std::vector<file_patterns> choices;
    for (const std::string_view ending : {".gguf", gguf_part_pattern, "[-.]*.gguf"})
        choices.push_back({message(word, ending), message("*[-./]", word, ending)});
    return choices;
}

/// The parts of the one model in the cache that matches, or nothing.
inline std::vector<std::string> cached_gguf(const hub_repository& repository, const file_patterns& patterns) {
    // What llama.cpp takes for a model's companion: a vision projector, a draft or calibration data.
    const file_patterns companions{"*mmproj*", "*mtp-*", "*dflash-*", "*eagle3-*", "*dspark-*", "*imatrix*"};
    const bool named_in_full = repository.name().tag.ends_with(".gguf");
    std::set<std::string> models;
    for (const std::string& file : repository.files(patterns))
        if (named_in_full || !matches_any(std::filesystem::path(file).filename().string(), companions))
            models.insert(gguf_parts_named_by(file).front());
    if (models.size() > 1)
        repository.refuse("matches both ", printable(*models.begin()), " and ", printable(*models.rbegin()),
                          "; put a file's whole name after the colon");
    return models.empty() ? std::vector<std::string>() : gguf_parts_named_by(*models.begin());
}

inline std::filesystem::path complete_hub_gguf(const hub_repository& repository) {
    const std::vector<file_patterns> choices = gguf_choices(repository.name().tag);
    std::vector<std::string> parts;
    for (const file_patterns& choice : choices)
        if (parts.empty()) parts = cached_gguf(repository, choice);
    for (const file_patterns& choice : choices) {
        if (!parts.empty()) break;
        repository.download(choice);
        parts = cached_gguf(repository, choice);
    }
    if (parts.empty()) repository.refuse("matches none of the repository's GGUF files", or_unreachable);
    if (!has_each(repository, parts)) repository.download(exact_patterns(parts));
    require_each(repository, parts);
    return repository.folder() / parts.front();
}

// --- OWNER/NAME

inline bool has_hub_tokenizer(const hub_repository& repository) {
    return !best_tokenizers([&](std::string_view file) { return repository.has(file); }).empty();
}

/// The file that leads to the weights, and any shards that it lists. Empty if nothing in the cache leads to them.
inline std::vector<std::string> hub_weights(const hub_repository& repository) {
    const std::filesystem::path folder = repository.folder();
    std::filesystem::path entry;
    try {
        entry = weights_entry_point(folder, read_folder_config(folder));
    } catch (const file_error&) {
        return {};
    }
    std::vector<std::string> files{entry.lexically_relative(folder).string()};
    if (entry.extension() == ".json" && repository.has(files.front())) {
        const json_field weight_map = read_json(entry)["weight_map"];
        for (const std::string_view shard : shard_names(weight_map)) files.emplace_back(shard);
    }
    return files;
}

/// Every small file that a load reads if it is there.
inline file_patterns hub_settings() {
    file_patterns patterns{"config.json",       "config.*.json",       "generation_config.json", "quantize_config.json",
                           "quant_config.json", "adapter_config.json", "tokenizer.*.json"};
    // How an embedding model pools and cuts. Its modules have folders such as 1_Pooling.
    patterns.insert(patterns.end(), {"modules.json", "sentence_*_config.json", "config_sentence_transformers.json",
                                     "[0-9]_*/config.json"});
    patterns.insert(patterns.end(), tokenizer_config_names.begin(), tokenizer_config_names.end());
    for (const tokenizer_name& name : tokenizer_names)
        for (const std::string_view file : {name.file, name.companion})
            if (!file.empty() && std::ranges::count(patterns, file) == 0) patterns.emplace_back(file);
    return patterns;
}

/// Other programs cache only the files that they read, so the hub is asked once. A copy that opens can do without it.
inline void complete_hub_settings(const hub_repository& repository, hub_needs needs) {
    const auto opens = [&] {
        if (needs == hub_needs::tokenizer) return has_hub_tokenizer(repository);
        const std::vector<std::string> weights = hub_weights(repository);
        return !weights.empty() && has_each(repository, weights);
    };
    file_patterns wanted = hub_settings();
    if (repository.has("tokenizer.json"))  // it holds what these do
        std::erase_if(wanted,
                      [](const std::string& file) { return file.starts_with("vocab.") || file == "merges.txt"; });
    // A list that shows no model is not trusted, as the repository may have gained one since.
    const bool has_basics = has_hub_tokenizer(repository) || repository.has("config.json");
    if (has_basics && repository.has_all(wanted)) return;
    if (repository.offline() && has_hub_tokenizer(repository) && opens()) return;
    try {
        repository.download_and_list(hub_settings());
    } catch (const file_error& problem) {
        if (!opens()) throw;
        repository.notify(message(problem.what(), "; opening the cached copy, which may lack some of its settings"));
    }
}

inline constexpr std::string_view name_a_gguf = "; for a GGUF repository, add a tag such as :Q4_K_M to the name";

/// Downloads one set of weights, the one that a load prefers.
inline void complete_hub_weights(const hub_repository& repository) {
    const json_field config = read_folder_config(repository.folder());
    std::vector<file_patterns> choices;
    if (const json_field named = config["transformers_weights"])
        choices.push_back({exact_pattern(name_within_folder(named))});
    choices.push_back({"model.safetensors", "model.safetensors.index.json"});
    choices.push_back({"pytorch_model.bin", "pytorch_model.bin.index.json"});
    if (config["quantization_config"] || quantize_config_in(repository.folder()))
        choices.insert(choices.end(), {file_patterns{"*.safetensors.index.json"}, file_patterns{"*.safetensors"}});

    const auto download = [&](const file_patterns& weights) {
        file_patterns patterns = hub_settings();  // again, in case the branch has moved to a new folder
        patterns.insert(patterns.end(), weights.begin(), weights.end());
        repository.download_and_list(patterns);
    };
    std::vector<std::string> files = hub_weights(repository);
    if (!files.empty() && !repository.has(files.front())) download(exact_patterns(files));
    for (const file_patterns& choice : choices)
        if (hub_weights(repository).empty()) download(choice);
    files = hub_weights(repository);
    if (files.empty() && repository.files({"*.safetensors"}).empty())  // of any that it has, a load says more
        repository.refuse("has no safetensors or PyTorch weights", or_unreachable, name_a_gguf);
    if (files.size() > 1 && !has_each(repository, files)) {
        // A whole file outranks its index, which may have outlived its shards.
        files.push_back(files.front().substr(0, files.front().rfind(".index.json")));
        download(exact_patterns(files));
    }
}

inline std::filesystem::path complete_hub_folder(const hub_repository& repository, hub_needs needs) {
    complete_hub_settings(repository, needs);
    if (needs == hub_needs::tokenizer) {
        if (!has_hub_tokenizer(repository)) repository.refuse("has no tokenizer", or_unreachable, name_a_gguf);
        return repository.folder();
    }
    if (repository.has("adapter_config.json")) return repository.folder();  // which a load refuses, by name
    if (!repository.has("config.json")) repository.refuse("has no config.json", or_unreachable, name_a_gguf);
    complete_hub_weights(repository);
    require_each(repository, hub_weights(repository));
    return repository.folder();
}

/// The folder or GGUF file in the cache that a name stands for, after downloading what it lacks. Throws file_error.
inline std::filesystem::path find_hub_model(const hub_name& name, hub_needs needs, const hub_client& client) {
    const hub_repository repository(name, client);
    return name.tag.empty() ? complete_hub_folder(repository, needs) : complete_hub_gguf(repository);
}

}  // namespace weft::detail
