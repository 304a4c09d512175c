// Defines `scheduler`.
#pragma once

#include <weft/llm/generate/continuation.hpp>
#include <weft/llm/generate/scheduler.hpp>
#include <weft/llm/generate/scheduling/dispatcher.hpp>

#include <cstdint>
#include <memory>

namespace weft::inline WEFT_ISA {

WEFT_API scheduler::scheduler(const any_model& model, const scheduler_options& options)
    : dispatcher_(std::make_shared<detail::dispatcher>(model, options)) {}

WEFT_API generation scheduler::submit(const request& wanted) const {
    const bool is_chat = !wanted.messages.empty();
    if (is_chat + !wanted.text.empty() + !wanted.tokens.empty() > 1)
        detail::fail<value_error>("a request may have only one of `messages`, `text` and `tokens`");
    if (wanted.format && !is_chat) detail::fail<value_error>("a request has a `format`, but no `messages`");
    const auto text = [&] {
        const tokenizer& words = dispatcher_->words;
        const std::size_t context = dispatcher_->context();
        if (is_chat)
            return detail::continue_chat(words, wanted.format ? *wanted.format : dispatcher_->own_format(),
                                         wanted.messages, wanted.options, context);
        if (wanted.tokens.empty()) return detail::continue_text(words, wanted.text, wanted.options, context);
        return detail::continue_text(words, wanted.tokens, wanted.options, context);
    };
    return {dispatcher_, text(), detail::named_scope(wanted.cache_scope)};
}

WEFT_API bool scheduler::step() const { return dispatcher_->step(); }
WEFT_API bool scheduler::cancel(std::uint64_t id) const { return dispatcher_->cancel(id); }
WEFT_API scheduler_counts scheduler::counts() const { return dispatcher_->counts(); }
WEFT_API const any_model& scheduler::model() const { return dispatcher_->model; }

}  // namespace weft::inline WEFT_ISA
