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

/// The absolute path with no links in it, also where the last of them leads to nothing yet.
inline std::filesystem::path resolved_path(const std::filesystem::path& path) {
    constexpr int most_links = 40;  // Linux's limit, which ends a cycle
    std::error_code problem;
    std::filesystem::path found = std::filesystem::absolute(path, problem);
    if (!found.has_filename()) found = found.parent_path();
    for (int links = 0; links < most_links && std::filesystem::is_symlink(found, problem); ++links)
        found = found.parent_path() / std::filesystem::read_symlink(found, problem);
    const std::filesystem::path plain = std::filesystem::weakly_canonical(found, problem);
    if (problem) return found;
    return plain.has_filename() ? plain : plain.parent_path();
}

/// Whether two names stand for one file, which need not exist yet.
inline bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
    std::error_code absent;
    return std::filesystem::equivalent(a, b, absent) || resolved_path(a) == resolved_path(b);
}

/// All that a folder holds, at any depth, as far as it can be listed. Links are not followed.
inline std::vector<std::filesystem::path> paths_below(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> paths;
    std::error_code problem;
    std::filesystem::recursive_directory_iterator next(
        folder, std::filesystem::directory_options::skip_permission_denied, problem);
    for (; next != end(next); next.increment(problem)) paths.push_back(next->path());
    return paths;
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
