// A folder of files that appear together or not at all.
#pragma once

#include <weft/core/system.hpp>
#include <weft/io/input_file.hpp>
#include <weft/io/paths.hpp>

#include <algorithm>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft::detail {

/// Throws file_error unless `path` is absent, an empty folder, or an earlier output: a folder with the first of these
/// files, and none but these. Returns whether it is the last.
inline bool check_replaceable(const std::filesystem::path& path, std::span<const std::string_view> names) {
    std::error_code problem;
    if (!std::filesystem::exists(path, problem)) return false;
    if (!std::filesystem::is_directory(path, problem))
        fail<file_error>(path.string(), ": is a file, but a folder is to be written");
    bool any = false;
    for (const auto& entry : std::filesystem::directory_iterator(path, problem)) {
        const std::string name = entry.path().filename().string();
        if (name.starts_with("weft.") && name.ends_with(".partial")) continue;  // left by a kill
        std::error_code ignored;
        if (entry.is_directory(ignored) || std::ranges::find(names, name) == names.end() ||
            !std::filesystem::exists(path / names.front(), ignored))
            fail<file_error>(path.string(), ": holds ", printable(name),
                             ", which replacing the folder would lose; name a new or an empty folder");
        any = true;
    }
    if (problem) fail<file_error>(path.string(), ": cannot read it: ", problem.message());
    if (any && std::filesystem::equivalent(path, ".", problem))
        fail<file_error>(path.string(),
                         ": is the working directory, which replacing it would remove; work from another");
    return any;
}

/// The files are written into a folder whose name ends in ".partial", which commit() puts in place. An earlier folder
/// is replaced whole, if check_replaceable allows it. Throws file_error.
class output_folder {
public:
    output_folder(const std::filesystem::path& path, std::span<const std::string_view> replaceable)
        : path_(path), replaceable_(replaceable) {
        std::error_code problem;
        const std::filesystem::path whole = std::filesystem::absolute(path, problem);
        check(problem, "create");
        target_ = std::filesystem::weakly_canonical(whole, problem);  // a link stays one
        if (!target_.has_filename()) target_ = target_.parent_path();
        // An empty folder is filled, not replaced: it may be a mount point, or someone's working directory.
        inside_ = !check_replaceable(path, replaceable) && std::filesystem::is_directory(target_, problem);
        const std::string stem = (inside_ ? target_ / "weft" : target_).string();
        for (int attempt = 0; staging_.empty(); ++attempt) {
            const std::string name = message(stem, '.', attempt, ".partial");
            if (std::filesystem::create_directory(name, problem)) staging_ = name;
            if (problem != std::errc::file_exists) check(problem, "create");
        }
    }
    output_folder(const output_folder&) = delete;
    output_folder& operator=(const output_folder&) = delete;
    ~output_folder() {
        std::error_code ignored;
        std::filesystem::remove_all(staging_, ignored);
    }

    /// Where to write the file of this name. Throws value_error for one that would lie elsewhere.
    std::filesystem::path add(std::string_view name) {
        if (!is_plain_name(name))
            fail<value_error>(path_.string(), ": \"", printable(name), "\" is not the name of a file in this folder");
        return staging_ / names_.emplace_back(name);
    }

    void add(std::string_view name, std::string_view content) {
        output_file file(add(name).string());
        file.write(std::as_bytes(std::span(content)));
        file.commit();
    }

    void commit() {
        std::error_code problem;
        if (inside_) {
            for (const std::string& name : names_) {
                std::filesystem::rename(staging_ / name, target_ / name, problem);
                check(problem, "fill");
            }
        } else if (!check_replaceable(path_, replaceable_)) {
            std::filesystem::rename(staging_, target_, problem);
            check(problem, "create");
            staging_.clear();
        } else {
            std::filesystem::permissions(staging_, std::filesystem::status(target_, problem).permissions(), problem);
            if (!exchange_paths(staging_.string(), target_.string())) exchange_in_steps();
        }
    }

private:
    void check(const std::error_code& problem, std::string_view action) const {
        if (problem) fail<file_error>(path_.string(), ": cannot ", action, " it: ", problem.message());
    }

    /// A kill between the two steps leaves the earlier folder whole, under a name that ends in ".earlier".
    void exchange_in_steps() {
        const std::filesystem::path earlier = staging_.string() + ".earlier";
        std::error_code problem;
        std::filesystem::rename(target_, earlier, problem);
        check(problem, "replace");
        std::filesystem::rename(staging_, target_, problem);
        if (std::error_code ignored; problem) std::filesystem::rename(earlier, target_, ignored);
        check(problem, "replace");
        staging_ = earlier;
    }

    std::filesystem::path path_, target_, staging_;
    std::span<const std::string_view> replaceable_;
    std::vector<std::string> names_;
    bool inside_ = false;
};

}  // namespace weft::detail
