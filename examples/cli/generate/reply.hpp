// Writes a reply: for a person as it comes, or as a line of JSON.
#pragma once

#include "../arguments.hpp"
#include "../output.hpp"
#include "../terminal/terminal.hpp"

#include <weft/llm/generate/generation.hpp>
#include <weft/text/tokenizer.hpp>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

/// As a message of --messages has it.
inline json describe(const weft::tool_call& call) {
    const json parsed = json::parse(call.arguments, nullptr, false);
    json fields{{"type", "function"},
                {"function", {{"name", call.name}, {"arguments", parsed.is_object() ? parsed : json(call.arguments)}}}};
    if (!call.id.empty()) fields["id"] = call.id;
    return fields;
}

/// to_text writes U+FFFD for a part of a character, and null for -inf.
inline json describe(const weft::scored_token& token, const weft::tokenizer& words) {
    const std::string bytes = words.bytes(token.id);
    return {{"id", token.id},
            {"token", bytes},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())},
            {"logprob", token.logprob}};
}

inline json describe(const weft::generation_result& result, const weft::generation_options& options,
                     const weft::tokenizer& words) {
    // A model may never close the reasoning that its template opened. A script that reads only `reply` must not lose
    // it.
    const bool only_reasons = result.text.empty() && result.tool_calls.empty();
    json fields{{"reply", only_reasons ? result.reasoning : result.text},
                {"stop_reason", name_of(result.reason)},
                {"prompt_tokens", result.prompt_tokens},
                {"reused_tokens", result.reused_tokens},
                {"generated_tokens", result.generated_tokens},
                {"seed", result.seed}};
    if (options.constraint) fields["incomplete"] = result.incomplete;
    if (!result.reasoning.empty()) fields["reasoning"] = result.reasoning;
    for (const weft::tool_call& call : result.tool_calls) fields["tool_calls"].push_back(describe(call));
    if (options.logprobs || options.top_logprobs > 0) fields["logprobs"] = json::array();
    for (const weft::token_logprobs& position : result.logprobs) {
        json chosen = describe(weft::scored_token{position.id, position.logprob}, words);
        chosen["top_logprobs"] = json::array();
        for (const weft::scored_token& other : position.best) chosen["top_logprobs"].push_back(describe(other, words));
        fields["logprobs"].push_back(std::move(chosen));
    }
    return fields;
}

/// Keeps a reply's parts apart. A file or a pipe on stdout gets no reasoning, which then goes to stderr.
class reply_writer {
public:
    void add(const weft::generation_update& update) {
        if (!update.reasoning.empty()) add_reasoning(update.reasoning);
        if (!update.text.empty()) add_text(update.text);
        for (const weft::tool_call& call : update.tool_calls) {
            add_text(message(within_text_ ? "\n" : "", to_text(describe(call)), '\n'));
            ends_in_call_ = true;
        }
    }

    void finish() {
        end_reasoning();
        if (!ends_in_call_) print('\n');
    }

private:
    static bool may_dim() {
        const char* refusal = std::getenv("NO_COLOR");
        return (refusal == nullptr || *refusal == '\0') && !is_dumb_terminal();
    }

    void add_reasoning(std::string_view piece) {
        if (!reasoning_ && within_text_ && aside_ == stdout) add_text("\n");
        if (!reasoning_ && labels_) write_aside("[reasoning]\n");
        reasoning_ = true;
        within_reasoning_ = !piece.ends_with('\n');
        const std::string text = safe_for(aside_, std::string(piece));
        write_aside(dims_ ? message("\033[2m", text, "\033[0m") : text);  // so that no signal leaves it dim
    }

    void end_reasoning() {
        if (!std::exchange(reasoning_, false)) return;
        write_aside(message(within_reasoning_ ? "\n" : "", labels_ ? "[end of reasoning]\n" : ""));
    }

    void add_text(std::string_view piece) {
        end_reasoning();
        print(piece);
        within_text_ = !piece.ends_with('\n');
        ends_in_call_ = false;
    }

    void write_aside(std::string_view text) const {
        if (aside_ == stdout)
            print_as_it_is(text);
        else
            std::fwrite(text.data(), 1, text.size(), stderr);
    }

    std::FILE* aside_ = is_terminal(stdout) ? stdout : stderr;
    bool dims_ = is_terminal(aside_) && may_dim();
    bool labels_ = is_terminal(aside_) && !dims_;
    bool reasoning_ = false, ends_in_call_ = false;
    bool within_reasoning_ = false, within_text_ = false;  // whether a line of each is unfinished
};

inline void tell_how_it_went(const weft::generation_result& result, const weft::generation_options& options) {
    const bool met_limit = result.reason == weft::stop_reason::max_tokens;
    if (result.reason == weft::stop_reason::context_full)
        tell("weft: the context is full at ", result.prompt_tokens + result.generated_tokens - 1,
             " tokens, so the text is cut short; --context sets its size");
    if (met_limit && !options.max_tokens.named())
        tell("weft: the model's own settings end a reply at ", result.generated_tokens,
             " tokens; -n sets another limit");
    if (met_limit && !result.reasoning.empty() && result.text.empty() && result.tool_calls.empty())
        tell("weft: the reply was cut while the model was reasoning; raise -n, or try --no-thinking");
    if (result.incomplete)
        tell("weft: the reply was cut by ", name_of(result.reason), " before it could fit the constraint");
    if (result.decode_seconds > 0)
        tell("[prompt: ", result.prompt_tokens - result.reused_tokens, " tokens in ",
             decimal(1000 * result.prompt_seconds), " ms; reply: ", result.generated_tokens, " tokens at ",
             decimal(result.decode_speed()), " a second", result.seed == 0 ? "" : message("; seed ", result.seed), ']');
}

/// Writes the reply that `start` begins to stdout, and then how it went to stderr. `meanwhile` is called after each
/// token, and each slice of the prompt.
inline void stream(const arguments& given, const weft::tokenizer& words, const std::stop_token& stop,
                   const std::function<weft::generation(const weft::generation_options&)>& start,
                   const std::function<void()>& meanwhile = nullptr) {
    constexpr std::size_t short_prompt = 256;
    progress_bar bar("reading");
    weft::generation_options options = given.generation;
    options.stop = stop;
    options.progress = [&](std::size_t fed, std::size_t total) {
        if (total - fed > short_prompt) bar.show(fed, total);
        if (meanwhile) meanwhile();
    };
    weft::generation reply = start(options);
    reply_writer writer;
    while (const std::optional<weft::generation_update> update = reply.next()) {
        bar.wipe();
        if (!given.json) writer.add(*update);
        if (meanwhile) meanwhile();
    }
    bar.wipe();
    if (given.json) return print_json(describe(reply.result(), options, words));
    writer.finish();
    tell_how_it_went(reply.result(), options);
}

}  // namespace cli
