// What a generation takes and gives.
#pragma once

#include <weft/text/sampler.hpp>
#include <weft/text/token.hpp>

#include <cstddef>
#include <functional>
#include <limits>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// How one text is generated, and where it ends. The callbacks run on the thread that reads the text.
struct generation_options {
    sampling_options sampling{};
    /// The most tokens to generate. By default only the context limits them.
    std::size_t max_tokens = std::numeric_limits<std::size_t>::max();
    std::vector<std::string> stop_strings{};  ///< the text ends before the first of them
    std::vector<token> stop_tokens{};         ///< besides the model's own
    /// Called before each sample, with the prompt and the tokens so far. A logit of -inf bans a token.
    std::function<void(std::span<float> logits, std::span<const token> tokens)> edit_logits{};
    /// Called before each chunk of a prompt, with how many of its tokens the state holds. What it throws ends the text.
    std::function<void(std::size_t tokens_fed, std::size_t prompt_tokens)> progress{};
    /// Ends the text with stop_reason::cancelled, within a token or a chunk of the prompt.
    std::stop_token stop{};
    /// With a KV cache, check guesses from the earlier text beside each token. It changes only the speed.
    bool speculate = true;
};

/// Why a text ended.
enum class stop_reason {
    none,          ///< it is still going
    stop_token,    ///< one of the model's, the chat format's or the options'
    stop_string,   ///< one of the chat format's or the options'
    max_tokens,    ///< it has as many as the options allow
    context_full,  ///< the state has no room for another token
    cancelled,     ///< by a std::stop_token, by leaving the loop, or by an exception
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
    std::string text{};  ///< the pieces so far
    stop_reason reason = stop_reason::none;
    std::size_t prompt_tokens = 0;     ///< with the chat format's own, and all earlier turns
    std::size_t reused_tokens = 0;     ///< those of the prompt that the state already held
    std::size_t generated_tokens = 0;  ///< a stop token among them
    std::size_t guessed_tokens = 0;    ///< those that were guessed right, and so needed no pass of their own
    /// The time that the first token took, and all the others, without the reader's own. In a batch both are 0.
    double prompt_seconds = 0, decode_seconds = 0;

    /// Tokens a second after the first, or 0 if none were timed.
    [[nodiscard]] double decode_speed() const {
        return decode_seconds > 0 ? static_cast<double>(generated_tokens - 1) / decode_seconds : 0;
    }
};

}  // namespace weft
