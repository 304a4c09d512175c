// Chooses the guesses that a decoding pass checks. They change only the speed: each token is still drawn from the very
// logits that plain decoding would give, and a guess counts if it is that token.
#pragma once

#include <weft/core/system.hpp>
#include <weft/llm/generate/guessing/draft_model.hpp>
#include <weft/llm/generate/guessing/pacer.hpp>
#include <weft/llm/generate/guessing/repeats.hpp>
#include <weft/llm/generate/scheduler_options.hpp>
#include <weft/llm/generate/scheduling/task.hpp>
#include <weft/text/sampler.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <optional>
#include <span>

namespace weft::detail::inline WEFT_ISA {

class guesser {
public:
    guesser(const any_model& model, const scheduler_options& options, std::size_t context)
        : cpu_(options.executor), vocab_size_(model.vocab_size()) {
        if (options.draft) draft_.emplace(*options.draft, model, context);
    }

    /// Adds guesses to the plans of requests that all decode. A draft model serves only one that is alone.
    void plan(std::list<task>& running) {
        std::size_t rows = 0;
        for (const task& one : running) rows += one.fed.size();
        for (task& one : running) {
            const std::size_t most =
                std::min(one.guess_limit(), most_decoding_rows - std::min(most_decoding_rows, rows));
            const bool drafts = draft_ && running.size() == 1;
            // Going back to a mark costs too much for the few repeats in most texts.
            const bool needs_mark = one.state->rewind_reach() < most;
            if (most == 0 || !pace.may_guess() || (needs_mark && !drafts)) continue;
            guess_list guesses = repeated(one.tokens(), most);
            if (drafts && (guesses.size == 0 || pace.chance(guesses.kinds[0]) < pace.draft_chance()))
                if (const guess_list better = try_draft(one, rows, most); better.size > 0) guesses = better;
            const std::size_t count = pace.best_count(guesses, rows, needs_mark ? one.fed.size() : 0);
            guesses.size = count;
            one.guarded([&] { one.plan_guesses(guesses); });
            rows += count;
        }
    }

    pacer pace;

private:
    static guess_list repeated(std::span<const token> tokens, std::size_t most) {
        const repeat found = find_repeat(tokens);
        guess_list guesses;
        for (const token id : found.sequel.first(std::min(most, found.sequel.size())))
            guesses.add(id, std::min(found.matched + guesses.size, longest_repeat) - shortest_repeat);
        return guesses;
    }

    /// By how far the chosen logit is above the next best.
    static std::size_t kind_of_draft(std::span<float> logits, token chosen) {
        constexpr std::array<float, draft_kinds - 1> margins{0, 0.5F, 1, 2, 4};
        const float own = std::exchange(logits[static_cast<std::size_t>(chosen)], std::numeric_limits<float>::lowest());
        const float margin = own - *std::ranges::max_element(logits);
        return repeat_kinds + static_cast<std::size_t>(std::ranges::upper_bound(margins, margin) - margins.begin());
    }

    /// A draft model that fails, as for lack of memory, is dropped. The reply does not depend on it.
    guess_list try_draft(const task& one, std::size_t rows, std::size_t most) {
        if (!pace.knows_time() || !pace.is_worth_drafting(1, rows)) return {};
        try {
            return drafted(one, rows, most);
        } catch (const error&) {
            draft_.reset();
            return {};
        }
    }

    guess_list drafted(const task& one, std::size_t rows, std::size_t most) {
        std::int64_t start = steady_nanoseconds();
        const auto lap = [&] {
            const std::int64_t before = std::exchange(start, steady_nanoseconds());
            return static_cast<double>(start - before) * 1e-9;
        };
        const bool is_ready = draft_->follow(*cpu_, one.scope, one.tokens());
        if (const double seconds = lap(); prompt_read_ == one.id) pace.note_drafting(0, seconds);
        if (!is_ready) return {};
        prompt_read_ = one.id;

        // With the random numbers that the target is about to draw, similar logits give the same token.
        chooser_ = one.shared->run().chooser();
        guess_list guesses;
        for (double all_right = 1;;) {
            const std::span<float> logits = draft_->logits().first(std::min(draft_->logits().size(), vocab_size_));
            one.shared->run().add_bias(logits);
            const token id = chooser_.sample(logits, draft_->tokens());
            guesses.add(id, kind_of_draft(logits, id));
            all_right *= pace.chance(guesses.kinds[guesses.size - 1]);
            if (guesses.size == most || !pace.is_worth_drafting(all_right, rows + guesses.size)) break;
            draft_->suppose(*cpu_, id);
        }
        pace.note_drafting(guesses.size - 1, lap());
        return guesses;
    }

    std::shared_ptr<cpu_executor> cpu_;
    std::size_t vocab_size_;
    std::optional<draft_model> draft_;
    std::uint64_t prompt_read_ = 0;  // the request whose prompt the draft has read, which is not put on the account
    sampler chooser_{{.seed = 0}};
};

}  // namespace weft::detail::inline WEFT_ISA
