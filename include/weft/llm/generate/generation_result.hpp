// What a generation gives.
#pragma once

#include <weft/text/chat_message.hpp>
#include <weft/text/log_probabilities.hpp>
#include <weft/text/token.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// Why a text ended.
enum class stop_reason {
    none,          ///< it is still going
    stop_token,    ///< one of the model's, the chat format's or the options'; or a constraint or a call ends it
    stop_string,   ///< one of the chat format's or the options'
    max_tokens,    ///< it has as many as the options allow
    context_full,  ///< the state has no room for another token
    cancelled,     ///< by a std::stop_token, `scheduler::cancel`, leaving the loop, or an exception
};

/// The reason as the enum spells it, such as "max_tokens".
constexpr std::string_view name_of(stop_reason reason) {
    switch (reason) {
        case stop_reason::stop_token: return "stop_token";
        case stop_reason::stop_string: return "stop_string";
        case stop_reason::max_tokens: return "max_tokens";
        case stop_reason::context_full: return "context_full";
        case stop_reason::cancelled: return "cancelled";
        case stop_reason::none: break;
    }
    return "none";
}

/// A generated text, and what it cost.
struct generation_result {
    std::string text{};  ///< the pieces so far; of a chat reply, the answer without its reasoning and calls
    stop_reason reason = stop_reason::none;
    std::size_t prompt_tokens = 0;     ///< with the chat format's own, and all earlier turns
    std::size_t reused_tokens = 0;     ///< those of the prompt that the state already held
    std::size_t generated_tokens = 0;  ///< a stop token among them
    std::size_t guessed_tokens = 0;    ///< those that were guessed right, and so needed no pass of their own
    /// The time that the first token took, and all the others, counted only while a step was running.
    double prompt_seconds = 0, decode_seconds = 0;
    /// The seed that was named, or the random one. Given as `sampling.seed` with the same prompt, it repeats the text.
    std::uint64_t seed = 0;
    /// The text does not fit its constraint yet, or a required call is not whole. At the end, `reason` says what cut
    /// it.
    bool incomplete = false;
    std::string reasoning{};                 ///< what a reply has thought before its text
    std::vector<tool_call> tool_calls{};     ///< each once it is whole
    std::vector<token> tokens{};             ///< all that were generated, those of a stop or a marker too
    std::vector<token_logprobs> logprobs{};  ///< one for each of `tokens`, if the options ask for them

    /// Tokens a second after the first, or 0 if none were timed.
    [[nodiscard]] double decode_speed() const {
        return decode_seconds > 0 ? static_cast<double>(generated_tokens - 1) / decode_seconds : 0;
    }
};

/// What has been added to a result. It lasts until its generation is next read.
struct generation_update {
    std::string_view text, reasoning;
    std::span<const tool_call> tool_calls;
    std::span<const token> tokens;
    std::span<const token_logprobs> logprobs;
};

}  // namespace weft
