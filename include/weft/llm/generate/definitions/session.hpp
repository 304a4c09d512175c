// Defines `session`.
#pragma once

#include <weft/llm/generate/continuation.hpp>
#include <weft/llm/generate/option_layers.hpp>
#include <weft/llm/generate/prefix_cache.hpp>
#include <weft/llm/generate/session.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::inline WEFT_ISA {

struct session::parts {
    parts(const any_model& model, const session_options& given)
        : options(given),
          format(model.tokenizer(), given.chat),
          cache(std::make_shared<detail::prefix_cache>(model, given.state, given.executor)) {}

    session_options options;
    chat_format format;
    std::shared_ptr<detail::prefix_cache> cache;
    std::vector<chat_message> earlier;              // all but the text that `current` adds to the last
    std::shared_ptr<detail::continuation> current;  // the last reply, which may still be growing
};

WEFT_API session::session(const any_model& model, const session_options& options)
    : self_(std::make_unique<parts>(model, options)) {
    reset();
}
WEFT_API session::session(session&&) noexcept = default;
WEFT_API session& session::operator=(session&&) noexcept = default;
WEFT_API session::~session() = default;

WEFT_API generation session::reply(std::string_view text) { return reply(text, {}); }

WEFT_API generation session::reply(std::string_view text, const generation_options& options) {
    return reply_to({{"user", std::string(text)}}, options);
}

WEFT_API generation session::reply_to(const std::vector<chat_message>& added, const generation_options& options) {
    std::vector<chat_message> talk = messages();
    talk.insert(talk.end(), added.begin(), added.end());
    auto next = std::make_shared<detail::continuation>(
        detail::continue_chat(self_->cache->model().tokenizer(), self_->format, talk,
                              detail::laid_over(options, self_->options.generation), self_->cache->context()));
    if (!detail::is_prefilled(talk, self_->options.chat.ending)) talk.push_back({"assistant", ""});
    set_messages(std::move(talk));
    self_->current = std::move(next);
    return {self_->cache, self_->current};
}

WEFT_API generation_result session::last_reply() const {
    return self_->current ? self_->current->result : generation_result{};
}

WEFT_API std::vector<chat_message> session::messages() const {
    std::vector<chat_message> talk = self_->earlier;
    if (self_->current) talk.back().content += self_->current->result.text;
    return talk;
}

WEFT_API void session::set_messages(std::vector<chat_message> talk) noexcept {
    if (self_->current) std::exchange(self_->current, nullptr)->cancel();
    self_->earlier = std::move(talk);
}

WEFT_API void session::reset() {
    set_messages({});
    if (self_->options.system.named()) self_->earlier.push_back({"system", self_->options.system.value()});
}

}  // namespace weft::inline WEFT_ISA
