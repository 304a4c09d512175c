// Questions about paths, none of which throws.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft::detail {

/// A link to nothing counts as present, so that reading it reports the broken download.
inline bool is_present(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

inline bool is_folder(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored);
}

/// The folder that holds a file, even if the path is a bare name.
inline std::filesystem::path folder_of(const std::filesystem::path& file) {
    return file.has_parent_path() ? file.parent_path() : ".";
}

/// The names in a folder, in no order; as many as can be listed.
inline std::vector<std::string> names_in(const std::filesystem::path& folder) {
    std::vector<std::string> names;
    std::error_code problem;
    for (std::filesystem::directory_iterator next(folder, problem), end; next != end; next.increment(problem))
        names.push_back(next->path().filename().string());
    return names;
}

/// Whether `folder / name` is in that folder. The name is judged as text and not resolved, since a Hugging Face cache
/// is all links.
inline bool is_plain_name(std::string_view name) {
    constexpr std::size_t longest = 255;  // in any file system
    const auto plain = [](char c) {
        return c != '/' && c != '\\' && static_cast<unsigned char>(c) >= 0x20 && c != 0x7f;
    };
    return !name.empty() && name.size() <= longest && name != "." && name != ".." && std::ranges::all_of(name, plain);
}

}  // namespace weft::detail
