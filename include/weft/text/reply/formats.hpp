// The table of the ways in which models write reasoning and tool calls.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::detail {

struct reasoning_marks {
    std::string_view opening, closing;
    std::string_view label{};  // follows the opening, and is no part of the reasoning
};

inline constexpr auto reasoning_formats = std::to_array<reasoning_marks>({{"<think>", "</think>"},
                                                                          {"[THINK]", "[/THINK]"},
                                                                          {"<|channel>", "<channel|>", "thought\n"},
                                                                          {"<seed:think>", "</seed:think>"},
                                                                          {"<|START_THINKING|>", "<|END_THINKING|>"}});

/// A Harmony reply is a list of messages: start, a header that names a channel and perhaps a tool, message, text, end.
template <class Text>
struct harmony_marks {
    Text start, channel, constrain, message, end;
};

inline constexpr harmony_marks<std::string_view> harmony{"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>",
                                                         "<|end|>"};
inline constexpr std::string_view harmony_recipient = "to=functions.";

/// What stands between a call's opening and its closing.
enum class call_body : std::uint8_t {
    object,   // {"name": "f", "arguments": {"a": 1}}
    named,    // f, then {"a": 1}
    tagged,   // f, then each key and each value between tags, with strings as they are
    braced,   // f{a:1}, with strings as they are between two `quote`s
    python,   // f(a=1)
    channel,  // a Harmony message to functions.f
};

/// The markers of a call, in the order that they come. Most formats have few of them.
template <class Text>
struct call_marks {
    Text opening{}, before_name{}, after_name{}, before_id{}, before_arguments{};
    Text before_key{}, after_key{}, before_value{}, after_value{}, quote{};
    Text after_arguments{}, closing{};

    template <class Other>
    [[nodiscard]] call_marks<Other> mapped(const auto& to) const {
        return {to(opening),   to(before_name),  to(after_name),  to(before_id), to(before_arguments), to(before_key),
                to(after_key), to(before_value), to(after_value), to(quote),     to(after_arguments),  to(closing)};
    }
};

struct call_format {
    std::string_view name;
    std::array<std::string_view, 2> signs;     // a template that has all of these writes it,
    std::array<std::string_view, 2> unless{};  // but not if it has one of these
    call_body body = call_body::object;
    call_marks<std::string_view> marks{};  // with no opening, a call can only be the start of the answer
    std::string_view arguments_key = "arguments";
    std::string_view other_opening{};  // plain text that its models write in place of the opening
    bool listed = false;               // one opening, and then all the calls in square brackets
    bool single = false;               // its templates take one call in a turn
    bool padded = false;               // a value has a line end before and after it
    bool has_ids = false;              // the model may write an id
};

/// The first that fits a template is its format.
inline constexpr auto call_formats = [] {
    const auto xml = [](std::string_view opening, std::string_view closing) {
        return call_marks<std::string_view>{.opening = opening,
                                            .before_name = "<function=",
                                            .after_name = ">",
                                            .before_key = "<parameter=",
                                            .after_key = ">",
                                            .after_value = "</parameter>",
                                            .after_arguments = "</function>",
                                            .closing = closing};
    };
    return std::to_array<call_format>({
        {.name = "harmony", .signs = {harmony.channel, harmony.message}, .body = call_body::channel, .single = true},
        {.name = "gemma4",
         .signs = {"<|tool_call>"},
         .body = call_body::braced,
         .marks = {.opening = "<|tool_call>", .before_name = "call:", .quote = "<|\"|>", .closing = "<tool_call|>"}},
        {.name = "glm",
         .signs = {"<tool_call>", "<arg_key>"},
         .body = call_body::tagged,
         .marks = {.opening = "<tool_call>",
                   .before_key = "<arg_key>",
                   .after_key = "</arg_key>",
                   .before_value = "<arg_value>",
                   .after_value = "</arg_value>",
                   .closing = "</tool_call>"}},
        {.name = "qwen-xml",
         .signs = {"<tool_call>", "<function="},
         .body = call_body::tagged,
         .marks = xml("<tool_call>", "</tool_call>"),
         .padded = true},
        {.name = "seed-xml",
         .signs = {"<seed:tool_call>", "<function="},
         .body = call_body::tagged,
         .marks = xml("<seed:tool_call>", "</seed:tool_call>")},
        {.name = "mistral",
         .signs = {"[TOOL_CALLS]", "[ARGS]"},
         .body = call_body::named,
         .marks = {.opening = "[TOOL_CALLS]", .before_id = "[CALL_ID]", .before_arguments = "[ARGS]"},
         .has_ids = true},
        {.name = "mistral-list",
         .signs = {"[TOOL_CALLS]"},
         .marks = {.opening = "[TOOL_CALLS]"},
         .listed = true,
         .has_ids = true},
        {.name = "granite",
         .signs = {"<|tool_call|>"},
         .marks = {.opening = "<|tool_call|>"},
         .other_opening = "<tool_call>",
         .listed = true},
        {.name = "hermes",
         .signs = {"<tool_call>", "arguments"},
         .unless = {"<invoke", "<tool_calls>"},
         .marks = {.opening = "<tool_call>", .closing = "</tool_call>"}},
        {.name = "llama",
         .signs = {"<|start_header_id|>", "\"parameters\": dictionary"},
         .arguments_key = "parameters",
         .single = true},
        {.name = "lfm",
         .signs = {"List of tools: ", "<|im_start|>"},
         .body = call_body::python,
         .marks = {.opening = "<|tool_call_start|>", .closing = "<|tool_call_end|>"},
         .listed = true},
    });
}();

/// Null if the template's calls, if it has any, are in none of the formats.
inline const call_format* call_format_of(std::string_view source) {
    const auto has = [&](std::string_view sign) { return source.find(sign) != source.npos; };
    const auto rules_out = [&](std::string_view sign) { return !sign.empty() && has(sign); };
    for (const call_format& format : call_formats)
        if (std::ranges::all_of(format.signs, has) && std::ranges::none_of(format.unless, rules_out)) return &format;
    return nullptr;
}

/// Outside JSON, a tool's name ends at white space or at one of these, and a key at a line end or at one of its set.
inline constexpr std::string_view name_stops = " <>{}[](),\"'";
inline constexpr std::string_view bare_key_stops = "<>{}[](),\"':=", tagged_key_stops = "<>";

/// Mistral's templates accept no other ids than so many letters and digits.
inline constexpr std::size_t call_id_size = 9;

}  // namespace weft::detail
