// Reads and writes embedding_settings as GGUF keys: llama.cpp's for the pooling, and weft's own for what it lacks.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/gguf_metadata.hpp>
#include <weft/io/gguf_writer.hpp>
#include <weft/llm/checkpoint/embedding_settings.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// What the values of ARCHITECTURE.pooling_type from 1 on mean. 0 gives a vector for each token, and 4 a score.
inline constexpr std::array gguf_poolings{pooling_mode::mean, pooling_mode::first_token, pooling_mode::last_token};
inline constexpr std::uint32_t gguf_no_pooling = 0, gguf_rank_pooling = 4;

inline std::string embedding_key(std::string_view name) { return message("weft.embedding.", name); }

/// Without weft's keys, the results are those of llama.cpp's programs: vectors of length 1, and logits for scores.
/// `labels` is the width of the model's classifier, or 0. Throws file_error or unsupported_error, naming `path`.
inline embedding_settings read_embedding_keys(const gguf_metadata& keys, std::string_view path, std::size_t labels) {
    const auto field = [&](std::string_view name) { return message(path, ": key ", embedding_key(name)); };
    const auto read = [&]<class T>(std::string_view name, const T& fallback) {
        return keys.find<T>(embedding_key(name)).value_or(fallback);
    };
    using texts = std::vector<std::string>;

    embedding_settings settings;
    const std::string type_key = keys.get<std::string>("general.architecture") + ".pooling_type";
    const auto type = keys.find<std::uint32_t>(type_key).value_or(labels > 0 ? gguf_rank_pooling : gguf_no_pooling);
    if (type > gguf_rank_pooling)
        fail<unsupported_error>(path, ": key ", printable(type_key), " is ", type, ", but only 0 to 4 are supported");
    settings.reranks = type == gguf_rank_pooling;
    if (type != gguf_no_pooling && !settings.reranks) settings.pooling = {gguf_poolings[type - 1]};
    if (const texts names = read("pooling", texts()); !names.empty()) {
        if (names.size() > pooling_names.size())
            fail<file_error>(field("pooling"), " has more than ", pooling_names.size(), " entries");
        settings.pooling.clear();
        for (const std::string& name : names)
            settings.pooling.push_back(
                enumerator_named<pooling_mode, unsupported_error>(pooling_names, printable(name), field("pooling")));
    }

    settings.include_prompt = read("include_prompt", true);
    settings.normalize = read("normalize", !settings.reranks);
    settings.width = read("width", std::uint32_t{0});
    settings.context = read("context", std::uint32_t{0});
    settings.lower_case = read("lower_case", false);
    settings.activation = enumerator_named<score_activation, unsupported_error>(
        score_activation_names, printable(read("activation", std::string("identity"))), field("activation"));

    const texts names = read("prompt_names", texts()), prompts = read("prompts", texts());
    if (names.size() != prompts.size())
        fail<file_error>(field("prompts"), " has ", prompts.size(), " entries for ", names.size(), " names");
    for (std::size_t i = 0; i < names.size(); ++i) settings.prompts[names[i]] = prompts[i];
    settings.default_prompt = keys.find<std::string>(embedding_key("default_prompt"));
    if (settings.default_prompt && !settings.prompts.contains(*settings.default_prompt))
        fail<file_error>(field("default_prompt"), " is \"", printable(*settings.default_prompt),
                         "\", but no prompt has that name");
    return settings;
}

/// Returns a sentence for each setting that llama.cpp will not follow, where that changes what its defaults give.
/// Throws unsupported_error if a step of the model would be lost.
inline std::vector<std::string> set_embedding_keys(const embedding_settings& settings, std::string_view architecture,
                                                   gguf_keys& keys) {
    if (!settings.unsupported.empty()) fail<unsupported_error>(settings.unsupported);
    std::vector<std::string> notes;
    const auto shared = std::ranges::find(gguf_poolings, settings.pooling.front());
    std::uint32_t type = gguf_no_pooling;
    if (settings.reranks) {
        type = gguf_rank_pooling;
    } else if (settings.pooling.size() == 1 && shared != gguf_poolings.end()) {
        type = static_cast<std::uint32_t>(shared - gguf_poolings.begin()) + 1;
    } else {
        std::vector<std::string_view> names(settings.pooling.size());
        std::ranges::transform(settings.pooling, names.begin(), [](pooling_mode mode) { return name_of(mode); });
        keys.set(embedding_key("pooling"), names);
        notes.emplace_back("llama.cpp lacks this model's pooling, so it will give a vector for each token");
    }
    keys.set(message(architecture, ".pooling_type"), type);

    keys.set(embedding_key("include_prompt"), settings.include_prompt);
    keys.set(embedding_key("normalize"), settings.normalize);
    keys.set(embedding_key("width"), static_cast<std::uint32_t>(settings.width));
    keys.set(embedding_key("context"), static_cast<std::uint32_t>(settings.context));
    keys.set(embedding_key("lower_case"), settings.lower_case);
    keys.set(embedding_key("activation"), name_of(settings.activation));
    std::vector<std::string_view> names, prompts;
    for (const auto& [name, prompt] : settings.prompts) {
        names.emplace_back(name);
        prompts.emplace_back(prompt);
    }
    if (!names.empty()) {
        keys.set(embedding_key("prompt_names"), names);
        keys.set(embedding_key("prompts"), prompts);
    }
    if (settings.default_prompt) keys.set(embedding_key("default_prompt"), *settings.default_prompt);

    const auto note_if = [&](bool differs, std::string_view lost) {
        if (differs) notes.push_back(message("llama.cpp will not ", lost, ", as weft does"));
    };
    note_if(settings.default_prompt.has_value(), "put the default prompt before a text");
    note_if(!settings.include_prompt, "leave a prompt's tokens out of the pooling");
    note_if(settings.lower_case, "put a text in lower case, unless the tokenizer does");
    note_if(settings.width > 0, "shorten the vectors");
    return notes;
}

}  // namespace weft::detail
