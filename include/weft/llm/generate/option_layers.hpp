// Settles a generation's options: what the call names, then what its session names, then the model's own settings.
#pragma once

#include <weft/core/error.hpp>
#include <weft/llm/generate/generation_options.hpp>
#include <weft/text/generation_defaults.hpp>

#include <optional>

namespace weft::detail {

/// `options`, with `below`'s value for each that it does not name.
inline generation_options laid_over(generation_options options, const generation_options& below) {
    fill_in(options.sampling.temperature, below.sampling.temperature);
    fill_in(options.sampling.top_k, below.sampling.top_k);
    fill_in(options.sampling.top_p, below.sampling.top_p);
    fill_in(options.sampling.min_p, below.sampling.min_p);
    fill_in(options.sampling.repeat_penalty, below.sampling.repeat_penalty);
    fill_in(options.sampling.presence_penalty, below.sampling.presence_penalty);
    fill_in(options.sampling.penalty_window, below.sampling.penalty_window);
    fill_in(options.sampling.seed, below.sampling.seed);
    fill_in(options.sampling.frequency_penalty, below.sampling.frequency_penalty);
    fill_in(options.logit_bias, below.logit_bias);
    fill_in(options.max_tokens, below.max_tokens);
    fill_in(options.stop_strings, below.stop_strings);
    fill_in(options.stop_tokens, below.stop_tokens);
    fill_in(options.edit_logits, below.edit_logits);
    fill_in(options.progress, below.progress);
    fill_in(options.stop, below.stop);
    fill_in(options.speculate, below.speculate);
    fill_in(options.constraint, below.constraint);
    fill_in(options.logprobs, below.logprobs);
    fill_in(options.top_logprobs, below.top_logprobs);
    if (!options.tool_choice.named() && !options.required_tool.named()) {
        options.tool_choice = below.tool_choice;
        options.required_tool = below.required_tool;
    }
    fill_in(options.adapter, below.adapter);
    return options;
}

/// The same over a model's settings, whose stop strings always count. Throws unsupported_error if the model asks for
/// sampling that weft lacks, and the caller has not chosen a temperature.
inline generation_options laid_over(generation_options options, const generation_defaults& model) {
    if (!model.refusal.empty() && !options.sampling.temperature.named())
        fail<unsupported_error>(model.refusal, "; set the `temperature` option to generate without it");
    const auto take = []<class T>(defaulted<T>& option, const std::optional<T>& setting) {
        if (setting && !option.named()) option = *setting;
    };
    take(options.sampling.temperature, model.temperature);
    take(options.sampling.top_k, model.top_k);
    take(options.sampling.top_p, model.top_p);
    take(options.sampling.min_p, model.min_p);
    take(options.sampling.repeat_penalty, model.repeat_penalty);
    take(options.sampling.penalty_window, model.penalty_window);
    take(options.max_tokens, model.max_tokens);
    options.stop_strings.insert(options.stop_strings.end(), model.stop_strings.begin(), model.stop_strings.end());
    return options;
}

}  // namespace weft::detail
