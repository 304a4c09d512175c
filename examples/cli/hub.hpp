// Finds a model by its Hugging Face name in the standard cache, and has the hub's own client download one.
#pragma once

#include "terminal/interrupt.hpp"
#include "terminal/terminal.hpp"

#include <weft/io/hub/hub_model.hpp>

#include <fcntl.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cli {

namespace fs = std::filesystem;

using needs = weft::detail::hub_needs;

/// An environment variable's value, or "".
inline std::string environment(const std::string& name) {
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? value : "";
}

/// With the home folder in place of a leading `~` or `~user`, as Python's expanduser gives it.
inline std::string with_home(const std::string& path) {
    if (!path.starts_with('~')) return path;
    const std::size_t end = std::min(path.find('/'), path.size());
    if (const std::string home = environment("HOME"); end == 1 && !home.empty()) return home + path.substr(end);
    const passwd* user = end == 1 ? ::getpwuid(::getuid()) : ::getpwnam(path.substr(1, end - 1).c_str());
    return user != nullptr ? user->pw_dir + path.substr(end) : path;
}

/// With its value in place of each `$NAME` and `${NAME}` that is set, as Python's expandvars gives it.
inline std::string with_variables(std::string path) {
    constexpr std::string_view word = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    for (std::size_t at = path.find('$'); at != path.npos; at = path.find('$', at)) {
        const std::size_t brace = path[at + 1] == '{' ? 1 : 0;
        const std::size_t start = at + 1 + brace;
        const std::size_t end = std::min(path.find_first_not_of(word, start), path.size());
        const char* value = std::getenv(path.substr(start, end - start).c_str());
        if (value == nullptr || (brace == 1 && path[end] != '}')) {
            at = end;
        } else {
            path.replace(at, end + brace - at, value);
            at += std::string_view(value).size();
        }
    }
    return path;
}

/// Where the hub's client has it. That expands the variables' values, which a .env file or a service leaves unexpanded.
inline fs::path hub_cache() {
    const std::pair<const char*, const char*> places[] = {
        {"HF_HUB_CACHE", ""}, {"HUGGINGFACE_HUB_CACHE", ""}, {"HF_HOME", "hub"}, {"XDG_CACHE_HOME", "huggingface/hub"}};
    for (const auto& [variable, below] : places)
        if (const std::string root = environment(variable); !root.empty())
            return fs::path(with_variables(with_home(root))) / below;
    return with_home("~/.cache/huggingface/hub");
}

/// Whether the hub's client has been told to use no network.
inline bool hub_is_offline() {
    std::string value = environment("HF_HUB_OFFLINE");
    if (value.empty()) value = environment("TRANSFORMERS_OFFLINE");
    value = weft::detail::lower_case(value);
    return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// Runs `hf download` without a shell, with its output on stderr. It leaves stdin, which may hold the prompt, unread.
inline void download(const std::string& name, const std::vector<std::string>& patterns) {
    // No way of writing several --include patterns suits every version, but all take two or more names as patterns.
    std::vector<std::string> words{"hf", "download", name};
    words.insert(words.end(), patterns.begin(), patterns.end());
    if (patterns.size() == 1) words.push_back(patterns.front());
    words.insert(words.end(), {"--cache-dir", hub_cache().string()});
    std::vector<char*> argv(words.size() + 1);
    std::transform(words.begin(), words.end(), argv.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t streams;
    ::posix_spawn_file_actions_init(&streams);
    ::posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_adddup2(&streams, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t none_blocked;
    sigemptyset(&none_blocked);
    ::posix_spawnattr_setsigmask(&attributes, &none_blocked);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    const interruptible ctrl_c;
    pid_t child = 0;
    const int problem = ::posix_spawnp(&child, argv[0], &streams, &attributes, argv.data(), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&streams);
    if (problem != 0)
        fail<weft::file_error>(name, ": is not a file, and hf cannot be run to download it (",
                               std::generic_category().message(problem),
                               "); install it with: pip install huggingface_hub");

    const std::stop_callback pass_on(ctrl_c.token(), [child] { ::kill(child, SIGTERM); });
    int status = 0;
    const bool ended = ::waitpid(child, &status, 0) == child;
    if (ctrl_c.stopped()) fail<weft::cancelled_error>(name, ": the download was cancelled");
    if (!ended || status != 0) fail<weft::file_error>(name, ": is not a file, and hf could not download it");
}

/// A path as it is, or the folder or GGUF file of a Hugging Face name.
inline fs::path resolve_model(const std::string& model, needs what) {
    const auto name = weft::detail::parse_hub_name(model);
    if (!name) return model;
    bool announced = false;
    const auto announce_and_download = [&](const std::string& repository, const std::vector<std::string>& patterns) {
        if (!std::exchange(announced, true)) tell("weft: downloading what the cache lacks of ", model);
        download(repository, patterns);
    };
    return weft::detail::find_hub_model(*name, what,
                                        {.cache = hub_cache(),
                                         .offline = hub_is_offline(),
                                         .download = announce_and_download,
                                         .notify = [](std::string_view note) { tell("weft: ", note); }});
}

}  // namespace cli
