// A model's files, opened: its tensors, and whatever settings came with them.
#pragma once

#include <weft/io/gguf.hpp>
#include <weft/io/json.hpp>
#include <weft/io/model_folder.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/io/turbomind/turbomind.hpp>
#include <weft/nn/tensor_name.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

struct checkpoint {
    std::string path;  // as it was given: a file or a folder
    file_format format;
    tensor_file tensors;
    std::optional<gguf_metadata> gguf = std::nullopt;
    std::optional<json_field> config = std::nullopt;  // config.json, in the folder or beside the weights
    std::size_t written_for_ranks = 0;  // if above 1, it is split evenly for that many, and runs on them or on one
    std::optional<turbomind_config> turbomind = std::nullopt;

    [[nodiscard]] nn::dialect dialect() const {
        if (gguf) return nn::dialect::gguf;
        if (turbomind) return nn::dialect::turbomind;
        return format == file_format::rwkv_bin ? nn::dialect::rwkv_cpp : nn::dialect::transformers;
    }

    /// The architecture that the settings name, or "" if there are none.
    [[nodiscard]] std::string architecture() const {
        if (gguf) return gguf->get<std::string>("general.architecture");
        return config ? (*config)["model_type"].as<std::string>() : "";
    }

    /// The file that the settings come from.
    [[nodiscard]] std::string settings_path() const {
        if (turbomind) return (std::filesystem::path(tensors.path()) / "config.ini").string();
        return config ? config->path() : tensors.path();
    }
};

inline constexpr std::string_view adapter_is_no_model =
    ", which is no model; name its base model, and give the adapter in the `adapter` option, or merge the two with "
    "convert";

/// Throws unsupported_error if PEFT has left an adapter in the folder, which transformers would apply.
inline void refuse_adapter_in(const std::filesystem::path& folder) {
    const std::filesystem::path settings = folder / "adapter_config.json";
    if (is_present(settings))
        fail<unsupported_error>(
            settings.string(), ": describes an adapter", adapter_is_no_model,
            ". If this folder holds the base model too, move the adapter's files to one of their own");
}

/// The same for an adapter's own file, and for a model that was saved with its adapter unmerged.
inline void refuse_adapter_tensors(const tensor_file& tensors) {
    for (const stored_tensor& tensor : tensors.tensors())
        if (lower_case(tensor.name).find(".lora_") != std::string::npos)
            fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name), " is part of an adapter",
                                    adapter_is_no_model);
}

/// A config without the keys that lead to other files, which would mislead in a copy of it.
inline json_field settings_alone(const json_field& config) {
    nlohmann::json settings = config.raw();
    if (settings.is_object())
        for (const char* key : {"configuration_files", "transformers_weights"}) settings.erase(key);
    return {std::move(settings), config.path()};
}

/// The format of the file that holds the tensors, or of the first of their shards.
inline file_format format_of(const tensor_file& tensors) {
    return tensors.tensors().empty() ? file_format::safetensors : format_of(*tensors.tensors().front().source.file);
}

inline checkpoint open_checkpoint_folder(const std::filesystem::path& folder) {
    refuse_adapter_in(folder);
    const json_field config = read_folder_config(folder);
    const tensor_file tensors = read_folder_weights(weights_entry_point(folder, config), folder);
    return {folder.string(), format_of(tensors), tensors, std::nullopt, settings_alone(config)};
}

inline checkpoint open_checkpoint_file(const std::filesystem::path& path) {
    const file_format format = detect_format(path);
    if (format == file_format::gguf) {
        const gguf_file file = read_gguf(path);
        return {path.string(), format, file, file.metadata};
    }
    checkpoint opened{path.string(), format, read_tensors(path)};
    if (format == file_format::json) opened.format = format_of(opened.tensors);
    // A .pth file stands alone, whatever lies beside it.
    const bool of_a_folder = opened.format == file_format::safetensors || format == file_format::json ||
                             path.filename() == "pytorch_model.bin";
    if (of_a_folder && is_present(path.parent_path() / "config.json")) {
        refuse_adapter_in(path.parent_path());
        opened.config = settings_alone(read_folder_config(path.parent_path()));
    }
    return opened;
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
    checkpoint opened = is_folder(path) ? open_checkpoint_folder(path) : open_checkpoint_file(path);
    refuse_adapter_tensors(opened.tensors);
    return opened;
}

}  // namespace weft::detail
