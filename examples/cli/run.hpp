// weft run and weft chat.
#pragma once

#include "input.hpp"
#include "model.hpp"
#include "reports.hpp"

#include <weft/llm/generator.hpp>
#include <weft/llm/session.hpp>

#include <iostream>
#include <map>
#include <sstream>

namespace cli {

inline weft::generation_options generation_options(const arguments& given, const std::stop_token& stop) {
    return {.sampling = given.sampling,
            .max_tokens = given.max_tokens,
            .stop_strings = given.stop_strings,
            .stop = stop,
            .speculate = !given.no_speculation};
}

inline weft::chat_options chat_options(const arguments& given) {
    return {.format = given.chat_format, .thinking = !given.no_thinking};
}

/// Throws unless the model can chat, saying what to do otherwise.
inline weft::chat_format open_chat_format(const weft::any_model& model, const arguments& given) {
    const weft::tokenizer& words = model.tokenizer();
    try {
        return weft::chat_format(words, chat_options(given));
    } catch (const weft::unsupported_error& problem) {
        fail<weft::unsupported_error>(problem.what(), "; or continue plain text with weft run --raw");
    }
}

inline weft::session open_session(const weft::any_model& model, const arguments& given) {
    open_chat_format(model, given);
    return weft::session(model, {.system = given.system,
                                 .chat = chat_options(given),
                                 .state = state_options(given),
                                 .executor = make_executor(given)});
}

inline json describe(const weft::generation_result& result) {
    return {{"reply", result.text},
            {"stop_reason", name_of(result.reason)},
            {"prompt_tokens", result.prompt_tokens},
            {"reused_tokens", result.reused_tokens},
            {"generated_tokens", result.generated_tokens}};
}

/// Writes the text to stdout as it comes, and then how it went to stderr.
inline void stream(weft::generation text, const arguments& given) {
    if (given.json) return print_json(describe(text.finish()));
    const weft::generation_result& result = text.result();
    for (const std::string_view piece : text) print(piece);
    print('\n');

    if (result.reason == weft::stop_reason::context_full)
        tell("weft: the context is full at ", result.prompt_tokens + result.generated_tokens - 1,
             " tokens, so the text is cut short; --context sets its size");
    if (result.decode_seconds > 0)
        tell("[prompt: ", result.prompt_tokens - result.reused_tokens, " tokens in ",
             decimal(1000 * result.prompt_seconds), " ms; reply: ", result.generated_tokens, " tokens at ",
             decimal(result.decode_speed()), " a second]");
}

/// The "prompt" of each line that is not blank.
inline std::vector<std::string> read_prompts(const std::string& path) {
    std::istringstream lines(read_text(path));
    std::vector<std::string> prompts;
    std::string line;
    for (std::size_t number = 1; std::getline(lines, line); ++number)
        if (line.find_first_not_of(" \t\r") != line.npos)
            prompts.push_back(weft::detail::parse_json(line, message(path, ':', number))["prompt"].as<std::string>());
    return prompts;
}

inline exit_code run_prompts(const arguments& given) {
    const std::vector<std::string> texts = read_prompts(given.prompts_file);
    const weft::any_model model = open_model(given);
    const weft::generator generator(
        model, {.state = state_options(given), .executor = make_executor(given), .batch_size = given.prompts_at_once});
    const interruptible ctrl_c;
    const weft::generation_options options = generation_options(given, ctrl_c.token());

    std::map<std::size_t, json> waiting;  // replies end in any order, and are written in the order of the file
    std::size_t written = 0;
    const auto report = [&](std::size_t index, const weft::generation_result& result) {
        if (result.reason != weft::stop_reason::cancelled) waiting.emplace(index, describe(result));
        for (; waiting.contains(written); ++written) print_json(waiting.extract(written).mapped());
    };
    if (given.raw) {
        generator.generate_all(texts, options, report);
    } else {
        std::vector<std::vector<weft::chat_message>> talks(texts.size());
        for (std::size_t i = 0; i < texts.size(); ++i) {
            if (!given.system.empty()) talks[i].push_back({"system", given.system});
            talks[i].push_back({"user", texts[i]});
        }
        generator.reply_all(open_chat_format(model, given), talks, options, report);
    }
    return ctrl_c.stopped() ? interrupted : success;
}

inline exit_code run(const arguments& given) {
    if (!given.prompts_file.empty()) return run_prompts(given);
    const std::string prompt = given.prompt_file.empty() ? given.prompt : read_prompt(given.prompt_file);
    const weft::any_model model = open_model(given);
    const interruptible ctrl_c;
    const weft::generation_options options = generation_options(given, ctrl_c.token());
    if (given.raw) {
        weft::generator plain(model, {.state = state_options(given), .executor = make_executor(given)});
        stream(plain.generate(prompt, options), given);
    } else {
        stream(open_session(model, given).reply(prompt, options), given);
    }
    return ctrl_c.stopped() ? interrupted : success;
}

inline exit_code chat(const arguments& given) {
    weft::session talk = open_session(open_model(given), given);
    const bool interactive = is_terminal(stdin);
    if (interactive) tell("Ctrl-C stops a reply, /reset forgets the conversation, and /exit or Ctrl-D ends it.");
    for (std::string line;;) {
        if (interactive) std::fputs("> ", stderr);
        if (!std::getline(std::cin, line)) return success;
        line = weft::detail::decode_text(line, "stdin");
        if (line.ends_with('\r')) line.pop_back();
        if (line == "/exit") return success;
        if (line == "/reset") talk.reset();
        if (line == "/reset" || line.empty()) continue;
        const interruptible ctrl_c;
        try {
            stream(talk.reply(line, generation_options(given, ctrl_c.token())), given);
        } catch (const weft::context_error& problem) {
            if (!interactive) throw;
            tell("weft: ", problem.what(), "; /reset starts afresh");
        }
        if (ctrl_c.stopped() && !interactive) return interrupted;
    }
}

}  // namespace cli
