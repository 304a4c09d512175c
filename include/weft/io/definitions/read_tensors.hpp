// Defines `read_tensors`: hands a path to the reader of its format.
#pragma once

#include <weft/io/file_format.hpp>
#include <weft/io/gguf.hpp>
#include <weft/io/model_folder.hpp>
#include <weft/io/npy.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/io/rwkv_bin.hpp>
#include <weft/io/turbomind/turbomind.hpp>

#include <filesystem>

namespace weft {

WEFT_API tensor_file read_tensors(const std::filesystem::path& path) {
    using namespace detail;
    if (turbomind_weights_folder(path)) return read_turbomind(path);
    if (is_folder(path)) {
        const bool has_config = is_present(path / "config.json");
        const json_field config = has_config ? read_folder_config(path) : json_field(nullptr, path.string());
        return read_folder_weights(weights_entry_point(path, config), path);
    }
    switch (detect_format(path)) {
        case file_format::gguf: return read_gguf(path);
        case file_format::json:
        case file_format::safetensors:
        case file_format::pth: return read_folder_weights(path, path.parent_path());
        case file_format::rwkv_bin: return read_rwkv_bin(path);
        case file_format::npy: {
            tensor_file file(path.string());
            file.add(read_npy(path));
            return file;
        }
        case file_format::turbomind:
        case file_format::unknown: break;
    }
    fail<file_error>(
        path.string(),
        ": its first bytes are not those of GGUF, safetensors, a PyTorch .pth, an rwkv.cpp .bin or a NumPy .npy",
        quoted_start(as_text(open_input(path)->mapping.bytes())));
}

}  // namespace weft
