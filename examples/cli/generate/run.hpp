// weft run: a reply to one prompt or conversation, or to each line of a file.
#pragma once

#include "../input.hpp"
#include "../model.hpp"
#include "../output.hpp"
#include "piped_document.hpp"
#include "prompt_lines.hpp"
#include "reply.hpp"
#include "request.hpp"

#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/session.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

namespace cli {

/// Says `what` of the fields, if there are any.
inline void tell_of_fields(std::string_view what, const std::set<std::string>& names) {
    constexpr std::size_t most_names = 20;
    std::string listed;
    for (std::size_t count = 0; const std::string& name : names)
        if (++count <= most_names) listed += message(listed.empty() ? "" : ", ", weft::detail::printable(name));
    if (!names.empty()) tell("weft: ", what, ": ", listed, names.size() > most_names ? " and more" : "");
}

/// Names the fields that are taken for data, since a mistyped setting would be one.
inline void tell_of_data(const std::vector<prompt_line>& lines) {
    std::set<std::string> names;
    for (const prompt_line& line : lines)
        for (const auto& field : line.data.items()) names.insert(field.key());
    tell_of_fields("these fields are copied to the output, and change no reply", names);
}

inline exit_code run_prompts(const arguments& given) {
    std::vector<prompt_line> lines = read_prompt_lines(given, system_message(given));
    tell_of_data(lines);
    const weft::chat_options format = chat_options(given);
    const weft::any_model model = open_model(given);
    const std::map<weft::token, float> biases = logit_bias(given, model.tokenizer());
    const weft::generator generator(model, {.state = state_options(model, given),
                                            .executor = make_executor(given),
                                            .batch_size = given.prompts_at_once,
                                            .draft = open_draft(model, given)});
    const interruptible ctrl_c;
    std::vector<weft::generation_options> options;
    std::vector<std::string> texts;
    std::vector<std::vector<weft::chat_message>> talks;
    for (prompt_line& line : lines) {
        line.options.stop = ctrl_c.token();
        add_bias(line.options, biases);
        options.push_back(std::move(line.options));
        if (given.raw)
            texts.push_back(std::move(line.talk.back().content));
        else
            talks.push_back(std::move(line.talk));
    }

    std::map<std::size_t, json> waiting;  // replies end in any order, and are written in the order of the file
    std::size_t written = 0;
    const auto report = [&](std::size_t index, const weft::generation_result& result) {
        if (result.reason != weft::stop_reason::cancelled)
            waiting.emplace(index, with_data(describe(result, options[index], model.tokenizer()), lines[index].data));
        for (; waiting.contains(written); ++written) print_json(waiting.extract(written).mapped());
    };
    if (given.raw)
        generator.generate_each(texts, options, report);
    else
        generator.reply_each(open_chat_format(model, format), talks, options, report);
    return ctrl_c.stopped() ? interrupted : success;
}

/// A document comes before what is asked about it, with a blank line between them.
inline std::string joined(const std::string& document, const std::string& question) {
    return message(document, document.empty() || question.empty() ? "" : "\n\n", question);
}

/// All that the command line names: the text of --file, and PROMPT.
inline std::string named_prompt(const arguments& given) {
    const auto read = [&](const std::string& path) {
        std::string text = read_prompt(path);
        if (text.empty() && !given.raw) fail<weft::file_error>(source_name(path), ": holds no text");
        return text;
    };
    std::string text = given.prompt_file.empty() ? "" : read(given.prompt_file);
    if (given.prompt) text = joined(text, given.prompt == "-" ? read("-") : text_of_argument(*given.prompt, "PROMPT"));
    return text;
}

/// A request for a server may hold settings too, such as a temperature.
inline void tell_of_unread_members(const weft::json_field& request) {
    const std::set<std::string_view> read{"messages",
                                          "tools",
                                          "tool_choice",
                                          "parallel_tool_calls",
                                          "documents",
                                          "chat_template_kwargs",
                                          "add_generation_prompt",
                                          "continue_final_message"};
    std::set<std::string> unread;
    for (const auto& member : request.members())
        if (!read.contains(member.first)) unread.emplace(member.first);
    tell_of_fields(message(request.path(), ": only flags set options, so these members are not read"), unread);
}

/// The file of --messages, with what the flags add to it.
inline weft::chat_request read_conversation(const arguments& given) {
    const std::string name = source_name(given.messages_file), text = read_text(given.messages_file);
    weft::chat_request request = read_request(text, given);
    if (request.messages.empty()) fail<weft::value_error>(name, ": holds no messages");
    request.options = chat_options(given, request.options);
    if (const std::optional<std::string> system = system_message(given)) {
        if (request.messages.front().role == "system")
            fail<weft::value_error>(name, ": has a system message, so it cannot go with --system");
        request.messages.insert(request.messages.begin(), {"system", *system});
    }
    tell_of_unread_members(weft::detail::parse_json(text, name));
    return request;
}

inline exit_code run(const arguments& typed) {
    arguments given = checked(typed);
    if (!given.prompts_file.empty()) return run_prompts(given);
    const bool has_messages = !given.messages_file.empty();
    weft::chat_request request = has_messages ? read_conversation(given) : weft::chat_request{{}, chat_options(given)};
    const std::optional<std::string> system = has_messages ? std::nullopt : system_message(given);
    std::string prompt = named_prompt(given);
    const auto takes_stdin = [](const std::string& path) { return path == "-" || is_stdin(path); };
    std::optional<piped_document> piped;
    if (!has_messages && given.prompt != "-" && !takes_stdin(given.prompt_file) && !takes_stdin(given.tools_file))
        piped.emplace(given);
    const weft::any_model model = open_model(given);
    add_bias(given.generation, logit_bias(given, model.tokenizer()));
    if (piped) prompt = joined(piped->take(), prompt);
    if (!has_messages) request.messages.push_back({"user", prompt});

    const interruptible ctrl_c;
    stream(given, model.tokenizer(), ctrl_c.token(), [&](const weft::generation_options& options) {
        if (!given.raw) return open_session(model, request.options, system, given).reply_to(request.messages, options);
        return weft::generator(model, {.state = state_options(model, given),
                                       .executor = make_executor(given),
                                       .draft = open_draft(model, given)})
            .generate(prompt, options);
    });
    if (ctrl_c.stopped()) return interrupted;
    if (piped) piped->check_rest();
    return success;
}

}  // namespace cli
