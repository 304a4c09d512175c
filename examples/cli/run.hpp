// weft run and weft chat.
#pragma once

#include "input.hpp"
#include "model.hpp"
#include "output.hpp"

#include <weft/llm/generator.hpp>
#include <weft/llm/session.hpp>

#include <functional>
#include <map>
#include <optional>
#include <sstream>

namespace cli {

inline weft::generation_options generation_options(const arguments& given, const std::stop_token& stop) {
    return {.sampling = given.sampling,
            .max_tokens = given.max_tokens,
            .stop_strings = given.stop_strings,
            .stop = stop,
            .speculate = !given.no_speculation};
}

/// Throws for a flag that is out of range, before a model is loaded or a user has typed.
inline void check_generation_flags(const arguments& given) {
    const weft::sampler sampling(given.sampling);
    const weft::stop_filter stops(given.stop_strings);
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

inline weft::session open_session(const weft::any_model& model, const std::string& system, const arguments& given) {
    open_chat_format(model, given);
    return weft::session(model, {.system = system,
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

/// Writes the text that `start` begins to stdout as it comes, and then how it went to stderr.
inline void stream(const arguments& given, const std::stop_token& stop,
                   const std::function<weft::generation(const weft::generation_options&)>& start) {
    constexpr std::size_t short_prompt = 256;
    progress_bar bar("reading");
    weft::generation_options options = generation_options(given, stop);
    options.progress = [&](std::size_t fed, std::size_t total) {
        if (total - fed > short_prompt) bar.show(fed, total);
    };
    weft::generation text = start(options);
    const weft::generation_result& result = text.result();
    auto piece = text.begin();
    bar.wipe();
    if (given.json) return print_json(describe(text.finish()));
    for (; piece != text.end(); ++piece) print(*piece);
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
    std::istringstream lines(with_plain_lines(read_text(path)));
    const std::string name = source_name(path);
    std::vector<std::string> prompts;
    std::string line;
    for (std::size_t number = 1; std::getline(lines, line); ++number)
        if (!is_blank(line))
            prompts.push_back(weft::detail::parse_json(line, message(name, ':', number))["prompt"].as<std::string>());
    if (prompts.empty()) fail<weft::file_error>(name, ": holds no prompts");
    return prompts;
}

inline exit_code run_prompts(const arguments& given) {
    const std::vector<std::string> texts = read_prompts(given.prompts_file);
    const std::string system = text_of_argument(given.system, "--system");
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
            if (!system.empty()) talks[i].push_back({"system", system});
            talks[i].push_back({"user", texts[i]});
        }
        generator.reply_all(open_chat_format(model, given), talks, options, report);
    }
    return ctrl_c.stopped() ? interrupted : success;
}

inline exit_code run(const arguments& given) {
    check_generation_flags(given);
    if (!given.prompts_file.empty()) return run_prompts(given);
    const std::string system = text_of_argument(given.system, "--system");
    const bool from_file = !given.prompt_file.empty();
    const std::string prompt = from_file ? read_prompt(given.prompt_file) : text_of_argument(given.prompt, "PROMPT");
    if (from_file && prompt.empty() && !given.raw)
        fail<weft::file_error>(source_name(given.prompt_file), ": holds no text");
    const weft::any_model model = open_model(given);
    const interruptible ctrl_c;
    stream(given, ctrl_c.token(), [&](const weft::generation_options& options) {
        if (!given.raw) return open_session(model, system, given).reply(prompt, options);
        return weft::generator(model, {.state = state_options(given), .executor = make_executor(given)})
            .generate(prompt, options);
    });
    return ctrl_c.stopped() ? interrupted : success;
}

/// Reads a line and acts on it. Gives the exit code if the chat is over.
inline std::optional<exit_code> take_turn(weft::session& talk, line_reader& lines, const arguments& given) {
    std::string line;
    if (!lines.next(line) || line == "/exit") return success;
    if (line == "/reset") talk.reset();
    if (line == "/reset" || is_blank(line)) return std::nullopt;
    const interruptible ctrl_c;
    stream(given, ctrl_c.token(), [&](const weft::generation_options& options) { return talk.reply(line, options); });
    if (ctrl_c.stopped() && !is_terminal(stdin)) return interrupted;
    return std::nullopt;
}

inline exit_code chat(const arguments& given) {
    check_generation_flags(given);
    const std::string system = text_of_argument(given.system, "--system");
    weft::session talk = open_session(open_model(given), system, given);
    const bool interactive = is_terminal(stdin);
    if (interactive) tell("Ctrl-C stops a reply, /reset forgets the conversation, and /exit or Ctrl-D ends it.");
    for (line_reader lines;;) {
        if (interactive) std::fputs("> ", stderr);
        try {
            if (const auto ending = take_turn(talk, lines, given)) return *ending;
        } catch (const weft::context_error& problem) {
            if (!interactive) throw;
            tell("weft: ", problem.what(), "; /reset starts afresh");
        } catch (const weft::value_error& problem) {  // such as half a character, which a backspace can leave
            if (!interactive) throw;
            tell("weft: ", problem.what());
        }
    }
}

}  // namespace cli
