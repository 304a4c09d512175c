// Turns a conversation into the prompt that a model was trained to answer.
#pragma once

#include <weft/core/defaulted.hpp>
#include <weft/core/linkage.hpp>
#include <weft/text/chat_message.hpp>
#include <weft/text/token.hpp>
#include <weft/text/tokenizer.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

namespace detail {
class chat_writer;
struct reply_rules;
}  // namespace detail

/// Messages from a JSON array, as transformers and OpenAI's API spell them. Throws value_error.
WEFT_API std::vector<chat_message> read_messages(std::string_view json);

/// The reverse of `read_messages`. Throws value_error.
WEFT_API std::string write_messages(std::span<const chat_message> messages);

/// What follows a conversation's last message.
enum class prompt_ending : std::uint8_t {
    automatic,  ///< `prefilled` if that message is the assistant's and calls no tool, and otherwise `new_reply`
    new_reply,  ///< the opening of the assistant's turn: transformers' `add_generation_prompt`
    prefilled,  ///< nothing, so that the model goes on with its text: transformers' `continue_final_message`
    closed,     ///< the end of its turn
};

namespace detail {
inline bool is_prefilled(std::span<const chat_message> messages, prompt_ending ending) {
    if (messages.empty()) return false;
    if (ending != prompt_ending::automatic) return ending == prompt_ending::prefilled;
    return messages.back().role == "assistant" && messages.back().tool_calls.empty();
}
}  // namespace detail

/// How a conversation becomes a prompt.
struct chat_options {
    /// One of chat_format::names(), in any letter case. If empty, the model's own template is run.
    std::string format{};
    /// The date that a model is told, if its prompt has one, as in "26 Jul 2024". If empty, it is the day the format
    /// was made, though Llama 3.1 has a fixed one.
    std::string date{};
    /// Whether a model that has the choice reasons before it answers. Unless it is named, the template decides.
    defaulted<bool> thinking = defaulted<bool>::unnamed(true);
    /// The tools that the model may call: a JSON array, as transformers and OpenAI's API spell it. Empty for none.
    std::string tools{};
    /// More variables for the template, as a JSON object: what others call `chat_template_kwargs`.
    std::string arguments{};
    prompt_ending ending = prompt_ending::automatic;
    /// Whether a conversation that the template refuses is tried again: with each content as one string, and then with
    /// the system message at the start of the user's first. Also whether earlier replies are put as the template needs.
    bool adapt_messages = true;
    /// "auto" lets a reply call tools, "none" does not, and "required" makes it, with arguments that fit their schemas.
    std::string tool_choice = "auto";
    /// If it is not empty, a reply is one call of the tool of this name.
    std::string required_tool{};
    /// Whether a reply may have several calls. If not, it ends with its first.
    bool parallel_tool_calls = true;
    /// Whether reasoning and calls are taken out of a reply. If not, its text holds them, with their markers.
    bool parse_reply = true;
};

/// A conversation, with the options that came with it.
struct chat_request {
    std::vector<chat_message> messages;
    chat_options options;
};

/// Reads a JSON object with `messages`, and perhaps `tools`, `tool_choice`, `parallel_tool_calls`, `documents`,
/// `chat_template_kwargs`, `add_generation_prompt` and `continue_final_message`. Other members are ignored. Throws
/// value_error.
WEFT_API chat_request read_chat_request(std::string_view json);

/// A conversation as a model reads it.
struct chat_prompt {
    std::vector<token> tokens;
    std::string text;        ///< for showing; it cannot tell a control token from a message that spells one
    bool prefilled = false;  ///< whether it ends within the last message
};

namespace detail {

/// What a new text follows, which decides whether a first space is a part of it.
enum class text_start : std::uint8_t {
    continues,    // earlier text
    fresh,        // nothing, so SentencePiece's mark is dropped
    after_label,  // "Assistant:", whose space the model writes
};

inline text_start start_of_reply(const chat_prompt& prompt, std::span<const chat_message> messages) {
    if (prompt.prefilled && !messages.empty() && !messages.back().content.empty()) return text_start::continues;
    return prompt.text.ends_with(':') ? text_start::after_label : text_start::fresh;
}

}  // namespace detail

/// One model's way of writing conversations. Immutable, so threads may share it.
class chat_format {
public:
    /// Throws unsupported_error if no format is named and the template is missing or is not Jinja, or if a named format
    /// is given tools or arguments. Throws value_error for an unknown name or tool_choice, or bad JSON.
    WEFT_API explicit chat_format(const tokenizer& source, const chat_options& options = {});

    /// The formats that can be named, for a model that has no template.
    WEFT_API static std::vector<std::string_view> names();

    /// One of names(), or "template" for the model's own. The text is static.
    [[nodiscard]] WEFT_API std::string_view name() const;

    /// The format in which the model calls tools, such as "hermes", or "" if weft knows none. The text is static.
    [[nodiscard]] WEFT_API std::string_view tool_format() const;

    /// The prompt for the assistant's reply, with its start token if the format has one. No text of a message, a tool
    /// or an argument becomes a control token or a turn's marker. Throws value_error for a conversation that the format
    /// does not accept, and unsupported_error for a template that passes a limit or needs what weft lacks.
    [[nodiscard]] WEFT_API chat_prompt prompt(std::span<const chat_message> messages) const;

    /// The tokens of prompt().
    [[nodiscard]] std::vector<token> encode(std::span<const chat_message> messages) const {
        return prompt(messages).tokens;
    }

    /// The text of prompt().
    [[nodiscard]] WEFT_API std::string render(std::span<const chat_message> messages) const;

    /// A reply ends at any of these tokens: the vocabulary's and the format's own.
    [[nodiscard]] const std::vector<token>& stop_tokens() const { return stop_tokens_; }

    /// A reply also ends at any of these texts, which are for a stop_filter.
    [[nodiscard]] const std::vector<std::string>& stop_strings() const { return stop_strings_; }

    /// The tokens that mark a reply's reasoning and calls, which are for `decode_options::shown`.
    [[nodiscard]] WEFT_API const std::vector<token>& shown_tokens() const;

private:
    friend class reply_parser;
    std::shared_ptr<const detail::chat_writer> writer_;
    std::shared_ptr<const detail::reply_rules> rules_;
    std::vector<token> stop_tokens_;
    std::vector<std::string> stop_strings_;
};

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/text/definitions/chat_format.hpp>
#endif
