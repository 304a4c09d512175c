// A folder of files that appear together or not at all.
#pragma once

#include <weft/io/files/input_file.hpp>
#include <weft/io/files/output_file.hpp>
#include <weft/io/files/paths.hpp>

#include <sys/file.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace weft::detail {

struct folder_options {
    bool force = false;  // replace a folder that is not empty
};

/// The least name in a folder, but for what a writer is working on or was killed at. Throws file_error.
inline std::optional<std::string> first_name_in(const std::filesystem::path& folder) {
    std::optional<std::string> first;
    std::error_code problem;
    for (std::filesystem::directory_iterator next(folder, problem), end; next != end; next.increment(problem)) {
        const std::string name = next->path().filename().string();
        const bool partial = name.starts_with("weft.") && name.ends_with(".partial");
        if (!partial && (!first || name < *first)) first = name;
    }
    if (problem) fail<file_error>(folder.string(), ": cannot read it: ", problem.message());
    return first;
}

/// Throws file_error unless `path` is absent, an empty folder, or one that `force` may replace. Returns whether it is
/// the last.
inline bool check_replaceable(const std::filesystem::path& path, const folder_options& options) {
    std::error_code absent;
    if (!std::filesystem::exists(resolved_path(path), absent)) return false;
    if (!is_folder(path)) fail<file_error>(path.string(), ": is a file, but a folder is to be written");
    refuse_protected(path);
    const std::optional<std::string> first = first_name_in(path);
    if (!first) return false;
    if (!options.force)
        fail<file_error>(path.string(), ": is not empty, as it holds ", printable(*first),
                         "; name a new or an empty folder, or set the `force` option to delete all that it holds");
    for (auto here = std::filesystem::current_path(absent); here.has_relative_path(); here = here.parent_path())
        if (std::filesystem::equivalent(path, here, absent))
            fail<file_error>(
                path.string(),
                ": is the working directory or holds it, which replacing it would remove; work from another");
    for (const std::filesystem::path& held : paths_below(path))
        if (!std::filesystem::is_symlink(held, absent)) refuse_protected(held);
    return true;
}

/// The files are written into a folder of this writer's own, whose name ends in ".partial", and commit() puts them in
/// place. Of two writers, the later is refused or replaces the whole. Throws file_error.
class output_folder {
public:
    explicit output_folder(const std::filesystem::path& path, const folder_options& options = {})
        : path_(path), target_(resolved_path(path)), options_(options) {
        if (path.empty()) check(std::make_error_code(std::errc::no_such_file_or_directory), "create");
        // An empty folder is filled, not replaced: it may be a mount point, or someone's working directory.
        inside_ = !check_replaceable(path, options) && is_folder(target_);
        const std::string stem = (inside_ ? target_ / "weft" : target_).string();
        partial_outputs partials;
        for (int attempt = 0; staging_.empty(); ++attempt) {
            const std::string name = message(stem, '.', ::getpid(), '-', attempt, ".partial");
            std::error_code problem;
            if (std::filesystem::create_directory(name, problem)) staging_ = name;
            if (problem != std::errc::file_exists) check(problem, "create");
        }
        partials.add(staging_.string());
    }
    output_folder(const output_folder&) = delete;
    output_folder& operator=(const output_folder&) = delete;
    ~output_folder() {
        if (!staging_.empty()) partial_outputs().remove(staging_.string());
    }

    /// Where to write the file of this name, or of FOLDER/NAME. Throws value_error for one that would lie elsewhere.
    std::filesystem::path add(std::string_view name) {
        const std::string_view top = name.substr(0, name.find('/'));
        const bool nested = top.size() < name.size();
        if (!is_plain_name(top) || (nested && !is_plain_name(name.substr(top.size() + 1))))
            fail<value_error>(path_.string(), ": \"", printable(name), "\" is not the name of a file in this folder");
        std::error_code problem;
        if (!nested || std::filesystem::create_directory(staging_ / top, problem)) names_.emplace_back(top);
        check(problem, "create");
        return staging_ / name;
    }

    void add(std::string_view name, std::string_view content) {
        output_file file(add(name).string());
        file.write(std::as_bytes(std::span(content)));
        file.commit();
    }

    void commit() {
        // Writers take turns from here on. A folder that is absent needs no lock, since only one rename can make it.
        const read_descriptor turn(target_.string());
        while (turn.get() >= 0 && ::flock(turn.get(), LOCK_EX) != 0 && errno == EINTR) continue;
        if (inside_ && first_name_in(path_))
            fail<file_error>(path_.string(), ": was empty, but something else has written into it meanwhile");
        const bool replaces = check_replaceable(path_, options_);
        partial_outputs partials;
        if (inside_) return fill();
        if (replaces) return replace(partials);
        std::error_code problem;
        std::filesystem::rename(staging_, target_, problem);
        check(problem, "create");
        partials.forget(std::exchange(staging_, {}).string());
    }

private:
    void check(const std::error_code& problem, std::string_view action) const {
        if (problem) fail<file_error>(path_.string(), ": cannot ", action, " it: ", problem.message());
    }

    void fill() const {
        std::error_code problem, ignored;
        std::size_t moved = 0;
        for (; moved < names_.size(); ++moved) {
            std::filesystem::rename(staging_ / names_[moved], target_ / names_[moved], problem);
            if (problem) break;
        }
        while (problem && moved > 0) std::filesystem::remove_all(target_ / names_[--moved], ignored);
        check(problem, "fill");
    }

    /// Leaves the earlier folder as `staging_`, to be removed.
    void replace(partial_outputs& partials) {
        std::error_code problem, ignored;
        std::filesystem::permissions(staging_, std::filesystem::status(target_, ignored).permissions(), ignored);
#ifdef RENAME_EXCHANGE
        if (::renameat2(AT_FDCWD, staging_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
#endif
        // Some file systems need two steps. A kill between them leaves the earlier folder whole, under this name.
        const std::filesystem::path earlier = staging_.string() + ".earlier";
        std::filesystem::rename(target_, earlier, problem);
        check(problem, "replace");
        std::filesystem::rename(staging_, target_, problem);
        if (problem) std::filesystem::rename(earlier, target_, ignored);
        check(problem, "replace");
        partials.forget(std::exchange(staging_, earlier).string());
        partials.add(staging_.string());
    }

    std::filesystem::path path_, target_, staging_;
    folder_options options_;
    std::vector<std::string> names_;
    bool inside_ = false;
};

}  // namespace weft::detail
