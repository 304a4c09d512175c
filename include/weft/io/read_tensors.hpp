// Opens the tensors of any container that weft reads, told by its content.
#pragma once

#include <weft/io/file_format.hpp>
#include <weft/io/gguf.hpp>
#include <weft/io/npy.hpp>
#include <weft/io/pth.hpp>
#include <weft/io/rwkv_bin.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/io/tensor_file.hpp>
#include <weft/io/turbomind.hpp>

#include <filesystem>

namespace weft {

/// The tensors of a file, an index of shards, or a Hugging Face or TurboMind folder. Metadata comes from each format's
/// own reader. Throws what that reader throws, and file_error if the format is unknown.
inline tensor_file read_tensors(const std::filesystem::path& path) {
    using namespace detail;
    if (turbomind_weights_folder(path)) return read_turbomind(path);
    switch (is_folder(path) ? file_format::safetensors : detect_format(path)) {
        case file_format::gguf: return read_gguf(path);
        case file_format::json:
        case file_format::safetensors: return read_safetensors(path);
        case file_format::pth: return read_pth(path);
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
        ": its first bytes are not those of GGUF, safetensors, a PyTorch .pth, an rwkv.cpp .bin or a NumPy .npy");
}

}  // namespace weft
