// Which files of a Hugging Face folder hold its config and its weights, by transformers' rules.
#pragma once

#include <weft/io/file_format.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/json.hpp>
#include <weft/io/pth.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/io/shards.hpp>

#include <array>
#include <charconv>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft::detail {

/// In the order that transformers tries them.
inline constexpr auto usual_weights_names = std::to_array<std::string_view>(
    {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"});

/// Whether a name in a config leads nowhere because weft 0.1 wrote the folder. It copied its source's config whole but
/// not the files named there, and it alone wrote both spellings of the dtype.
inline bool is_stale_name(const json_field& config, const std::filesystem::path& named) {
    return !is_present(named) && config["dtype"] && config["torch_dtype"];
}

/// config.json, or the config.VERSION.json of its `configuration_files` that transformers 5 takes in its place.
inline json_field read_folder_config(const std::filesystem::path& folder) {
    constexpr std::string_view start = "config.";
    json_field config = read_json(folder / "config.json");
    std::set<std::string_view> usable;
    for (const json_field& entry : config["configuration_files"].elements()) {
        const std::string_view name = name_within_folder(entry);
        if (!name.starts_with(start) || !name.ends_with(".json")) continue;
        unsigned major = 0;
        const auto parsed = std::from_chars(name.data() + start.size(), name.data() + name.size(), major);
        if (parsed.ec == std::errc() && major <= 5) usable.insert(name);
    }
    if (usable.empty() || is_stale_name(config, folder / *usable.rbegin())) return config;
    return read_json(folder / *usable.rbegin());
}

/// The file of its own in which AutoGPTQ or AutoAWQ left its settings, if there is one.
inline std::optional<std::filesystem::path> quantize_config_in(const std::filesystem::path& folder) {
    for (const char* name : {"quantize_config.json", "quant_config.json"})
        if (is_present(folder / name)) return folder / name;
    return std::nullopt;
}

/// Those tools name the weights as they please, as in gptq_model-4bit-128g.safetensors.
inline std::optional<std::filesystem::path> only_safetensors_in(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> files, indexes;
    for (const std::string& name : names_in(folder)) {
        if (name.ends_with(".safetensors") && !name.starts_with('.')) files.push_back(folder / name);
        if (name.ends_with(".safetensors.index.json") && !name.starts_with('.')) indexes.push_back(folder / name);
    }
    if (!indexes.empty()) files = indexes;
    if (files.size() > 1)
        fail<file_error>(folder.string(), ": holds ", files.size(),
                         " sets of weights; give the path of the one to open");
    return files.empty() ? std::nullopt : std::optional(files.front());
}

/// The file that holds a folder's weights, or the index of their shards. Throws file_error if there is none.
inline std::filesystem::path weights_entry_point(const std::filesystem::path& folder, const json_field& config) {
    if (const json_field named = config["transformers_weights"]) {
        std::filesystem::path path = folder / name_within_folder(named);
        if (!is_stale_name(config, path)) return path;
    }
    std::error_code ignored;
    for (const std::string_view name : usual_weights_names)
        if (std::filesystem::is_regular_file(folder / name, ignored)) return folder / name;
    for (const std::string_view name : usual_weights_names)
        if (is_present(folder / name)) return folder / name;  // so that reading it says what is wrong with it
    if (config["quantization_config"] || quantize_config_in(folder))
        if (const auto only = only_safetensors_in(folder)) return *only;
    fail<file_error>(folder.string(),
                     ": holds neither model.safetensors nor pytorch_model.bin, nor an index of either");
}

/// Maps a safetensors file, a pickle, or the shards of either kind that an index names within `folder`.
inline tensor_file read_folder_weights(const std::filesystem::path& entry, const std::filesystem::path& folder) {
    const auto read_one = [](const std::filesystem::path& path) -> tensor_file {
        if (detect_format(path) == file_format::pth) return read_pth(path);
        return read_one_safetensors(path);
    };
    return detect_format(entry) == file_format::json ? read_shards(entry, folder, read_one) : read_one(entry);
}

}  // namespace weft::detail
