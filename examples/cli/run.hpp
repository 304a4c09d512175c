// weft run and weft chat.
#pragma once

#include "input.hpp"
#include "model.hpp"
#include "output.hpp"
#include "piped_document.hpp"
#include "prompt_lines.hpp"

#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/session.hpp>

#include <functional>
#include <map>
#include <optional>
#include <set>

namespace cli {

inline std::optional<std::string> system_message(const arguments& given) {
    return given.system ? std::optional(text_of_argument(*given.system, "--system")) : std::nullopt;
}

inline weft::chat_options chat_options(const arguments& given) {
    weft::chat_options options{.format = given.chat_format};
    if (given.no_thinking) options.thinking = false;
    return options;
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

inline weft::session open_session(const weft::any_model& model, const std::optional<std::string>& system,
                                  const arguments& given) {
    open_chat_format(model, given);
    weft::session_options options{
        .chat = chat_options(given), .state = state_options(given), .executor = make_executor(given)};
    if (system) options.system = *system;
    return weft::session(model, options);
}

/// The arguments with their constraint compiled, so that a bad one is refused before the model is loaded.
inline arguments with_constraint(arguments given) {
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

inline json describe(const weft::generation_result& result, const arguments& given) {
    json fields{{"reply", result.text},
                {"stop_reason", name_of(result.reason)},
                {"prompt_tokens", result.prompt_tokens},
                {"reused_tokens", result.reused_tokens},
                {"generated_tokens", result.generated_tokens},
                {"seed", result.seed}};
    if (given.generation.constraint) fields["incomplete"] = result.incomplete;
    return fields;
}

/// Writes the text that `start` begins to stdout as it comes, and then how it went to stderr.
inline void stream(const arguments& given, const std::stop_token& stop,
                   const std::function<weft::generation(const weft::generation_options&)>& start) {
    constexpr std::size_t short_prompt = 256;
    progress_bar bar("reading");
    weft::generation_options options = given.generation;
    options.stop = stop;
    options.progress = [&](std::size_t fed, std::size_t total) {
        if (total - fed > short_prompt) bar.show(fed, total);
    };
    weft::generation text = start(options);
    const weft::generation_result& result = text.result();
    auto piece = text.begin();
    bar.wipe();
    if (given.json) return print_json(describe(text.finish(), given));
    for (; piece != text.end(); ++piece) print(*piece);
    print('\n');

    if (result.reason == weft::stop_reason::context_full)
        tell("weft: the context is full at ", result.prompt_tokens + result.generated_tokens - 1,
             " tokens, so the text is cut short; --context sets its size");
    if (result.reason == weft::stop_reason::max_tokens && !given.generation.max_tokens.named())
        tell("weft: the model's own settings end a reply at ", result.generated_tokens,
             " tokens; -n sets another limit");
    if (result.incomplete)
        tell("weft: the reply was cut by ", name_of(result.reason), " before it could fit the constraint");
    if (result.decode_seconds > 0)
        tell("[prompt: ", result.prompt_tokens - result.reused_tokens, " tokens in ",
             decimal(1000 * result.prompt_seconds), " ms; reply: ", result.generated_tokens, " tokens at ",
             decimal(result.decode_speed()), " a second", result.seed == 0 ? "" : message("; seed ", result.seed), ']');
}

/// Names the fields that are taken for data, since a mistyped setting would be one.
inline void tell_of_data(const std::vector<prompt_line>& lines) {
    constexpr std::size_t most_names = 20;
    std::set<std::string> names;
    std::string listed;
    for (const prompt_line& line : lines)
        for (const auto& field : line.data.items())
            if (names.insert(field.key()).second && names.size() <= most_names)
                listed += message(listed.empty() ? "" : ", ", weft::detail::printable(field.key()));
    if (!names.empty())
        tell("weft: these fields are copied to the output, and change no reply: ", listed,
             names.size() > most_names ? " and more" : "");
}

inline exit_code run_prompts(const arguments& given) {
    std::vector<prompt_line> lines = read_prompt_lines(given, system_message(given));
    tell_of_data(lines);
    const weft::any_model model = open_model(given);
    const weft::generator generator(
        model, {.state = state_options(given), .executor = make_executor(given), .batch_size = given.prompts_at_once});
    const interruptible ctrl_c;
    std::vector<weft::generation_options> options;
    std::vector<std::string> texts;
    std::vector<std::vector<weft::chat_message>> talks;
    for (prompt_line& line : lines) {
        line.options.stop = ctrl_c.token();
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
            waiting.emplace(index, with_data(describe(result, given), lines[index].data));
        for (; waiting.contains(written); ++written) print_json(waiting.extract(written).mapped());
    };
    if (given.raw)
        generator.generate_each(texts, options, report);
    else
        generator.reply_each(open_chat_format(model, given), talks, options, report);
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

inline exit_code run(const arguments& typed) {
    const arguments given = with_constraint(typed);
    check_ranges(given.generation);
    if (!given.prompts_file.empty()) return run_prompts(given);
    const std::optional<std::string> system = system_message(given);
    std::string prompt = named_prompt(given);
    std::optional<piped_document> piped;
    if (given.prompt != "-" && given.prompt_file != "-" && !is_stdin(given.prompt_file)) piped.emplace(given);
    const weft::any_model model = open_model(given);
    if (piped) prompt = joined(piped->take(), prompt);

    const interruptible ctrl_c;
    stream(given, ctrl_c.token(), [&](const weft::generation_options& options) {
        if (!given.raw) return open_session(model, system, given).reply(prompt, options);
        return weft::generator(model, {.state = state_options(given), .executor = make_executor(given)})
            .generate(prompt, options);
    });
    if (ctrl_c.stopped()) return interrupted;
    if (piped) piped->check_rest();
    return success;
}

/// Reads a line and acts on it. Gives the exit code if the chat is over.
inline std::optional<exit_code> take_turn(weft::session& talk, line_reader& lines, const arguments& given) {
    std::string line;
    if (!lines.next(line) || line == "/exit") return success;
    if (line == "/reset") talk.reset();
    if (line == "/reset" || is_blank(line)) return std::nullopt;
    const interruptible ctrl_c;
    stream(given, ctrl_c.token(), [&](weft::generation_options options) {
        // A conversation keeps its first reply's seed, so that --seed can repeat all of it.
        if (const auto last = talk.last_reply(); last.prompt_tokens > 0) options.sampling.seed = last.seed;
        return talk.reply(line, options);
    });
    if (ctrl_c.stopped() && !is_terminal(stdin)) return interrupted;
    return std::nullopt;
}

inline exit_code chat(const arguments& typed) {
    const arguments given = with_constraint(typed);
    check_ranges(given.generation);
    const std::optional<std::string> system = system_message(given);
    line_reader lines(given);
    weft::session talk = open_session(open_model(given), system, given);
    const bool interactive = is_terminal(stdin);
    if (interactive) tell("Ctrl-C stops a reply, /reset forgets the conversation, and /exit or Ctrl-D ends it.");
    for (;;) {
        if (interactive) std::fputs("> ", stderr);
        try {
            if (const auto ending = take_turn(talk, lines, given)) return *ending;
        } catch (const weft::context_error& problem) {
            if (!interactive) throw;
            tell("weft: ", problem.what(), "; /reset starts afresh");
        } catch (const weft::value_error& problem) {  // such as a line that is not UTF-8
            if (!interactive) throw;
            tell("weft: ", problem.what());
        }
    }
}

}  // namespace cli
