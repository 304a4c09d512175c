// What a generation takes.
#pragma once

#include <weft/core/defaulted.hpp>
#include <weft/llm/generate/generation_result.hpp>
#include <weft/nn/adapter.hpp>
#include <weft/text/grammar/constraint.hpp>
#include <weft/text/sampling_options.hpp>
#include <weft/text/token.hpp>

#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

namespace weft {

/// How one text is generated, and where it ends. An option that is not named keeps the session's value, or else the
/// model's own, or else the default here. The callbacks run on the thread that reads the text or, where requests
/// share a scheduler, on that of any of its readers.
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
    /// Is added to these tokens' logits, before `edit_logits`; -inf bans one.
    defaulted<std::map<token, float>> logit_bias = defaulted<std::map<token, float>>::unnamed();
    /// Gives each token's log-probability, as the model has it before any bias, penalty, mask or temperature.
    defaulted<bool> logprobs = defaulted<bool>::unnamed(false);
    /// Gives them with so many of the likeliest tokens at each position, up to 256. Above 0 it implies `logprobs`.
    defaulted<std::size_t> top_logprobs = defaulted<std::size_t>::unnamed(0);
    /// For a chat reply, as in `chat_options`. Naming either of the two sets aside both of the format's.
    defaulted<std::string> tool_choice = defaulted<std::string>::unnamed();
    defaulted<std::string> required_tool = defaulted<std::string>::unnamed();
    /// What the model runs with, in place of the `state.adapter` of the scheduler or the session. `{}` names none.
    defaulted<weft::adapter> adapter = defaulted<weft::adapter>::unnamed();
};

}  // namespace weft
