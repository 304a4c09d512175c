// Names what a failed download leaves in a file's place, or beside it.
#pragma once

#include <weft/io/input_file.hpp>
#include <weft/io/paths.hpp>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace weft::detail {

inline constexpr std::string_view utf8_bom = "\xef\xbb\xbf";

inline std::string lower_case(std::string_view text) {
    std::string result(text);
    for (char& c : result)
        if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    return result;
}

/// The first characters of what may be text, in lower case and without a BOM or leading white space.
inline std::string opening_text(std::string_view content) {
    if (content.starts_with(utf8_bom)) content.remove_prefix(utf8_bom.size());
    content = content.substr(0, 4096);
    return lower_case(content.substr(std::min(content.find_first_not_of(" \t\r\n"), content.size()), 64));
}

/// Whether UTF-8 text opens a JSON object.
inline bool starts_as_json(std::string_view text) {
    if (text.starts_with(utf8_bom)) text.remove_prefix(utf8_bom.size());
    const std::size_t first = text.find_first_not_of(" \t\r\n");
    return first != text.npos && text[first] == '{';
}

/// Throws file_error if `content` is what a failed download leaves behind.
inline void refuse_failed_download(std::string_view content, std::string_view path) {
    if (content.empty()) fail<file_error>(path, ": is empty; if it was downloaded, download it again");
    const std::string opening = opening_text(content);
    if (opening.starts_with("version https://git-lfs"))
        fail<file_error>(path, ": is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it");
    for (const std::string_view tag : {"<!doctype html", "<html", "<head>", "<body"})
        if (opening.starts_with(tag))
            fail<file_error>(path, ": is an HTML page; the download fetched a web or error page in place of the file");
    for (const std::string_view answer : {"<?xml ", "{\"error\":", "entry not found", "repository not found",
                                          "invalid username or password", "access to model ", "404: not found"})
        if (opening.starts_with(answer))
            fail<file_error>(path, ": is a server's error message, which the download fetched in place of the file: ",
                             printable(content));
    if (content.substr(0, 4096).find_first_not_of('\0') == std::string_view::npos)
        fail<file_error>(path, ": starts with nothing but zeros", half_finished);
}

/// For a file that holds text, or a SentencePiece model. Neither ends in more than a few zeros, even as UTF-16.
inline void refuse_zeroed_text(const input_file& file) {
    if (ends_in_zeros(as_text(file.mapping.bytes()), 8)) file.refuse("ends in zeros", half_finished);
}

/// "; X shows a half-finished download", if a downloader has left an X for the file of `folder` whose name starts with
/// `name`, and otherwise "". Hugging Face's client names its own by a hash, so any of those counts.
inline std::string sign_of_download(const std::filesystem::path& folder, std::string_view name = "") {
    const std::filesystem::path places[] = {folder, folder / ".cache/huggingface/download", folder / "../../blobs"};
    for (const std::filesystem::path& place : places)
        for (const std::string& found : names_in(place))
            for (const std::string_view ending : {".incomplete", ".part", ".partial", ".crdownload", ".aria2"})
                if (found.ends_with(ending) && (&place != places || found.starts_with(name)))
                    return message("; ", printable(found), " shows a half-finished download");
    return "";
}

/// Maps a file that should hold a model or a part of one. Throws file_error, also for a failed download.
inline std::shared_ptr<const input_file> open_input(const std::filesystem::path& path) {
    // aria2 fills a file in any order, and removes its notes when it is done.
    if (is_present(path.string() + ".aria2"))
        fail<file_error>(path.string(), ": is a half-finished download, as the .aria2 file beside it shows");
    if (std::error_code problem; !std::filesystem::exists(path, problem) && !problem) {
        if (is_present(path)) fail<file_error>(path.string(), ": cannot open it, a link to nothing", half_finished);
        if (const std::string sign = sign_of_download(folder_of(path), path.filename().string()); !sign.empty())
            fail<file_error>(path.string(), ": cannot open it, as it is missing", sign);
    }
    auto file = std::make_shared<const input_file>(path.string());
    refuse_failed_download(as_text(file->mapping.bytes()), file->path);
    return file;
}

/// Throws file_error if one of the `count` files that a model is split into is missing.
inline void require_shard(const std::filesystem::path& path, std::size_t count) {
    if (!is_present(path))
        fail<file_error>(path.string(), ": cannot open it: of the model's ", count,
                         " shards this one is missing, as after a half-finished download");
}

}  // namespace weft::detail
