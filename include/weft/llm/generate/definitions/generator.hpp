// Defines `generator`, on a scheduler of its own.
#pragma once

#include <weft/llm/generate/continuation.hpp>
#include <weft/llm/generate/generator.hpp>
#include <weft/llm/generate/scheduling/dispatcher.hpp>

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

    parts(const any_model& model, const generator_options& options)
        : dispatcher(std::make_shared<detail::dispatcher>(model, scheduler_options{.state = options.state,
                                                                                   .executor = options.executor,
                                                                                   .batch_size = options.batch_size,
                                                                                   .cached_texts = 1,
                                                                                   .draft = options.draft})) {}

    template <class Prompt>
    [[nodiscard]] detail::continuation text(const Prompt& prompt, const generation_options& options) const {
        return detail::continue_text(dispatcher->words, prompt, options, dispatcher->context());
    }

    [[nodiscard]] detail::continuation reply(const chat_format& format, std::span<const chat_message> talk,
                                             const generation_options& options) const {
        return detail::continue_chat(dispatcher->words, format, talk, options, dispatcher->context());
    }

    generation start(detail::continuation run) {
        generation started(dispatcher, std::move(run), "");
        if (current) current->leave();
        current = started.job_;
        return started;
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
        std::list<std::pair<std::size_t, generation>> open;
        for (std::size_t next = 0; next < count || !open.empty();) {
            for (; next < count && open.size() < dispatcher->options.batch_size; ++next)
                open.emplace_back(next, generation(dispatcher, make_run(next), ""));
            dispatcher->step();
            open.remove_if([&](auto& one) {
                one.second.poll();
                const generation_result& result = one.second.result();
                if (result.reason != stop_reason::none) report(one.first, result);
                return result.reason != stop_reason::none;
            });
        }
    }

    std::shared_ptr<detail::dispatcher> dispatcher;
    std::shared_ptr<detail::job> current;
};

WEFT_API generator::generator(const any_model& model, const generator_options& options)
    : self_(std::make_unique<parts>(model, options)) {}
WEFT_API generator::generator(generator&&) noexcept = default;
WEFT_API generator& generator::operator=(generator&&) noexcept = default;
WEFT_API generator::~generator() = default;

WEFT_API generation generator::generate(std::span<const token> prompt, const generation_options& options) {
    return self_->start(self_->text(prompt, options));
}

WEFT_API generation generator::generate(std::string_view prompt, const generation_options& options) {
    return self_->start(self_->text(prompt, options));
}

WEFT_API void generator::generate_all(std::span<const std::string> prompts, const generation_options& options,
                                      const report_function& report) const {
    self_->run_all(prompts.size(), report, [&](std::size_t index) { return self_->text(prompts[index], options); });
}

WEFT_API void generator::reply_all(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                                   const generation_options& options, const report_function& report) const {
    self_->run_all(conversations.size(), report,
                   [&](std::size_t index) { return self_->reply(format, conversations[index], options); });
}

WEFT_API void generator::generate_each(std::span<const std::string> prompts,
                                       std::span<const generation_options> options,
                                       const report_function& report) const {
    parts::check_counts(prompts.size(), options.size());
    self_->run_all(prompts.size(), report,
                   [&](std::size_t index) { return self_->text(prompts[index], options[index]); });
}

WEFT_API void generator::reply_each(const chat_format& format, std::span<const std::vector<chat_message>> conversations,
                                    std::span<const generation_options> options, const report_function& report) const {
    parts::check_counts(conversations.size(), options.size());
    self_->run_all(conversations.size(), report,
                   [&](std::size_t index) { return self_->reply(format, conversations[index], options[index]); });
}

}  // namespace weft::inline WEFT_ISA
