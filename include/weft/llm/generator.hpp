// Generates with no conversation to keep: one plain prompt as a stream, or many prompts in batches.
#pragma once

#include <weft/llm/generation.hpp>

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::inline WEFT_ISA {

/// What a generator keeps for its whole life.
struct generator_options {
    state_options state{};                     ///< for each prompt's state
    std::shared_ptr<cpu_executor> executor{};  ///< may be shared with others; by default it makes its own
    std::size_t batch_size = 16;               ///< the most prompts that share a pass over the weights
};

/// Keeps its state from one prompt to the next, and feeds only the part that differs. For one thread at a time.
class generator {
public:
    /// Called with a prompt's index when its text ends, which is in no fixed order.
    using report_function = std::function<void(std::size_t index, const generation_result& result)>;

    /// Shares ownership of the model. Throws what `model.tokenizer()` does, and value_error for a `batch_size` of 0.
    explicit generator(const any_model& model, generator_options options = {})
        : words_(model.tokenizer()), options_(std::move(options)) {
        if (options_.batch_size == 0) detail::fail<value_error>("generator: batch_size is 0, but must be at least 1");
        if (!options_.executor) options_.executor = std::make_shared<cpu_executor>();
        cache_ = std::make_shared<detail::prefix_cache>(model, options_.state, options_.executor);
    }
    generator(generator&&) = default;
    generator& operator=(generator&&) = default;

    /// The text that follows `prompt`. A new start token ends it too, since that opens another document.
    /// Throws context_error if the prompt does not fit, and value_error if it is empty or an option is out of range.
    [[nodiscard]] generation generate(std::span<const token> prompt, const generation_options& options = {}) {
        return start(detail::continue_text(words_, prompt, options, cache_->context()));
    }

    /// The same for text, which gets the start token that the model expects, and never becomes a control token.
    [[nodiscard]] generation generate(std::string_view prompt, const generation_options& options = {}) {
        return start(detail::continue_text(words_, prompt, options, cache_->context()));
    }

    /// Gives each prompt the text that `generate` would, in batches. Throws as that does, before any work.
    void generate_all(std::span<const std::string> prompts, const generation_options& options,
                      const report_function& report) const {
        run_all(prompts.size(), report, [&](std::size_t index) {
            return detail::continue_text(words_, prompts[index], options, cache_->context());
        });
    }

    /// Gives each conversation the reply that a session would, in batches. Throws as that does, before any work.
    void reply_all(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                   const generation_options& options, const report_function& report) const {
        run_all(conversations.size(), report, [&](std::size_t index) {
            return detail::continue_chat(words_, format, conversations[index], options, cache_->context());
        });
    }

private:
    struct slot {
        std::size_t index;
        detail::continuation run;
        any_state state;
        tensor<f32, dyn, dyn> logits;
    };

    generation start(detail::continuation run) {
        if (current_) current_->cancel();
        current_ = std::make_shared<detail::continuation>(std::move(run));
        return {cache_, current_};
    }

    static void check_all(std::size_t count, const std::function<detail::continuation(std::size_t)>& make_run) {
        for (std::size_t index = 0; index < count; ++index) {
            try {
                make_run(index);
            } catch (const context_error& problem) {
                detail::fail<context_error>("prompt ", index + 1, " of ", count, ": ", problem.what());
            } catch (const value_error& problem) {
                detail::fail<value_error>("prompt ", index + 1, " of ", count, ": ", problem.what());
            }
        }
    }

    /// A sequence that ends makes room for the next at once.
    void run_all(std::size_t count, const report_function& report,
                 const std::function<detail::continuation(std::size_t)>& make_run) const {
        check_all(count, make_run);
        const any_model& model = cache_->model();
        std::list<slot> running;
        std::vector<sequence<any_state>> batch;
        for (std::size_t next = 0; next < count || !running.empty();) {
            for (; next < count && running.size() < options_.batch_size; ++next)
                running.push_back({next, make_run(next), model.make_state(options_.state),
                                   tensor<f32, dyn, dyn>(1, model.vocab_size())});
            step(running, batch);
            for (const slot& one : running)
                if (one.run.finished()) report(one.index, one.run.result);
            running.remove_if([](const slot& one) { return one.run.finished(); });
        }
    }

    /// One pass, in which each sequence is fed its last token or the next chunk of its prompt.
    void step(std::list<slot>& running, std::vector<sequence<any_state>>& batch) const {
        constexpr std::size_t chunk_tokens = 128;  // so that a long prompt does not delay a stop
        batch.clear();
        for (slot& one : running) {
            if (one.run.stop().stop_requested()) one.run.cancel();
            if (one.run.finished()) continue;
            if (one.run.result.generated_tokens == 0 && one.run.progress())
                one.run.progress()(one.state.length(), one.run.tokens().size());
            const auto unfed = one.run.tokens().subspan(one.state.length());
            const auto chunk = unfed.first(std::min(unfed.size(), chunk_tokens));
            batch.push_back({chunk, &one.state, slice(one.logits, 0, chunk.size() == unfed.size() ? 1 : 0)});
        }
        cache_->model().forward(*options_.executor, batch);
        for (slot& one : running)
            if (!one.run.finished() && one.state.length() == one.run.tokens().size())
                one.run.advance({one.logits.data(), one.logits.size()});
    }

    tokenizer words_;
    generator_options options_;
    std::shared_ptr<detail::prefix_cache> cache_;
    std::shared_ptr<detail::continuation> current_;
};

}  // namespace weft::inline WEFT_ISA
