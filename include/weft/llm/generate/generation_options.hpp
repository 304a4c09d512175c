// What a generation takes and gives.
#pragma once

#include <weft/core/defaulted.hpp>
#include <weft/text/grammar/constraint.hpp>
#include <weft/text/sampling_options.hpp>
#include <weft/text/token.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// How one text is generated, and where it ends. An option that is not named keeps the session's value, or else the
/// model's own, or else the default here. The callbacks run on the thread that reads the text.
struct generation_options {
    using edit_function = std::function<void(std::span<float> logits, std::span<const token> tokens)>;
    using progress_function = std::function<void(std::size_t tokens_fed, std::size_t prompt_tokens)>;

    sampling_options sampling{};
    /// The most tokens to generate. By default only the context limits them.
    defaulted<std::size_t> max_tokens = defaulted<std::size_t>::unnamed(std::numeric_limits<std::size_t>::max());
    /// The text ends before the first of these, or of the model's own.
    defaulted<std::vector<std::string>> stop_strings = defaulted<std::vector<std::string>>::unnamed();
    /// The text ends at any of these, or of the model's own.
    defaulted<std::vector<token>> stop_tokens = defaulted<std::vector<token>>::unnamed();
    /// Called before each sample, with the prompt and the tokens so far. A logit of -inf bans a token.
    defaulted<edit_function> edit_logits = defaulted<edit_function>::unnamed();
    /// Called before each chunk of a prompt, with how many of its tokens the state holds. What it throws ends the text.
    defaulted<progress_function> progress = defaulted<progress_function>::unnamed();
    /// Ends the text with stop_reason::cancelled, within a token or a chunk of the prompt.
    defaulted<std::stop_token> stop = defaulted<std::stop_token>::unnamed();
    /// With a KV cache, check guesses from the earlier text beside each token. It changes only the speed.
    defaulted<bool> speculate = defaulted<bool>::unnamed(true);
    /// The shape that the text must have, after any reasoning. It masks the logits after `edit_logits`.
    defaulted<weft::constraint> constraint = defaulted<weft::constraint>::unnamed();
};

/// Why a text ended.
enum class stop_reason {
    none,          ///< it is still going
    stop_token,    ///< one of the model's, the chat format's or the options'; or the constraint allows no more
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
    /// The seed that was named, or the random one. Given as `sampling.seed` with the same prompt, it repeats the text.
    std::uint64_t seed = 0;
    /// There is a constraint, and the text does not fit it yet. Once the text has ended, `reason` says what cut it.
    bool incomplete = false;

    /// Tokens a second after the first, or 0 if none were timed.
    [[nodiscard]] double decode_speed() const {
        return decode_seconds > 0 ? static_cast<double>(generated_tokens - 1) / decode_seconds : 0;
    }
};

}  // namespace weft
