// Turns one sequence's logits into tokens and text, and knows when to stop. It runs no model.
#pragma once

#include <weft/llm/generate/generation_options.hpp>
#include <weft/llm/generate/option_layers.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/grammar/constraint.hpp>
#include <weft/text/reply_parser.hpp>
#include <weft/text/sampler.hpp>
#include <weft/text/stop_filter.hpp>
#include <weft/text/tokenizer.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// The conversation that a reply belongs to.
struct chat_turn {
    const chat_format& format;
    std::span<const chat_message> messages;
    const chat_prompt& prompt;
};

class continuation {
public:
    /// `chat` is null for plain text, which is never parsed.
    /// Throws value_error for an empty prompt or a bad option, and context_error for a prompt that does not fit.
    continuation(const tokenizer& words, std::span<const token> prompt, generation_options options, text_start start,
                 std::size_t context, const chat_turn* chat = nullptr)
        : options_(laid_over(std::move(options), words.defaults())),
          sampler_(seeded(options_.sampling, choose_seed(options_.sampling) + turn_of(chat)), words.size()),
          decoder_(words, {.continuation = start != text_start::fresh}),
          filter_(options_.stop_strings),
          context_(context) {
        if (prompt.empty()) fail<value_error>("the prompt is empty, and the model has no start token to continue from");
        if (prompt.size() > context)
            fail<context_error>("the context is full: the prompt has ", prompt.size(), " tokens, but it holds at most ",
                                context);
        if (options_.top_logprobs > limits::top_logprobs)
            fail<value_error>("top_logprobs is ", options_.top_logprobs.value(), ", but must be at most ",
                              limits::top_logprobs);
        check_bias(words.size());
        for (const token id : words.defaults().banned_tokens) options_.logit_bias[id] = banned;
        if (options_.logprobs || options_.top_logprobs > 0) model_logits_.resize(words.size());
        for (const token id : words.stop_tokens()) options_.stop_tokens.push_back(id);
        result.seed = sampler_.seed() - turn_of(chat);
        if (chat != nullptr)
            start_reply(*chat);
        else if (options_.tool_choice == "required" || !options_.required_tool.empty())
            fail<value_error>("a tool call is required, but the prompt is plain text and not a chat");
        if (options_.constraint) {
            matcher_.emplace(options_.constraint, words,
                             matcher_options{.stop_tokens = options_.stop_tokens,
                                             .prompt = prompt,
                                             .may_reason = start != text_start::continues,
                                             .continuation = start != text_start::fresh,
                                             .drops_space = start == text_start::after_label});
            result.incomplete = !matcher_->complete();
        }
        // Room for a long reply. Past it, the buffers double as the cache does.
        const std::size_t room = std::min<std::size_t>({options_.max_tokens, context - prompt.size() + 1, 4096});
        tokens_.reserve(prompt.size() + room);
        tokens_.assign(prompt.begin(), prompt.end());
        result.text.reserve(8 * room);
        if (parser_) result.reasoning.reserve(8 * room);
        result.tokens.reserve(room);
        result.prompt_tokens = prompt.size();
        if (options_.max_tokens == 0) result.reason = stop_reason::max_tokens;
    }

    /// The prompt and what followed.
    [[nodiscard]] std::span<const token> tokens() const { return tokens_; }
    [[nodiscard]] const std::stop_token& stop() const { return options_.stop; }
    [[nodiscard]] const generation_options::progress_function& progress() const { return options_.progress; }
    [[nodiscard]] const defaulted<weft::adapter>& adapter() const { return options_.adapter; }
    /// How many tokens after the next one are worth guessing.
    [[nodiscard]] std::size_t guess_limit() const {
        return options_.speculate ? options_.max_tokens - result.generated_tokens - 1 : 0;
    }
    /// A copy draws the random numbers that this one is about to.
    [[nodiscard]] const sampler& chooser() const { return sampler_; }
    [[nodiscard]] bool is_constrained() const { return static_cast<bool>(options_.constraint); }
    [[nodiscard]] bool finished() const { return result.reason != stop_reason::none; }

    /// The options' bias, and the bans of the model and the chat.
    void add_bias(std::span<float> logits) const {
        for (const auto& [id, bias] : options_.logit_bias) {
            if (static_cast<std::size_t>(id) >= logits.size()) continue;
            float& logit = logits[static_cast<std::size_t>(id)];
            logit = bias == banned ? bias : logit + bias;
        }
    }

