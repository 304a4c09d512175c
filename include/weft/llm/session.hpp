// A conversation with a model.
#pragma once

#include <weft/llm/generation.hpp>
#include <weft/text/chat_format.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::inline WEFT_ISA {

/// What a session keeps for its whole life.
struct session_options {
    std::string system{};                      ///< if empty, the model's own default, if it has one
    chat_options chat{};                       ///< how the conversation becomes a prompt
    generation_options generation{};           ///< for each reply that is given none of its own
    state_options state{};                     ///< the context, and the KV dtype
    std::shared_ptr<cpu_executor> executor{};  ///< may be shared with others; by default it makes its own
};

/// Shares ownership of its model, and keeps its state between turns. For one thread at a time.
class session {
public:
    /// Throws what `model.tokenizer()` does, and unsupported_error if the model has no chat format that weft knows.
    explicit session(const any_model& model, session_options options = {})
        : options_(std::move(options)),
          format_(model.tokenizer(), options_.chat),
          cache_(std::make_shared<detail::prefix_cache>(model, options_.state, options_.executor)) {
        reset();
    }
    session(session&&) = default;
    session& operator=(session&&) = default;

    /// Adds the user's turn, and the assistant's: the pieces that are read from the result, however few they are.
    /// Throws context_error if the conversation no longer fits, and then leaves it as it was.
    [[nodiscard]] generation reply(std::string_view text) { return reply(text, options_.generation); }

    /// The same, with other options than the session's.
    [[nodiscard]] generation reply(std::string_view text, generation_options options) {
        std::vector<chat_message> talk = messages();
        talk.push_back({"user", std::string(text)});
        auto next = std::make_shared<detail::continuation>(
            detail::continue_chat(cache_->model().tokenizer(), format_, talk, std::move(options), cache_->context()));
        set_messages(std::move(talk));
        current_ = std::move(next);
        return {cache_, current_};
    }

    /// The last reply's text, stop reason and token counts. It is empty after set_messages() and reset().
    [[nodiscard]] generation_result last_reply() const { return current_ ? current_->result : generation_result{}; }

    /// The conversation so far, with its system message.
    [[nodiscard]] std::vector<chat_message> messages() const {
        std::vector<chat_message> talk = earlier_;
        if (current_) talk.push_back({"assistant", current_->result.text});
        return talk;
    }

    /// Replaces the conversation, system message included. What the two have in common is not computed again.
    void set_messages(std::vector<chat_message> talk) noexcept {
        if (current_) std::exchange(current_, nullptr)->cancel();
        earlier_ = std::move(talk);
    }

    /// Forgets all but the system message of the options.
    void reset() {
        set_messages({});
        if (!options_.system.empty()) earlier_.push_back({"system", options_.system});
    }

private:
    session_options options_;
    chat_format format_;
    std::shared_ptr<detail::prefix_cache> cache_;
    std::vector<chat_message> earlier_;              // all but the last reply
    std::shared_ptr<detail::continuation> current_;  // the last reply, which may still be growing
};

}  // namespace weft::inline WEFT_ISA
