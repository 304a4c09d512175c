// Reads the file of --prompts. Each field of a line is obeyed, refused by name, or kept as data.
#pragma once

#include "../input.hpp"
#include "../output.hpp"
#include "request.hpp"

#include <weft/io/json.hpp>
#include <weft/llm/generate/generation_options.hpp>
#include <weft/text/chat_format.hpp>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

struct prompt_line {
    /// The conversation, which for --raw is one message.
    std::vector<weft::chat_message> talk;
    weft::generation_options options;
    /// The fields that are no setting, such as an id.
    json data = json::object();
};

/// The settings of one line, each of which may be spelled in several ways.
class line_fields {
public:
    explicit line_fields(const weft::json_field& line) : unread_(line.members()) {}

    /// Takes out the field that has one of these names, in any case, and with or without its '_' or a '-'.
    /// Null counts as absent.
    std::optional<weft::json_field> take(std::initializer_list<std::string_view> names) {
        std::optional<weft::json_field> found;
        std::erase_if(unread_, [&](const auto& member) {
            const auto matches = [&](std::string_view name) { return letters_of(name) == letters_of(member.first); };
            if (std::ranges::none_of(names, matches)) return false;
            if (member.second && found) member.second.refuse("cannot go with ", found->name());
            if (member.second) found = member.second;
            return true;
        });
        return found;
    }

    template <class T>
    void take(std::initializer_list<std::string_view> names, weft::defaulted<T>& option) {
        if (const auto field = take(names)) option = field->template as<T>();
    }

    [[nodiscard]] const auto& unread() const { return unread_; }

private:
    static std::string letters_of(std::string_view name) {
        std::string letters = weft::detail::lower_case(name);
        std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-'; });
        return letters;
    }

    std::vector<std::pair<std::string_view, weft::json_field>> unread_;
};

/// An object of ids and numbers, as in OpenAI's API.
inline std::map<weft::token, float> read_bias(const weft::json_field& field) {
    constexpr float ban = -std::numeric_limits<float>::infinity();
    std::map<weft::token, float> biases;
    if (field.raw().is_array() && field.raw().empty()) return biases;  // as llama.cpp spells none
    for (const auto& [name, bias] : field.members()) {
        const std::optional<weft::token> id = as_token_id(name);
        if (!id) field.refuse("has the key ", weft::detail::excerpt(name), ", which is no token id");
        biases[*id] = bias.raw() == ban ? ban : bias.as<float>();
    }
    return biases;
}

/// `logprobs` is a switch in OpenAI's chats, and the number of alternatives in its completions.
inline void take_logprobs(line_fields& fields, weft::generation_options& options) {
    const auto wanted = fields.take({"logprobs"});
    const auto count = fields.take({"top_logprobs"});
    const bool is_switch = wanted && wanted->raw().is_boolean();
    if (wanted && !is_switch && count) count->refuse("cannot go with a number in ", wanted->name());
    if (wanted) options.logprobs = !is_switch || wanted->as<bool>();
    if (wanted && !is_switch) options.top_logprobs = wanted->as<std::size_t>();
    if (wanted && !options.logprobs) options.top_logprobs = 0;
    if (count) options.top_logprobs = count->as<std::size_t>();
}

inline void take_options(line_fields& fields, weft::generation_options& options) {
    fields.take({"max_tokens", "max_new_tokens", "max_completion_tokens", "n_predict"}, options.max_tokens);
    fields.take({"temperature", "temp"}, options.sampling.temperature);
    fields.take({"top_k"}, options.sampling.top_k);
    fields.take({"top_p"}, options.sampling.top_p);
    fields.take({"min_p"}, options.sampling.min_p);
    fields.take({"repeat_penalty", "repetition_penalty"}, options.sampling.repeat_penalty);
    fields.take({"presence_penalty"}, options.sampling.presence_penalty);
    fields.take({"frequency_penalty"}, options.sampling.frequency_penalty);
    if (const auto bias = fields.take({"logit_bias"})) options.logit_bias = read_bias(*bias);
    take_logprobs(fields, options);
    fields.take({"penalty_window", "repeat_last_n"}, options.sampling.penalty_window);
    fields.take({"seed"}, options.sampling.seed);
    fields.take({"stop_tokens", "stop_token_ids"}, options.stop_tokens);
    if (const auto stop = fields.take({"stop", "stop_strings", "stop_sequences"}))
        options.stop_strings =
            stop->raw().is_string() ? std::vector{stop->as<std::string>()} : stop->as<std::vector<std::string>>();
}

