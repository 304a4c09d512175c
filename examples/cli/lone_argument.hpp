// Tells whether the only argument of `weft run` is a prompt or a path, which may be a mistyped one.
#pragma once

#include <weft/io/files/paths.hpp>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <string>
#include <string_view>

namespace cli {

inline bool is_one_word(std::string_view text) { return text.find_first_of(" \t\r\n") == text.npos; }

/// True for what exists, for a name in a folder that exists, for a name with a model's extension, for what starts as a
/// path does, and for one word that has any extension or reads as folders, as a Hugging Face name does too.
inline bool looks_like_path(const std::string& text) {
    const std::filesystem::path path(text);
    if (weft::detail::is_present(path)) return true;
    if (path.parent_path().has_filename() && weft::detail::is_folder(path.parent_path())) return true;

    const std::string extension = path.extension().string();
    const bool ends_a_name = !path.stem().string().ends_with(' ');
    for (const std::string_view known : {".gguf", ".safetensors", ".pth", ".bin"})
        if (ends_a_name && extension == known) return true;
    if (text.starts_with("./") || text.starts_with("../") || text.starts_with("~/")) return true;
    const std::size_t second_slash = text.find('/', 1);  // "/no_think Hi" and "// a comment" are prompts
    if (text.starts_with('/') && second_slash > 1 && second_slash < text.find_first_of(" \t\r\n")) return true;
    if (!is_one_word(text)) return false;

    const auto is_letter = [](char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; };
    const auto is_plain = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; };
    if (extension.size() > 1 && is_letter(extension[1]) &&
        std::all_of(extension.begin() + 1, extension.end(), is_plain))
        return true;
    const auto fits_a_path = [&](char c) { return is_plain(c) || std::string_view("/._-~:@").find(c) != text.npos; };
    return text.find('/') != text.npos && std::ranges::any_of(text, is_letter) &&
           std::ranges::all_of(text, fits_a_path);
}

}  // namespace cli
