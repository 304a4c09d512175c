// A model's files, opened: its tensors, and whatever settings came with them.
#pragma once

#include <weft/io/json.hpp>
#include <weft/io/read_tensors.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

namespace weft::detail {

struct checkpoint {
    std::string path;  // as it was given: a file or a folder
    file_format format;
    tensor_file tensors;
    std::optional<gguf_metadata> gguf = std::nullopt;
    std::optional<json_field> config = std::nullopt;  // config.json, in the folder or beside a safetensors file
    std::size_t written_for_ranks = 0;  // if above 1, it is split evenly for that many, and runs on them or on one
    std::size_t group_size = 0;         // inputs that share a scale, if the tensors' dtypes do not say

    /// The architecture that the settings name, or "" if there are none.
    [[nodiscard]] std::string architecture() const {
        if (gguf) return gguf->get<std::string>("general.architecture");
        return config ? (*config)["model_type"].as<std::string>() : "";
    }

    /// The file that the settings come from.
    [[nodiscard]] const std::string& settings_path() const { return config ? config->path() : tensors.path(); }
};

inline bool path_exists(const std::filesystem::path& path) {
    std::error_code absent;
    return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

inline checkpoint open_checkpoint_folder(const std::filesystem::path& folder) {
    json_field config = read_json(folder / "config.json");
    const auto pickled = folder / "pytorch_model.bin";
    if (path_exists(pickled) && !path_exists(folder / "model.safetensors") &&
        !path_exists(folder / "model.safetensors.index.json"))
        return {folder.string(), file_format::pth, read_pth(pickled), std::nullopt, std::move(config)};
    return {folder.string(), file_format::safetensors, read_safetensors(folder), std::nullopt, std::move(config)};
}

/// Reads only headers. Throws file_error or unsupported_error.
inline checkpoint open_checkpoint(const std::filesystem::path& path) {
    std::error_code absent;
    if (std::filesystem::is_directory(path, absent)) return open_checkpoint_folder(path);
    const file_format format = detect_format(path);
    if (format == file_format::gguf) {
        const gguf_file file = read_gguf(path);
        return {path.string(), format, file, file.metadata};
    }
    checkpoint opened{path.string(), format == file_format::json ? file_format::safetensors : format,
                      read_tensors(path)};
    const auto beside = path.parent_path() / "config.json";
    if (opened.format == file_format::safetensors && path_exists(beside)) opened.config = read_json(beside);
    return opened;
}

}  // namespace weft::detail
