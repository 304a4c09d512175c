// Turns a conversation into the prompt that a model was trained to answer.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/text/chat_message.hpp>
#include <weft/text/token.hpp>
#include <weft/text/tokenizer.hpp>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

namespace detail {
class chat_writer;
}  // namespace detail

/// Which chat format to use, and the settings that some formats have.
struct chat_options {
    /// One of chat_format::names(), in any letter case. If empty, the tokenizer's chat template decides.
    std::string format{};
    /// The date that a model is told, if its prompt has one, as in "26 Jul 2024". If empty, it is the day the format
    /// was made, though Llama 3.1 has a fixed one.
    std::string date{};
    /// Whether a model that has the choice reasons before it answers.
    bool thinking = true;
};

/// One model's way of writing conversations. Immutable, so threads may share it.
class chat_format {
public:
    /// Throws unsupported_error if no format is named and the template is missing or writes none that weft knows, and
    /// value_error for an unknown name.
    WEFT_API explicit chat_format(const tokenizer& source, chat_options options = {});

    /// Every format's name.
    WEFT_API static std::vector<std::string_view> names();

    /// One of names(). The text is static.
    [[nodiscard]] WEFT_API std::string_view name() const;

    /// The prompt for the assistant's next reply, with its start token if the format has one. No message's text becomes
    /// a control token or a turn's marker. A first message with the role "system", even an empty one, takes the place
    /// of the template's default. Throws value_error unless the roles are in an order that the format allows, ending
    /// with "user".
    [[nodiscard]] WEFT_API std::vector<token> encode(std::span<const chat_message> messages) const;

    /// The same prompt as text, for showing. It cannot tell a control token from a message that spells one.
    [[nodiscard]] WEFT_API std::string render(std::span<const chat_message> messages) const;

    /// A reply ends at any of these tokens: the vocabulary's and the format's own.
    [[nodiscard]] const std::vector<token>& stop_tokens() const { return stop_tokens_; }

    /// A reply also ends at any of these texts, which are for a stop_filter.
    [[nodiscard]] const std::vector<std::string>& stop_strings() const { return stop_strings_; }

    /// The tokens that part a reply's reasoning from its answer, which are for `decode_options::shown`.
    [[nodiscard]] const std::vector<token>& shown_tokens() const { return shown_tokens_; }

private:
    std::shared_ptr<const detail::chat_writer> writer_;
    std::vector<token> stop_tokens_, shown_tokens_;
    std::vector<std::string> stop_strings_;
};

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/text/definitions/chat_format.hpp>
#endif
