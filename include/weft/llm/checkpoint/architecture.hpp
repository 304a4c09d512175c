// What an architecture tells the loader: how to get a model's config and parameters from a checkpoint.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>

#include <string>
#include <utility>
#include <vector>

namespace weft::detail {

template <class Config>
struct load_plan {
    Config config;
    parameter_map parameters;
    std::vector<std::string> notes{};  // what a user should know of the files, for `notify`
    std::vector<std::string> vital{};  // the stored embedding, last norm and head, which every logit passes through
};

using setting_list = std::vector<std::pair<std::string, std::size_t>>;

/// Specialise this for a family of models, and name the family in definitions/open_model.hpp. It provides:
///
///     names                         the checkpoints that it reads, for messages
///     embedding, head               what the model's `visit` calls those two matrices
///     recognises(checkpoint)        whether this is one of them, sound or not
///     plan(checkpoint)              a load_plan. The model is made from its config, so the plan holds the sizes that
///                                   the config claims against the tensors that are there.
///     name(checkpoint, config)      this model's architecture, for reports
///     settings(config)              a setting_list, for reports
/// and, if the family has its own way to find one, tokenizer_for(checkpoint, config, the path that the user chose).
template <class Model>
struct architecture;

/// Calls `work`, and puts `path` before the message of an error in a config, which knows nothing of files.
template <class Work>
auto naming_file(const std::string& path, const Work& work) {
    try {
        return work();
    } catch (const value_error& problem) {
        fail<file_error>(path, ": ", problem.what());
    } catch (const shape_error& problem) {
        fail<shape_error>(path, ": ", problem.what());
    }
}

[[noreturn]] inline void refuse_architecture(const checkpoint& file, std::string_view known) {
    const std::string name = file.architecture();
    if (name.empty() && !file.gguf && !file.config)
        fail<unsupported_error>(file.path, ": has no config.json to name its architecture, and its tensors are those ",
                                "of none that is known: ", known);
    fail<unsupported_error>(file.settings_path(), file.gguf ? ": key general.architecture" : ": model_type", " is \"",
                            printable(name), "\", but must be one of ", known);
}

}  // namespace weft::detail
