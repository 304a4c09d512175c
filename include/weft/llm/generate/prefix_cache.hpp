// A state that knows which tokens it holds, so that a prompt costs only the part that is new.
#pragma once

#include <weft/llm/generate/drafter.hpp>
#include <weft/llm/runtime/any_model.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// A KV cache rewinds to the very token where a new prompt parts from the old. A recurrent state, and a window that has
/// moved on, can go back only to a mark, so each prompt leaves two where the next is likely to part: where this one
/// did, and shortly before its end. A model that is not causal can reuse nothing, since each token's keys depend on the
/// rest of its prompt.
class prefix_cache {
public:
    /// Without an executor, it makes one of its own.
    prefix_cache(any_model model, const state_options& options, std::shared_ptr<cpu_executor> cpu)
        : model_(std::move(model)),
          cpu_(cpu ? std::move(cpu) : std::make_shared<cpu_executor>()),
          state_(model_.make_state(options)),
          logits_(1 + std::min(drafter::most_tokens, state_.rewind_reach()), model_.vocab_size()) {}

    [[nodiscard]] const any_model& model() const { return model_; }
    [[nodiscard]] std::size_t context() const { return state_.context(); }
    /// For the token after those that were last fed.
    [[nodiscard]] std::span<float> logits() { return {logits_[row_].data(), logits_.extent(1)}; }

    /// Makes the state hold `prompt`, unless it is stopped first. Returns how many tokens it did not have to feed.
    std::size_t start(std::span<const token> prompt, const std::stop_token& stop,
                      const std::function<void(std::size_t, std::size_t)>& progress) {
        const auto goes_on = [&] {
            if (progress && !stop.stop_requested()) progress(held_.size(), prompt.size());
            return !stop.stop_requested();
        };
        held_.reserve(prompt.size() + 4096);
        row_ = 0;
        if (state_.is_causal()) {
            const std::size_t reused = feed_in_chunks(prompt, [&] { return state_.is_causal() && goes_on(); });
            if (state_.is_causal()) return reused;
        }
        rewind(0);
        if (goes_on()) feed(prompt, slice(logits_, 0, 1));
        return 0;
    }

    /// Sets logits() for `tokens`, which are one more than last time. A KV cache, which can take them back, is also fed
    /// up to `guess_limit` guesses at what follows. Returns whether this token was one, and so cost nothing.
    bool extend(std::span<const token> tokens, std::size_t guess_limit) {
        const std::size_t last = tokens.size() - 1;
        if (last < held_.size()) {
            const bool right = held_[last] == tokens[last];
            if (row_ == 0) drafter_.learn(right);
            if (right) {
                ++row_;
                return true;
            }
            rewind(last);
        }
        const std::size_t room = std::min({guess_limit, logits_.extent(0) - 1, context() - tokens.size()});
        const auto guesses = room > 0 && state_.is_causal() ? drafter_.draft(tokens) : std::span<const token>();
        const std::size_t count = 1 + std::min(room, guesses.size());
        std::array<token, 1 + drafter::most_tokens> fresh{tokens[last]};
        std::copy_n(guesses.begin(), count - 1, fresh.begin() + 1);
        row_ = 0;
        feed(std::span(fresh).first(count), slice(logits_, 0, count));
        return false;
    }

private:
    static constexpr std::size_t chunk_tokens = 256;     // between two looks at the stop token
    static constexpr std::size_t unsettled_tokens = 32;  // a reply's opening, which later prompts may write otherwise
    static constexpr std::size_t most_marks = 3;         // each holds recurrent values, or a window of pages

    struct saved_mark {
        std::size_t length;
        any_state::mark_type mark;
    };

    void feed(std::span<const token> fresh, const view<f32, dyn, dyn>& logits) {
        const std::size_t length = held_.size() + fresh.size();
        if (held_.capacity() < length) held_.reserve(2 * length);  // nothing may throw after `forward`
        model_.forward(*cpu_, fresh, state_, logits);
        held_.insert(held_.end(), fresh.begin(), fresh.end());
    }

    /// Returns how many tokens it did not have to feed.
    std::size_t feed_in_chunks(std::span<const token> prompt, const auto& goes_on) {
        // The last token is always fed, for its logits.
        const auto parting = std::mismatch(held_.begin(), held_.end(), prompt.begin(), prompt.end() - 1);
        const auto shared = static_cast<std::size_t>(parting.first - held_.begin());
        rewind(shared);
        const std::size_t reused = held_.size();
        const std::size_t settled = prompt.size() - std::min(prompt.size(), unsettled_tokens);
        const bool needs_marks = state_.rewind_reach() < context();
        const bool marks_afterwards = state_.rewind_reach() >= unsettled_tokens;  // which saves a pass
        const auto feed_and_mark = [&](std::size_t length) {
            if (length < held_.size()) return;
            feed_until(prompt.first(length), goes_on);
            leave_mark(held_.size());
        };
        if (needs_marks) feed_and_mark(shared);
        if (needs_marks && !marks_afterwards) feed_and_mark(settled);
        feed_until(prompt.first(prompt.size() - std::min(prompt.size() - held_.size(), chunk_tokens)), goes_on);
        if (goes_on()) feed(prompt.subspan(held_.size()), slice(logits_, 0, 1));
        if (needs_marks && marks_afterwards) leave_mark(std::min(settled, held_.size()));
        return reused;
    }

    void feed_until(std::span<const token> tokens, const auto& goes_on) {
        while (held_.size() < tokens.size() && goes_on())
            feed(tokens.subspan(held_.size(), std::min(tokens.size() - held_.size(), chunk_tokens)),
                 view<f32, dyn, dyn>(nullptr, 0, 0));
    }

    void leave_mark(std::size_t length) {
        if (length == 0 || (!marks_.empty() && marks_.back().length >= length)) return;
        auto mark = length == held_.size() ? std::optional(state_.mark()) : state_.mark_at(length);
        if (!mark) return;
        if (marks_.size() == most_marks) marks_.erase(marks_.begin());
        marks_.push_back({length, *std::move(mark)});
    }

    /// Goes back to `length`, or to the latest point before it that the state can reach.
    void rewind(std::size_t length) {
        if (length == held_.size()) return;
        while (!marks_.empty() && marks_.back().length > length) marks_.pop_back();
        if (!state_.rewind_to(length)) {
            if (marks_.empty())
                state_.reset();
            else
                state_.rewind(marks_.back().mark);
        }
        held_.resize(state_.length());
    }

    any_model model_;
    std::shared_ptr<cpu_executor> cpu_;
    any_state state_;
    std::vector<token> held_;
    std::vector<saved_mark> marks_;  // by length
    tensor<f32, dyn, dyn> logits_;   // of the last token that was fed, and of the guesses fed with it
    std::size_t row_ = 0;
    drafter drafter_;
};

}  // namespace weft::detail::inline WEFT_ISA
