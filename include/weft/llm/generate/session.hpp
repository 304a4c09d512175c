// A conversation with a model.
#pragma once

#include <weft/core/defaulted.hpp>
#include <weft/core/linkage.hpp>
#include <weft/llm/generate/generation.hpp>
#include <weft/llm/generate/scheduler.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/text/chat_format.hpp>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::inline WEFT_ISA {

/// What a session keeps for its whole life.
struct session_options {
    /// The system message, which may be empty. Unless it is named, the model's own default, if it has one.
    defaulted<std::string> system = defaulted<std::string>::unnamed();
    chat_options chat{};                       ///< how the conversation becomes a prompt
    generation_options generation{};           ///< for each reply, under those that the reply names
    state_options state{};                     ///< the context, the KV dtype and the adapter
    std::shared_ptr<cpu_executor> executor{};  ///< may be shared with others; by default it makes its own
    std::string cache_scope{};                 ///< on a shared scheduler, as `request::cache_scope`
    std::optional<any_model> draft{};          ///< as `scheduler_options::draft`
};

/// Shares ownership of its model, and keeps its state between turns. For one thread at a time. One that was moved from
/// may only be assigned to or destroyed.
class session {
public:
    /// Throws what `model.tokenizer()` does, and unsupported_error if the model has no usable template.
    WEFT_API explicit session(const any_model& model, const session_options& options = {});
    /// One whose replies share passes and prefixes with the scheduler's other requests. Also throws value_error if
    /// `options` sets a context, a KV dtype, `executor` or `draft`, which are the scheduler's.
    WEFT_API explicit session(const scheduler& shared, const session_options& options = {});
    WEFT_API session(session&&) noexcept;
    WEFT_API session& operator=(session&&) noexcept;
    WEFT_API ~session();

    /// Adds the user's turn, and the assistant's: what is read from the result. If that is cancelled before it has any
    /// text, reasoning or call, neither turn stays. Throws context_error if the conversation no longer fits, and then
    /// leaves it as it was.
    [[nodiscard]] WEFT_API generation reply(std::string_view text);

    /// The same, with the options that `options` names in place of the session's, for this reply alone.
    [[nodiscard]] WEFT_API generation reply(std::string_view text, const generation_options& options);

    /// The same after any messages, such as tools' results. If the last is the assistant's and calls no tool, the reply
    /// goes on from its text, and the two become one message.
    [[nodiscard]] WEFT_API generation reply_to(const std::vector<chat_message>& added,
                                               const generation_options& options = {});

    /// The last reply's text, stop reason, token counts and seed. It is empty after set_messages() and reset().
    [[nodiscard]] WEFT_API generation_result last_reply() const;

    /// The conversation so far, with its system message.
    [[nodiscard]] WEFT_API std::vector<chat_message> messages() const;

    /// Replaces the conversation, system message included. What the two have in common is not computed again.
    WEFT_API void set_messages(std::vector<chat_message> talk) noexcept;

    /// Forgets all but the system message of the options.
    WEFT_API void reset();

    /// How many tokens the context has left for the next message and its reply. Throws what `chat_format::prompt` does.
    [[nodiscard]] WEFT_API std::size_t tokens_left() const;

    /// A session with the same options and conversation, which goes its own way. The two share what has been computed,
    /// and may go to different threads. Throws as tokens_left does.
    [[nodiscard]] WEFT_API session fork() const;

    /// Writes the conversation and its state to a file, which appears whole or not at all. Throws file_error, and
    /// value_error for one of the model's own files.
    WEFT_API void save(const std::filesystem::path& path) const;

    /// Takes the conversation in a file in place of its own, and returns how many tokens' state came with it. A state
    /// of another model, adapter, KV dtype or context is left out, and computed again by the next reply. Throws
    /// file_error for a damaged file and unsupported_error for a later version, and then changes nothing.
    WEFT_API std::size_t load(const std::filesystem::path& path);

private:
    struct parts;
    WEFT_API explicit session(std::unique_ptr<parts> self);
    std::unique_ptr<parts> self_;
};

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/generate/definitions/session.hpp>
#endif
