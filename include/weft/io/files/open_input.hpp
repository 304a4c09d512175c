// Opens a file of a model, and refuses what only stands in for one.
#pragma once

#include <weft/io/files/input_file.hpp>
#include <weft/io/files/paths.hpp>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace weft::detail {

/// Ends the message about a file of no known format, which is often a web page that was saved in its place.
inline std::string quoted_start(std::string_view content) {
    return message("; it starts with \"", printable(content.substr(0, 60)), '"');
}

/// A clone made without Git LFS has such a pointer in the place of each large file.
inline void refuse_lfs_pointer(const input_file& file) {
    if (as_text(file.mapping.bytes()).starts_with("version https://git-lfs"))
        file.refuse("is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it");
}

/// Maps a file that should hold a model or a part of one. Throws file_error.
inline std::shared_ptr<const input_file> open_input(const std::filesystem::path& path) {
    // aria2 fills a file of the full size in any order, so nothing in the file shows the holes.
    if (is_present(path.string() + ".aria2"))
        fail<file_error>(path.string(), ": is a half-finished download, as the .aria2 file beside it shows");
    if (std::error_code problem; is_present(path) && !std::filesystem::exists(path, problem) && !problem)
        fail<file_error>(path.string(), ": cannot open it, a link to nothing", half_finished);
    auto file = std::make_shared<const input_file>(path.string());
    if (file->mapping.bytes().empty()) file->refuse("is empty");
    refuse_lfs_pointer(*file);
    return file;
}

/// Throws file_error if one of the `count` files that a model is split into is missing.
inline void require_shard(const std::filesystem::path& path, std::size_t count) {
    if (!is_present(path))
        fail<file_error>(path.string(), ": cannot open it: of the model's ", count,
                         " shards this one is missing, as after a half-finished download");
}

}  // namespace weft::detail
