// Finds a model by its Hugging Face name in the standard cache, and has the hub's own client download one.
#pragma once

#include "interrupt.hpp"
#include "terminal.hpp"

#include <weft/io/safetensors.hpp>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

namespace cli {

namespace fs = std::filesystem;

enum class needs { tokenizer, whole_model };

/// OWNER/NAME, each of letters, digits, '-', '_' and '.', and starting with a letter or a digit.
inline bool is_hub_name(std::string_view name) {
    const auto is_part = [](std::string_view part) {
        constexpr std::string_view first = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
        return !part.empty() && first.find(part.front()) != first.npos &&
               part.find_first_not_of(message(first, "-_.")) == part.npos;
    };
    const std::size_t slash = name.find('/');
    return slash != name.npos && is_part(name.substr(0, slash)) && is_part(name.substr(slash + 1));
}

inline fs::path hub_cache() {
    const std::pair<const char*, const char*> places[] = {{"HF_HUB_CACHE", ""},
                                                          {"HUGGINGFACE_HUB_CACHE", ""},
                                                          {"HF_HOME", "hub"},
                                                          {"XDG_CACHE_HOME", "huggingface/hub"},
                                                          {"HOME", ".cache/huggingface/hub"}};
    for (const auto& [variable, below] : places)
        if (const char* root = std::getenv(variable); root != nullptr && *root != '\0') return fs::path(root) / below;
    fail<weft::file_error>("there is no Hugging Face cache, since neither HF_HOME nor HOME is set");
}

/// Where the cache keeps the model's main branch. It need not exist.
inline fs::path snapshot_folder(std::string name) {
    const fs::path repository = hub_cache() / ("models--" + name.replace(name.find('/'), 1, "--"));
    std::string commit = "none";
    std::ifstream(repository / "refs" / "main") >> commit;
    return repository / "snapshots" / commit;
}

inline bool has_weights(const fs::path& folder) {
    const fs::path index = folder / "model.safetensors.index.json";
    if (!fs::exists(index)) return fs::exists(folder / "model.safetensors");
    const weft::json_field weight_map = weft::read_json(index)["weight_map"];
    return std::ranges::all_of(weft::detail::shard_names(weight_map),
                               [&](std::string_view shard) { return fs::exists(folder / shard); });
}

/// The settings come first and the weights last, so a snapshot with weights has all that its repository offers.
inline bool is_complete(const fs::path& folder, needs what) {
    if (what == needs::whole_model) return fs::exists(folder / "config.json") && has_weights(folder);
    return fs::exists(folder / "tokenizer.json") || fs::exists(folder / "tokenizer.model");
}

/// Runs `hf download` without a shell, with its output on stderr. It leaves stdin, which may hold the prompt, unread.
inline void download(const std::string& name, const std::vector<std::string>& patterns) {
    std::vector<std::string> words{"hf", "download", name, "--cache-dir", hub_cache().string()};
    for (const std::string& pattern : patterns) words.insert(words.end(), {"--include", pattern});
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
        fail<weft::file_error>(name, ": is neither a file nor in the Hugging Face cache, and hf cannot be run to ",
                               "download it (", std::generic_category().message(problem),
                               "); install it with: pip install huggingface_hub");

    const std::stop_callback pass_on(ctrl_c.token(), [child] { ::kill(child, SIGTERM); });
    int status = 0;
    const bool ended = ::waitpid(child, &status, 0) == child;
    if (ctrl_c.stopped()) fail<weft::cancelled_error>(name, ": the download was cancelled");
    if (!ended || status != 0) fail<weft::file_error>(name, ": is not a file, and hf could not download it");
}

/// A path as it is, or the folder of a Hugging Face name.
inline fs::path resolve_model(const std::string& model, needs what) {
    std::error_code absent;
    if (!is_hub_name(model) || fs::exists(model, absent)) return model;
    if (is_complete(snapshot_folder(model), what)) return snapshot_folder(model);
    for (const char* ending : {".gguf", ".safetensors", ".bin", ".pth", ".json", ".model", ".txt"})
        if (model.ends_with(ending)) return model;  // a mistyped path, which opening it reports

    tell("weft: downloading ", model);
    download(model, {"config.json", "generation_config.json", "tokenizer.json", "tokenizer.model",
                     "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
                     "quantize_config.json", "quant_config.json"});
    if (what == needs::whole_model) download(model, {"model*.safetensors", "model.safetensors.index.json"});
    if (!is_complete(snapshot_folder(model), what))
        fail<weft::file_error>(model, what == needs::tokenizer ? ": has no tokenizer" : ": has no safetensors model",
                               "; for a GGUF file, download it with hf and give its path");
    return snapshot_folder(model);
}

}  // namespace cli
