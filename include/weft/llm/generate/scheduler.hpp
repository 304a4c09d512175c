// Generates for many users at once.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/generate/generation.hpp>
#include <weft/llm/generate/scheduler_options.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/text/chat_format.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace weft::inline WEFT_ISA {

/// A prompt, in just one of three forms, and how to continue it.
struct request {
    std::vector<chat_message> messages{};  ///< a conversation to reply to
    std::string text{};                    ///< plain text, which gets the start token that the model expects
    std::vector<token> tokens{};           ///< ids, as they are
    std::optional<chat_format> format{};   ///< for `messages`; by default the model's own, with no tools
    generation_options options{};
    /// Requests share prefixes only within a scope. Give each tenant its own, since a reply's speed shows what others
    /// in its scope have asked.
    std::string cache_scope{};
};

/// Runs its requests in shared passes over the weights, each with the bits that it would have alone. Any thread may
/// call anything, and copies are the same scheduler. It has no thread of its own: reading a generation runs steps.
class scheduler {
public:
    /// Shares ownership of the model. Throws what `model.tokenizer()` does, and value_error for an option out of range.
    WEFT_API explicit scheduler(const any_model& model, const scheduler_options& options = {});

    /// Queues a request, and returns at once. Throws context_error or memory_error if its prompt could not run even
    /// alone, value_error for a bad prompt or option, and what `chat_format` does.
    [[nodiscard]] WEFT_API generation submit(const request& wanted) const;

    /// One pass over the running requests, for a program that polls its generations. Says whether any request is left.
    /// A request's own failure is thrown to its reader, and not here.
    WEFT_API bool step() const;

    /// As `generation::cancel`, for the request with this `generation::id()`. Says whether it had yet to end.
    WEFT_API bool cancel(std::uint64_t id) const;

    /// Waits for the step that is running, if there is one.
    [[nodiscard]] WEFT_API scheduler_counts counts() const;

    [[nodiscard]] WEFT_API const any_model& model() const;

private:
    friend class session;
    std::shared_ptr<detail::dispatcher> dispatcher_;
};

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/generate/definitions/scheduler.hpp>
#endif