/// Refuses what other programs' requests say about generating, unless it asks for what weft does anyway.
inline void refuse_foreign_settings(line_fields& fields) {
    constexpr std::string_view advice = ", which a line cannot set; remove it, or rename it if it is data";
    for (const auto& [name, neutral] :
         std::initializer_list<std::pair<std::string_view, nlohmann::json>>{{"n", 1},
                                                                            {"best_of", 1},
                                                                            {"num_beams", 1},
                                                                            {"num_return_sequences", 1},
                                                                            {"length_penalty", 1},
                                                                            {"no_repeat_ngram_size", 0},
                                                                            {"typical_p", 1},
                                                                            {"mirostat", 0},
                                                                            {"min_tokens", 0},
                                                                            {"min_new_tokens", 0},
                                                                            {"ignore_eos", false},
                                                                            {"echo", false}})
        if (const auto field = fields.take({name}); field && field->raw() != neutral)
            field->refuse("is a setting", advice);
    for (const std::string_view name : {"do_sample",       "max_length",       "tools",
                                        "tool_choice",     "functions",        "response_format",
                                        "json_schema",     "grammar",          "regex",
                                        "suffix",          "images",           "raw",
                                        "chat_format",     "chat_template",    "chat_template_kwargs",
                                        "enable_thinking", "no_thinking",      "reasoning_effort",
                                        "sampling_params", "generation_config"})
        if (const auto field = fields.take({name}); field && !field->raw().empty())
            field->refuse("is a setting", advice);
}

/// Other programs nest their settings in an object. One of these names that holds none is data.
inline void refuse_nested_settings(const weft::json_field& line) {
    for (const std::string_view name : {"options", "parameters", "params", "sampling", "generation", "body"}) {
        if (!line[name].raw().is_object()) continue;
        line_fields inner(line[name]);
        const std::size_t count = inner.unread().size();
        weft::generation_options ignored;
        take_options(inner, ignored);
        refuse_foreign_settings(inner);
        inner.take({"prompt", "messages", "system", "num_predict"});
        if (inner.unread().size() < count) line[name].refuse("holds settings, which must be fields of the line itself");
    }
}

inline std::vector<weft::chat_message> read_messages(const weft::json_field& list) {
    std::vector<weft::chat_message> talk;
    for (const weft::json_field& one : list.elements()) {
        for (const auto& [name, field] : one.members())
            if (name != "role" && name != "content" && !field.raw().empty())
                field.refuse("would not reach the model: a message has only a role and content");
        talk.push_back({one["role"].as<std::string>(), one["content"].as<std::string>()});
    }
    if (talk.empty() || talk.back().role != "user") list.refuse("must end with a message whose role is \"user\"");
    return talk;
}

/// What a line names takes the place of the flags' `options` and `system`.
inline prompt_line read_prompt_line(const weft::json_field& line, const weft::generation_options& options,
                                    std::optional<std::string> system, bool raw) {
    prompt_line read{.talk = {}, .options = options};
    line_fields fields(line);
    refuse_nested_settings(line);
    refuse_foreign_settings(fields);
    take_options(fields, read.options);
    try {
        check_ranges(read.options);
    } catch (const weft::value_error& problem) {
        fail<weft::file_error>(line.path(), ": ", problem.what());
    }

    const auto text = fields.take({"prompt", "messages"});
    const auto own_system = fields.take({"system", "system_prompt"});
    if (!text) line["prompt"].refuse("is missing");
    const bool is_talk = weft::detail::lower_case(text->name()) == "messages";
    if (raw && (is_talk || own_system)) (is_talk ? text : own_system)->refuse("cannot go with --raw");
    read.talk = is_talk ? read_messages(*text) : std::vector<weft::chat_message>{{"user", text->as<std::string>()}};
    const bool has_system = read.talk.front().role == "system";
    if (own_system && has_system) own_system->refuse("cannot go with a system message in messages");
    if (own_system) system = own_system->as<std::string>();
    if (system && !has_system) read.talk.insert(read.talk.begin(), {"system", *system});

    for (const auto& [name, field] : fields.unread()) read.data[std::string(name)] = field.raw();
    return read;
}

/// Each line that is not blank.
inline std::vector<prompt_line> read_prompt_lines(const arguments& given, const std::optional<std::string>& system) {
    std::istringstream lines(with_plain_lines(read_text(given.prompts_file)));
    const std::string name = source_name(given.prompts_file);
    std::vector<prompt_line> read;
    std::string line;
    for (std::size_t number = 1; std::getline(lines, line); ++number)
        if (!is_blank(line))
            read.push_back(read_prompt_line(weft::detail::parse_json(line, message(name, ':', number)),
                                            given.generation, system, given.raw));
    if (read.empty()) fail<weft::file_error>(name, ": holds no prompts");
    return read;
}

/// A line's result with its data. A field whose name the result has too gains "input_" in front.
inline json with_data(json result, const json& data) {
    for (const auto& field : data.items()) {
        std::string name = field.key();
        while (result.contains(name) || (name != field.key() && data.contains(name))) name.insert(0, "input_");
        result[name] = field.value();
    }
    return result;
}

}  // namespace cli
