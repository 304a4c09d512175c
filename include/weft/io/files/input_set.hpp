// The files that one piece of work reads, so that it writes over none of them and notices if one changes.
#pragma once

#include <weft/core/system.hpp>
#include <weft/io/files/paths.hpp>

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail {

/// Follows links. Nothing if there is no such file.
inline std::optional<file_stamp> stamp_of(const std::filesystem::path& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    return file_stamp::of(status);
}

/// Throws file_error if the file has been written or replaced since it had this stamp. One that has been deleted is
/// still whole for whoever has it mapped.
inline void check_unchanged(const std::string& path, const file_stamp& opened) {
    if (stamp_of(path).value_or(opened) != opened)
        fail<file_error>(path, ": was changed while it was being read; try again when nothing is writing it");
}

/// While it lives, it gathers every input_file that its thread opens, so no list of a format's files can be out of
/// date. Sets nest as scopes do, and an inner one also answers for the files of those around it.
class input_set {
public:
    input_set() : outer_(std::exchange(innermost, this)) {}
    input_set(const input_set&) = delete;
    input_set& operator=(const input_set&) = delete;
    ~input_set() { innermost = outer_; }

    static void note(const std::string& path, const file_stamp& stamp) {
        for (input_set* set = innermost; set != nullptr; set = set->outer_) {
            set->identities_.insert(stamp.identity);
            set->opened_.emplace_back(path, stamp);
        }
    }

    /// Adds what is read in another way. An absent path adds nothing, and nor does a device or a pipe.
    void add(const std::filesystem::path& path) {
        std::error_code absent;
        if (std::filesystem::is_other(path, absent)) return;
        if (const auto stamp = stamp_of(path)) identities_.insert(stamp->identity);
    }

    /// Adds a model's or a tokenizer's file, or its folder with the files in it, which other programs may need if weft
    /// does not. Earlier results that were put there are no part of the model.
    void add_model(const std::filesystem::path& path) {
        add(path);
        for (const std::string& name : names_in(path)) {
            const bool result = name.ends_with(".npy") || name.ends_with(".state") || name.ends_with(".html") ||
                                name.ends_with(".gguf");
            if (!result && !is_folder(path / name)) add(path / name);
        }
    }

    /// Throws value_error if `output` is an input, under any name.
    void refuse_as_output(const std::filesystem::path& output) const {
        if (has(output))
            fail<value_error>(output.string(), ": is an input, or part of one; give the output another name");
    }

    /// The same for all that a folder holds, at any depth.
    void refuse_within(const std::filesystem::path& output) const {
        for (const std::filesystem::path& held : paths_below(output))
            if (has(held))
                fail<value_error>(output.string(), ": holds ", held.lexically_relative(output).string(),
                                  ", which is an input; give the output another name");
    }

    /// Throws file_error if a file has been changed since it was opened.
    void check_unchanged() const {
        for (const auto& [path, stamp] : opened_) detail::check_unchanged(path, stamp);
        if (outer_ != nullptr) outer_->check_unchanged();
    }

    /// The absolute paths of the files that have been opened since it was made.
    [[nodiscard]] std::vector<std::string> opened() const {
        std::set<std::string> paths;
        std::error_code ignored;
        for (const auto& file : opened_) paths.insert(std::filesystem::absolute(file.first, ignored).string());
        return {paths.begin(), paths.end()};
    }

private:
    [[nodiscard]] bool has(const std::filesystem::path& path) const {
        const auto stamp = stamp_of(path);
        return stamp && (identities_.contains(stamp->identity) || (outer_ != nullptr && outer_->has(path)));
    }

    static inline thread_local input_set* innermost = nullptr;
    input_set* outer_;
    std::set<decltype(file_stamp::identity)> identities_;
    std::vector<std::pair<std::string, file_stamp>> opened_;
};

}  // namespace weft::detail
