// Defines `generator`, with the loop that decodes a batch.
#pragma once

#include <weft/llm/generate/continuation.hpp>
#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/prefix_cache.hpp>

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

struct generator::parts {
    using run_maker = std::function<detail::continuation(std::size_t index)>;

    struct slot {
        std::size_t index;
        detail::continuation run;
        any_state state;
        tensor<f32, dyn, dyn> logits;
    };

    parts(const any_model& model, generator_options given) : words(model.tokenizer()), options(std::move(given)) {
        if (options.batch_size == 0) detail::fail<value_error>("generator: batch_size is 0, but must be at least 1");
        if (!options.executor) options.executor = std::make_shared<cpu_executor>();
        cache = std::make_shared<detail::prefix_cache>(model, options.state, options.executor);
    }

    void start(detail::continuation run) {
        if (current) current->cancel();
        current = std::make_shared<detail::continuation>(std::move(run));
    }

    static void check_counts(std::size_t prompts, std::size_t option_sets) {
        if (prompts != option_sets)
            detail::fail<value_error>("generator: there are ", prompts, " prompts, but options for ", option_sets);
    }

    static void check_all(std::size_t count, const run_maker& make_run) {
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
    void run_all(std::size_t count, const report_function& report, const run_maker& make_run) const {
        check_all(count, make_run);
        const any_model& model = cache->model();
        std::list<slot> running;
        std::vector<sequence<any_state>> batch;
        for (std::size_t next = 0; next < count || !running.empty();) {
            for (; next < count && running.size() < options.batch_size; ++next)
                running.push_back({next, make_run(next), model.make_state(options.state),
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
            const auto chunk = one.state.is_causal() ? unfed.first(std::min(unfed.size(), chunk_tokens)) : unfed;
            batch.push_back({chunk, &one.state, slice(one.logits, 0, chunk.size() == unfed.size() ? 1 : 0)});
        }
        cache->model().forward(*options.executor, batch);
        for (slot& one : running) {
            if (one.run.finished()) continue;
            if (one.state.length() == one.run.tokens().size())
                one.run.advance({one.logits.data(), one.logits.size()});
            else if (!one.state.is_causal())
                one.state.reset();  // its first chunk has shown that the prompt must be fed whole
        }
    }

    tokenizer words;
    generator_options options;
    std::shared_ptr<detail::prefix_cache> cache;
    std::shared_ptr<detail::continuation> current;
};

WEFT_API generator::generator(const any_model& model, const generator_options& options)
    : self_(std::make_unique<parts>(model, options)) {}
WEFT_API generator::generator(generator&&) noexcept = default;
WEFT_API generator& generator::operator=(generator&&) noexcept = default;
WEFT_API generator::~generator() = default;

WEFT_API generation generator::generate(std::span<const token> prompt, const generation_options& options) {
    self_->start(detail::continue_text(self_->words, prompt, options, self_->cache->context()));
    return {self_->cache, self_->current};
}

WEFT_API generation generator::generate(std::string_view prompt, const generation_options& options) {
    self_->start(detail::continue_text(self_->words, prompt, options, self_->cache->context()));
    return {self_->cache, self_->current};
}

WEFT_API void generator::generate_all(std::span<const std::string> prompts, const generation_options& options,
                                      const report_function& report) const {
    self_->run_all(prompts.size(), report, [&](std::size_t index) {
        return detail::continue_text(self_->words, prompts[index], options, self_->cache->context());
    });
}

WEFT_API void generator::reply_all(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                                   const generation_options& options, const report_function& report) const {
    self_->run_all(conversations.size(), report, [&](std::size_t index) {
        return detail::continue_chat(self_->words, format, conversations[index], options, self_->cache->context());
    });
}

WEFT_API void generator::generate_each(std::span<const std::string> prompts,
                                       std::span<const generation_options> options,
                                       const report_function& report) const {
    parts::check_counts(prompts.size(), options.size());
    self_->run_all(prompts.size(), report, [&](std::size_t index) {
        return detail::continue_text(self_->words, prompts[index], options[index], self_->cache->context());
    });
}

WEFT_API void generator::reply_each(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                                    std::span<const generation_options> options, const report_function& report) const {
    parts::check_counts(conversations.size(), options.size());
    self_->run_all(conversations.size(), report, [&](std::size_t index) {
        return detail::continue_chat(self_->words, format, conversations[index], options[index],
                                     self_->cache->context());
    });
}

}  // namespace weft::inline WEFT_ISA