    /// Chooses the token that follows tokens(), and adds to the text what is now safe to show.
    void advance(std::span<float> logits) {
        model_logits_.resize(std::min(model_logits_.size(), logits.size()));
        std::copy_n(logits.begin(), model_logits_.size(), model_logits_.begin());
        add_bias(logits);
        if (options_.edit_logits) options_.edit_logits(logits, tokens_);
        if (matcher_) matcher_->mask(logits);
        const token id = sampler_.sample(logits, tokens_);
        if (matcher_) {
            matcher_->accept(id);
            result.incomplete = !matcher_->complete();
        }
        tokens_.push_back(id);
        result.tokens.push_back(id);
        ++result.generated_tokens;
        if (!model_logits_.empty()) result.logprobs.push_back(score_token(model_logits_, id, options_.top_logprobs));
        if (std::find(options_.stop_tokens.begin(), options_.stop_tokens.end(), id) != options_.stop_tokens.end())
            return finish(stop_reason::stop_token);
        add(parser_ ? parser_->push(id) : reply_piece{.text = decoder_.push(id)});
        if (filter_.stopped())
            end_with(stop_reason::stop_string);
        else if ((matcher_ && matcher_->finished()) || (parser_ && parser_->finished()))
            finish(stop_reason::stop_token);
        else if (result.generated_tokens == options_.max_tokens)
            finish(stop_reason::max_tokens);
        else if (tokens_.size() > context_)
            finish(stop_reason::context_full);
    }

    /// Leaves the text as it was last seen.
    void cancel() noexcept {
        if (!finished()) end_with(stop_reason::cancelled);
    }

    generation_result result;

private:
    static constexpr float banned = -std::numeric_limits<float>::infinity();

    void check_bias(std::size_t token_count) const {
        for (const auto& [id, bias] : options_.logit_bias) {
            if (static_cast<std::size_t>(id) >= token_count)
                fail<value_error>("logit_bias has token ", id, ", but ids run from 0 to ", token_count - 1);
            if (bias != banned && !std::isfinite(bias))
                fail<value_error>("logit_bias of token ", id, " is ", bias, ", but must be finite, or -inf");
        }
    }

    static sampling_options seeded(sampling_options options, std::uint64_t seed) {
        options.seed = seed;
        return options;
    }

    /// It is added to the seed, or every turn of a conversation would draw the same numbers.
    static std::size_t turn_of(const chat_turn* chat) { return chat != nullptr ? (chat->messages.size() - 1) / 2 : 0; }

    void start_reply(const chat_turn& chat) {
        parser_.emplace(chat.format, chat.messages, chat.prompt,
                        reply_options{options_.tool_choice.value(), options_.required_tool.value(),
                                      options_.constraint.value(), result.seed});
        options_.constraint = parser_->shape();
        if (const std::optional<token> id = parser_->banned_token()) options_.logit_bias[*id] = banned;
    }

    void add(const reply_piece& piece) {
        result.reasoning += piece.reasoning;
        result.text += filter_.push(piece.text);
        result.tool_calls.insert(result.tool_calls.end(), piece.tool_calls.begin(), piece.tool_calls.end());
    }

    void end_with(stop_reason reason) noexcept {
        result.reason = reason;
        if (parser_) result.incomplete = !parser_->finished() && (result.incomplete || parser_->lacks_call());
        // These two leave out text that the matcher has seen.
        if (matcher_ && (reason == stop_reason::stop_string || reason == stop_reason::cancelled))
            result.incomplete = true;
    }

    void finish(stop_reason reason) {
        add(parser_ ? parser_->finish() : reply_piece{.text = decoder_.finish()});
        end_with(filter_.stopped() ? stop_reason::stop_string : reason);
        result.text += filter_.finish();
    }

    generation_options options_;
    sampler sampler_;
    stream_decoder decoder_;              // for plain text
    std::optional<reply_parser> parser_;  // for a reply
    stop_filter filter_;
    std::optional<constraint_matcher> matcher_;
    std::vector<token> tokens_;
    std::vector<float> model_logits_;  // before any edit, if log-probabilities are wanted
    std::size_t context_;
};

/// Continues plain text. A new start token ends it too, since that opens another document.
inline continuation continue_text(const tokenizer& words, std::span<const token> prompt, generation_options options,
                                  std::size_t context) {
    const std::optional<token> bos = words.bos();
    if (bos) options.stop_tokens.push_back(*bos);
    const bool fresh = std::all_of(prompt.begin(), prompt.end(), [&](token id) { return id == bos; });
    return {words, prompt, std::move(options), fresh ? text_start::fresh : text_start::continues, context};
}

/// The same for a prompt that is still text, and gets the start token that the model expects.
inline continuation continue_text(const tokenizer& words, std::string_view prompt, generation_options options,
                                  std::size_t context) {
    const std::optional<token> bos = words.bos();
    std::vector<token> tokens = words.encode(prompt);
    if (bos && (words.adds_bos() || tokens.empty())) tokens.insert(tokens.begin(), *bos);
    return continue_text(words, tokens, std::move(options), context);
}

/// Writes the assistant's next turn.
inline continuation continue_chat(const tokenizer& words, const chat_format& format, std::span<const chat_message> talk,
                                  generation_options options, std::size_t context) {
    for (const token id : format.stop_tokens()) options.stop_tokens.push_back(id);
    for (const std::string& text : format.stop_strings()) options.stop_strings.push_back(text);
    const chat_prompt prompt = format.prompt(talk);
    const chat_turn chat{format, talk, prompt};
    return {words, prompt.tokens, std::move(options), start_of_reply(prompt, talk), context, &chat};
}

}  // namespace weft::detail
