// What the flags of run and chat ask of a model: the conversation, its format, and the options for generating.
#pragma once

#include "../input.hpp"
#include "../model.hpp"

#include <weft/core/limits.hpp>
#include <weft/io/json.hpp>
#include <weft/llm/generate/session.hpp>
#include <weft/text/sampler.hpp>
#include <weft/text/stop_filter.hpp>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cli {

inline std::optional<std::string> system_message(const arguments& given) {
    return given.system ? std::optional(text_of_argument(*given.system, "--system")) : std::nullopt;
}

/// A JSON object with `messages`, from the file of --messages.
inline weft::chat_request read_request(const std::string& text, const arguments& given) {
    try {
        return weft::read_chat_request(text);
    } catch (const weft::value_error& problem) {
        fail<weft::value_error>(source_name(given.messages_file), ": ", problem.what());
    }
}

/// The text of the file, whose order of keys a template keeps.
inline std::string read_tools(const std::string& path) {
    std::string text = read_text(path);
    const weft::json_field tools = weft::detail::parse_json(text, source_name(path));
    for (std::size_t i = 0; i < tools.size(); ++i)
        if (!tools.at(i).raw().is_object()) tools.at(i).refuse("must be an object that describes a tool");
    return text;
}

/// `options`, which may be a request's own, with what the flags say.
inline weft::chat_options chat_options(const arguments& given, weft::chat_options options = {}) {
    options.format = given.chat_format;
    if (given.no_thinking) options.thinking = false;
    if (!given.tools_file.empty()) {
        if (!options.tools.empty())
            fail<weft::value_error>(source_name(given.messages_file), ": has tools, so it cannot go with --tools");
        options.tools = read_tools(given.tools_file);
    }
    if (const std::string& choice = given.tool_choice; !choice.empty()) {
        const bool names_a_tool = choice != "auto" && choice != "none" && choice != "required";
        options.tool_choice = names_a_tool ? "required" : choice;
        options.required_tool = names_a_tool ? choice : "";
        if (options.tool_choice == "required" && options.tools.empty())
            fail<weft::value_error>("--tool-choice asks for a call, but there are no tools; --tools gives them");
    }
    return options;
}

/// Throws unless the model can chat, saying what to do otherwise.
inline weft::chat_format open_chat_format(const weft::any_model& model, const weft::chat_options& options) {
    const weft::tokenizer& words = model.tokenizer();
    try {
        weft::chat_format format(words, options);
        if (format.tool_format().empty() && !options.tools.empty() && options.tools != "[]" &&
            options.tool_choice == "auto")
            tell("weft: the model's template has no tool calls that weft can read, so any call stays in the text");
        return format;
    } catch (const weft::unsupported_error& problem) {
        if (!options.tools.empty()) throw;
        fail<weft::unsupported_error>(problem.what(), "; or continue plain text with weft run --raw");
    }
}

inline weft::session open_session(const weft::any_model& model, const weft::chat_options& format,
                                  const std::optional<std::string>& system, const arguments& given) {
    open_chat_format(model, format);
    weft::session_options options{.chat = format,
                                  .state = state_options(model, given),
                                  .executor = make_executor(given),
                                  .draft = open_draft(model, given)};
    if (system) options.system = *system;
    return weft::session(model, options);
}

/// Throws value_error for an option that is out of range, which needs no model.
inline void check_ranges(const weft::generation_options& options) {
    constexpr std::size_t most = weft::detail::limits::top_logprobs;
    const weft::sampler sampling(options.sampling);
    const weft::stop_filter stops(options.stop_strings);
    if (options.top_logprobs > most)
        fail<weft::value_error>("logprobs can have ", most, " alternatives, and not ", options.top_logprobs.value());
}

inline std::optional<weft::token> as_token_id(std::string_view text) {
    weft::token id = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), id);
    if (problem != std::errc{} || end != text.data() + text.size() || text.starts_with('-')) return std::nullopt;
    return id;
}

/// The parts of TOKEN=BIAS. The token may have a '=' of its own.
inline std::pair<std::string, float> split_bias(const std::string& setting) {
    const std::size_t sign = setting.rfind('=');
    const std::string number = sign == setting.npos ? "" : setting.substr(sign + 1);
    char* end = nullptr;
    const float bias = std::strtof(number.c_str(), &end);
    if (sign == 0 || number.empty() || *end != '\0' || std::isnan(bias) || (std::isinf(bias) && bias > 0))
        fail<weft::value_error>("--logit-bias is ", weft::detail::excerpt(setting),
                                ", but must be TOKEN=BIAS, where BIAS is a finite number or -inf");
    return {setting.substr(0, sign), bias};
}

/// A token is named by its id or by its text, which two may share, as a letter and its byte do in SentencePiece.
inline std::map<weft::token, float> logit_bias(const arguments& given, const weft::tokenizer& words) {
    std::map<weft::token, float> biases;
    for (const std::string& setting : given.logit_bias) {
        const auto [name, bias] = split_bias(setting);
        const std::optional<weft::token> named = as_token_id(name);
        bool found = false;
        for (weft::token id = 0; std::cmp_less(id, words.size()); ++id) {
            if (named ? id != *named : words.bytes(id) != name) continue;
            biases[id] = bias;
            found = true;
        }
        if (!found)
            fail<weft::value_error>("--logit-bias names ", weft::detail::excerpt(name),
                                    ", which is neither the text of one token nor an id from 0 to ", words.size() - 1,
                                    "; weft tokenize gives a text's ids");
    }
    return biases;
}

/// Adds the biases of the flags, whose names need the model, unless `options` has its own.
inline void add_bias(weft::generation_options& options, const std::map<weft::token, float>& biases) {
    if (!options.logit_bias.named()) options.logit_bias = biases;
}

/// The arguments with their constraint compiled, so that it and any other bad option is refused before the model loads.
inline arguments checked(arguments given) {
    check_ranges(given.generation);
    for (const std::string& setting : given.logit_bias) split_bias(setting);
    if (given.regex) given.generation.constraint = weft::constraint::regex(text_of_argument(*given.regex, "--regex"));
    const bool is_schema = !given.schema_file.empty();
    const std::string& path = is_schema ? given.schema_file : given.grammar_file;
    if (path.empty()) return given;
    const std::string text = read_prompt(path);
    try {
        given.generation.constraint = is_schema ? weft::constraint::json_schema(text) : weft::constraint::grammar(text);
    } catch (const weft::error& problem) {
        fail<weft::file_error>(source_name(path), ": ", problem.what());
    }
    return given;
}

}  // namespace cli
