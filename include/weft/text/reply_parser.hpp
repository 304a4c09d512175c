// Takes reasoning and tool calls out of a reply as its tokens come.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/grammar/constraint.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weft {

/// What one reply may be.
struct reply_options {
    /// As in `chat_options`. If both are empty, the format's are used.
    std::string tool_choice{}, required_tool{};
    /// The shape of the answer, if the reply has one.
    weft::constraint constraint{};
    /// The same seed and conversation give calls the same ids.
    std::uint64_t seed = 0;
};

/// What some tokens have added to a reply: whole characters and whole calls. It lasts until its parser is next used.
struct reply_piece {
    std::string_view text{}, reasoning{};
    std::span<const tool_call> tool_calls{};
};

/// Follows one reply. Sessions and generators run one; this is for a loop of your own.
class reply_parser {
public:
    /// `prompt` is `format.prompt(messages)`. Throws value_error for a choice that the format's tools cannot meet, and
    /// unsupported_error, with its name, for whatever would not be enforced in a call that must fit its schema.
    WEFT_API reply_parser(const chat_format& format, std::span<const chat_message> messages, const chat_prompt& prompt,
                          const reply_options& options = {});
    WEFT_API reply_parser(reply_parser&&) noexcept;
    WEFT_API reply_parser& operator=(reply_parser&&) noexcept;
    WEFT_API ~reply_parser();

    /// Takes the reply's next tokens, but not the stop token that ends it. Throws value_error for an unknown id.
    WEFT_API reply_piece push(std::span<const token> ids);
    reply_piece push(token id) { return push(std::span<const token>(&id, 1)); }

    /// Ends the reply, and gives what was held back. A call that is not whole comes as text.
    WEFT_API reply_piece finish();

    /// Whether the reply has the only call that it may have. Later tokens are ignored.
    [[nodiscard]] WEFT_API bool finished() const;

    /// Whether a call is required, and the reply so far is not whole calls alone.
    [[nodiscard]] WEFT_API bool lacks_call() const;

    /// What the tokens must be held to, for a constraint_matcher: calls, the options' constraint, or either. It is
    /// empty if the reply is free.
    [[nodiscard]] WEFT_API const constraint& shape() const;

    /// The token that opens a call, if there is one and the choice is "none".
    [[nodiscard]] WEFT_API std::optional<token> banned_token() const;

private:
    struct parts;
    std::unique_ptr<parts> self_;
};

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/text/definitions/reply_parser.hpp>
#endif
