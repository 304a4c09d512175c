// A Hugging Face name, and its files in the cache. The hub's own client does the downloading.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/files/text_file.hpp>
#include <weft/io/json.hpp>

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace weft::detail {

/// OWNER/NAME, or OWNER/NAME:TAG for a GGUF file.
struct hub_name {
    std::string repository;
    std::string tag;
};

/// Gives nothing for a path that exists, or that has not the form of a name.
inline std::optional<hub_name> parse_hub_name(std::string_view text) {
    const auto is_word = [](std::string_view word, std::string_view marks) {
        constexpr std::string_view first = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
        return !word.empty() && first.find(word.front()) != first.npos &&
               word.find_first_not_of(message(first, marks)) == word.npos;
    };
    const std::size_t colon = text.find(':');
    const std::string_view repository = text.substr(0, colon);
    const std::string_view tag = colon == text.npos ? "" : text.substr(colon + 1);
    const std::size_t slash = repository.find('/');
    if (slash == text.npos || (colon != text.npos && !is_word(tag, "-_./"))) return std::nullopt;
    if (!is_word(repository.substr(0, slash), "-_.") || !is_word(repository.substr(slash + 1), "-_."))
        return std::nullopt;
    if (is_present(text)) return std::nullopt;
    return hub_name{std::string(repository), std::string(tag)};
}

/// Why a name is more likely a mistyped path, or "" if it is not.
inline std::string sign_of_a_path(const hub_name& name) {
    const std::string owner = name.repository.substr(0, name.repository.find('/'));
    if (is_folder(owner)) return message(owner, " is a folder here");
    const std::string ending = lower_case(std::filesystem::path(name.repository).extension().string());
    for (const std::string_view known : {".gguf", ".ggml", ".safetensors", ".bin", ".pth", ".pt", ".ckpt", ".onnx",
                                         ".json", ".jsonl", ".model", ".txt", ".ini", ".npy", ".raw", ".state"})
        if (ending == known && name.tag.empty()) return message("it ends in ", ending);
    return "";
}

/// Shell patterns for the names of a repository's files. As on the hub, `*` also matches a slash.
using file_patterns = std::vector<std::string>;

inline bool matches_any(const std::string& name, const file_patterns& patterns) {
    const auto matches = [&](const std::string& pattern) { return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
    return std::ranges::any_of(patterns, matches);
}

/// Matches that name alone, and cannot be taken for an option of `hf`.
inline std::string exact_pattern(std::string_view name) {
    std::string pattern;
    for (const char c : std::filesystem::path(name).lexically_normal().string()) {
        const bool special = c == '*' || c == '?' || c == '[' || (c == '-' && pattern.empty());
        pattern += special ? std::string{'[', c, ']'} : std::string{c};
    }
    return pattern;
}

struct hub_client {
    std::filesystem::path cache;
    bool offline = false;
    /// Brings the files of the main branch that match, if any do, into the cache. Throws file_error.
    std::function<void(const std::string& repository, const file_patterns&)> download;
    std::function<void(std::string_view)> notify;
};

/// The main branch of a repository, as far as the cache holds it.
class hub_repository {
public:
    hub_repository(hub_name name, hub_client client)
        : name_(std::move(name)), client_(std::move(client)), sign_of_a_path_(sign_of_a_path(name_)) {
        std::string folder_name = "models--" + name_.repository;
        root_ = client_.cache / folder_name.replace(folder_name.find('/'), 1, "--");
    }

    [[nodiscard]] const hub_name& name() const { return name_; }
    [[nodiscard]] bool offline() const { return client_.offline || !sign_of_a_path_.empty(); }
    void notify(std::string_view note) const { client_.notify(note); }

    /// It need not exist. A download moves it, if the branch has moved.
    [[nodiscard]] std::filesystem::path folder() const { return root_ / "snapshots" / commit(); }

    [[nodiscard]] bool has(std::string_view file) const {
        std::error_code ignored;
        return std::filesystem::is_regular_file(folder() / file, ignored);
    }

    /// The cached files that match, relative to folder().
    [[nodiscard]] std::set<std::string> files(const file_patterns& patterns) const {
        const std::filesystem::path top = folder();
        std::set<std::string> found;
        std::error_code problem;
        for (std::filesystem::recursive_directory_iterator next(top, problem), end; next != end;
             next.increment(problem)) {
            const std::string file = next->path().lexically_relative(top).string();
            if (matches_any(file, patterns) && has(file)) found.insert(file);
        }
        return found;
    }

    /// Throws file_error, and sends nothing, if the name looks like a path.
    void download(const file_patterns& patterns) const {
        if (!sign_of_a_path_.empty())
            refuse("cannot open it: No such file or directory. It is not looked for on the hub, since ",
                   sign_of_a_path_);
        client_.download(name_.repository, patterns);
    }

    /// Whether the cache is known to have every file that matches. Only a list of the hub's files can show that: the
    /// one that recent clients keep, or else the one from download_and_list, if that had these patterns.
    [[nodiscard]] bool has_all(const file_patterns& patterns) const {
        const auto satisfied = [&](const std::string& file) { return !matches_any(file, patterns) || has(file); };
        if (const auto listed = clients_list()) return std::ranges::all_of(*listed, satisfied);
        std::ifstream own(own_list());
        std::set<std::string> unasked(patterns.begin(), patterns.end());
        for (std::string line; std::getline(own, line);) {
            if (line.starts_with(asked_mark))
                unasked.erase(line.substr(asked_mark.size()));
            else if (!satisfied(line))
                return false;
        }
        return unasked.empty();
    }

    /// Downloads, and remembers for has_all what there was.
    void download_and_list(const file_patterns& patterns) const {
        // A client that keeps no list succeeds even if it cannot reach the hub, but it then leaves refs/main unwritten.
        std::error_code ignored;
        const auto before = std::filesystem::last_write_time(root_ / "refs" / "main", ignored);
        download(patterns);
        if (std::filesystem::last_write_time(root_ / "refs" / "main", ignored) == before || clients_list()) return;
        std::string lines;
        for (const std::string& pattern : patterns) lines += message(asked_mark, pattern, '\n');
        for (const std::string& file : files(patterns)) lines += file + '\n';
        std::filesystem::create_directories(own_list().parent_path(), ignored);
        std::ofstream(own_list()) << lines;  // if this fails, the hub is only asked again
    }

    /// Throws a file_error that starts with the name.
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<file_error>(name_.repository, name_.tag.empty() ? "" : ":", name_.tag, ": ", parts...);
    }

private:
    static constexpr std::string_view asked_mark = "/asked ";  // starts a pattern's line in own_list(), and no file's

    [[nodiscard]] std::string commit() const {
        std::string hash = "none";
        std::ifstream(root_ / "refs" / "main") >> hash;
        return hash;
    }

    [[nodiscard]] std::filesystem::path own_list() const { return root_ / ".weft" / commit(); }

    [[nodiscard]] std::optional<std::vector<std::string>> clients_list() const {
        const nlohmann::json tree =
            nlohmann::json::parse(std::ifstream(root_ / "trees" / (commit() + ".json")), nullptr, false);
        if (!tree.contains("files") || !tree["files"].is_object()) return std::nullopt;
        std::vector<std::string> names;
        for (const auto& file : tree["files"].items()) names.push_back(file.key());
        return names;
    }

    hub_name name_;
    hub_client client_;
    std::string sign_of_a_path_;
    std::filesystem::path root_;
};

}  // namespace weft::detail
