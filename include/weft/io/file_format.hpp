// Tells a file's format from its first bytes.
#pragma once

#include <weft/io/files/input_file.hpp>
#include <weft/io/files/open_input.hpp>
#include <weft/io/files/text_file.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace weft::detail {

/// What a file holds. `json` is any JSON object, such as a config, a tokenizer or an index of shards.
/// `turbomind` is a whole folder, so `detect_format` never gives it.
enum class file_format : std::uint8_t { unknown, gguf, safetensors, pth, rwkv_bin, npy, json, turbomind };

/// The format's name, for messages and reports.
constexpr std::string_view format_name(file_format format) {
    switch (format) {
        case file_format::gguf: return "GGUF";
        case file_format::safetensors: return "safetensors";
        case file_format::pth: return "PyTorch .pth";
        case file_format::rwkv_bin: return "rwkv.cpp .bin";
        case file_format::npy: return "NumPy .npy";
        case file_format::json: return "JSON";
        case file_format::turbomind: return "TurboMind";
        case file_format::unknown: break;
    }
    return "unknown";
}

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::string_view rwkv_bin_magic = "fmgg";
inline constexpr std::string_view zip_magic = "PK\x03\x04";
inline constexpr std::string_view old_pth_magic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46";

/// Whether UTF-8 text opens a JSON object.
inline bool starts_as_json(std::string_view text) {
    text = without_bom(text);
    const std::size_t first = text.find_first_not_of(" \t\r\n");
    return first != text.npos && text[first] == '{';
}

inline file_format format_of(const input_file& file) {
    const std::string_view content = as_text(file.mapping.bytes());
    if (content.starts_with(gguf_magic)) return file_format::gguf;
    if (content.starts_with(npy_magic)) return file_format::npy;
    if (content.starts_with(rwkv_bin_magic)) return file_format::rwkv_bin;
    if (content.starts_with(zip_magic) || content.starts_with(old_pth_magic)) return file_format::pth;
    // safetensors has no magic: a 64-bit length, whose zero bytes no text has, stands before a JSON object.
    if (content.size() > 8 && content[8] == '{' && content.substr(0, 8).find('\0') != std::string_view::npos)
        return file_format::safetensors;
    return starts_as_json(content) ? file_format::json : file_format::unknown;
}

/// As open_input, and refuses every format but `expected`.
inline std::shared_ptr<const input_file> open_input(const std::filesystem::path& path, file_format expected) {
    auto file = open_input(path);
    const file_format found = format_of(*file);
    if (found == file_format::unknown)
        file->refuse("its first bytes are not those of a ", format_name(expected), " file",
                     quoted_start(as_text(file->mapping.bytes())));
    if (found != expected)
        file->refuse("is a ", format_name(found), " file, but ", format_name(expected), " is needed");
    return file;
}

/// The format of a file, by its content alone. Throws file_error as open_input does.
inline file_format detect_format(const std::filesystem::path& path) { return format_of(*open_input(path)); }

}  // namespace weft::detail
