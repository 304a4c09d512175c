// A model's files, opened: its tensors, and whatever settings came with them.
#pragma once

#include <weft/io/json.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/io/turbomind.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail {

struct checkpoint {
    std::string path;  // as it was given: a file or a folder
    file_format format;
    tensor_file tensors;
    std::optional<gguf_metadata> gguf = std::nullopt;
    std::optional<json_field> config = std::nullopt;  // config.json, in the folder or beside a safetensors file
    std::size_t written_for_ranks = 0;  // if above 1, it is split evenly for that many, and runs on them or on one
    std::optional<turbomind_config> turbomind = std::nullopt;

    /// The architecture that the settings name, or "" if there are none.
    [[nodiscard]] std::string architecture() const {
        if (gguf) return gguf->get<std::string>("general.architecture");
        if (turbomind) return "llama";
        return config ? (*config)["model_type"].as<std::string>() : "";
    }

    /// The file that the settings come from.
    [[nodiscard]] std::string settings_path() const {
        if (turbomind) return (std::filesystem::path(tensors.path()) / "config.ini").string();
        return config ? config->path() : tensors.path();
    }
};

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

inline checkpoint open_checkpoint_folder(const std::filesystem::path& folder) {
    json_field config = read_json(folder / "config.json");
    const auto pickled = folder / "pytorch_model.bin";
    const bool usual = is_present(folder / "model.safetensors") || is_present(folder / "model.safetensors.index.json");
    if (is_present(pickled) && !usual)
        return {folder.string(), file_format::pth, read_pth(pickled), std::nullopt, std::move(config)};
    const bool any_name = !usual && (config["quantization_config"] || quantize_config_in(folder));
    const std::filesystem::path weights = any_name ? only_safetensors_in(folder).value_or(folder) : folder;
    return {folder.string(), file_format::safetensors, read_safetensors(weights), std::nullopt, std::move(config)};
}

/// Reads only headers. Throws file_error or unsupported_error.
inline checkpoint open_checkpoint(const std::filesystem::path& path) {
    if (turbomind_weights_folder(path)) {
        const turbomind_folder folder = read_turbomind(path);
        return {.path = path.string(),
                .format = file_format::turbomind,
                .tensors = folder,
                .written_for_ranks = folder.config.tensor_para_size,
                .turbomind = folder.config};
    }
    if (is_folder(path)) return open_checkpoint_folder(path);
    const file_format format = detect_format(path);
    if (format == file_format::gguf) {
        const gguf_file file = read_gguf(path);
        return {path.string(), format, file, file.metadata};
    }
    checkpoint opened{path.string(), format == file_format::json ? file_format::safetensors : format,
                      read_tensors(path)};
    const auto beside = path.parent_path() / "config.json";
    if (opened.format == file_format::safetensors && is_present(beside)) opened.config = read_json(beside);
    return opened;
}

}  // namespace weft::detail
