// Defines `session`, on a scheduler of its own or a shared one.
#pragma once

#include <weft/llm/generate/continuation.hpp>
#include <weft/llm/generate/option_layers.hpp>
#include <weft/llm/generate/scheduling/dispatcher.hpp>
#include <weft/llm/generate/session.hpp>
#include <weft/llm/runtime/states/session_file.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A reply is a turn once it has said something, or has ended by itself.
inline bool leaves_a_turn(const generation_result& reply) {
    const bool has_ended = reply.reason != stop_reason::none && reply.reason != stop_reason::cancelled;
    return has_ended || !reply.text.empty() || !reply.reasoning.empty() || !reply.tool_calls.empty();
}

}  // namespace weft::detail

namespace weft::inline WEFT_ISA {

struct session::parts {
    static std::shared_ptr<detail::dispatcher> own_dispatcher(const any_model& model, const session_options& given) {
        return std::make_shared<detail::dispatcher>(
            model, scheduler_options{
                       .state = given.state, .executor = given.executor, .cached_texts = 1, .draft = given.draft});
    }

    parts(std::shared_ptr<detail::dispatcher> given_dispatcher, bool is_shared, const session_options& given)
        : options(given),
          format(given_dispatcher->words, given.chat),
          dispatcher(std::move(given_dispatcher)),
          shares_dispatcher(is_shared),
          scope(detail::named_scope(given.cache_scope)) {
        if (!options.generation.adapter.named() && given.state.adapter)
            options.generation.adapter = given.state.adapter;
        last_adapter = dispatcher->adapter_for(options.generation.adapter);
        internals_of(dispatcher->model).check_adapter(last_adapter);
    }

    /// What the next prompt is likely to start with. A template may write a turn otherwise once another follows it.
    [[nodiscard]] std::vector<token> next_prompt(std::vector<chat_message> talk) const {
        if (talk.empty() ||
            (talk.back().role != "user" && talk.back().role != "tool" && talk.back().tool_calls.empty()))
            talk.push_back({"user", ""});
        return format.encode(talk);
    }

    session_options options;
    chat_format format;
    std::shared_ptr<detail::dispatcher> dispatcher;
    bool shares_dispatcher;
    std::string scope;
    adapter last_adapter;                  // that the conversation's state was computed with
    std::vector<chat_message> earlier;     // before the last reply was asked for
    std::vector<chat_message> added;       // what asked for it
    std::shared_ptr<detail::job> current;  // that reply, which may still be growing
};

WEFT_API session::session(std::unique_ptr<parts> self) : self_(std::move(self)) {}

WEFT_API session::session(const any_model& model, const session_options& options)
    : session(std::make_unique<parts>(parts::own_dispatcher(model, options), false, options)) {
    reset();
}

WEFT_API session::session(const scheduler& shared, const session_options& options)
    : session(std::make_unique<parts>(shared.dispatcher_, true, options)) {
    if (options.executor || options.draft || options.state.kv || options.state.context > 0)
        detail::fail<value_error>(
            "session: the KV dtype and context of `state`, `executor` and `draft` are the scheduler's to set");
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
    const bool has_turn = self_->current && detail::leaves_a_turn(self_->current->seen());
    std::vector<chat_message> earlier = has_turn ? messages() : self_->earlier;
    std::vector<chat_message> talk = earlier;
    talk.insert(talk.end(), added.begin(), added.end());
    detail::dispatcher& runner = *self_->dispatcher;
    generation next(self_->dispatcher,
                    detail::continue_chat(runner.words, self_->format, talk,
                                          detail::laid_over(options, self_->options.generation), runner.context()),
                    self_->scope);
    set_messages(std::move(earlier));
    self_->added = added;
    self_->current = next.job_;
    self_->last_adapter =
        runner.adapter_for(options.adapter.named() ? options.adapter : self_->options.generation.adapter);
    return next;
}

WEFT_API generation_result session::last_reply() const {
    return self_->current ? self_->current->seen() : generation_result{};
}

WEFT_API std::vector<chat_message> session::messages() const {
    std::vector<chat_message> talk = self_->earlier;
    if (!self_->current || !detail::leaves_a_turn(self_->current->seen())) return talk;
    talk.insert(talk.end(), self_->added.begin(), self_->added.end());
    if (!detail::is_prefilled(talk, self_->options.chat.ending)) talk.push_back({"assistant", ""});
    const generation_result& reply = self_->current->seen();
    talk.back().content += reply.text;
    talk.back().reasoning += reply.reasoning;
    talk.back().tool_calls.insert(talk.back().tool_calls.end(), reply.tool_calls.begin(), reply.tool_calls.end());
    return talk;
}

WEFT_API void session::set_messages(std::vector<chat_message> talk) noexcept {
    if (self_->current) std::exchange(self_->current, nullptr)->leave();
    self_->earlier = std::move(talk);
    self_->added.clear();
}

WEFT_API void session::reset() {
    set_messages({});
    if (self_->options.system.named()) self_->earlier.push_back({"system", self_->options.system.value()});
}

WEFT_API std::size_t session::tokens_left() const {
    const std::size_t context = self_->dispatcher->context();
    return context - std::min(context, self_->next_prompt(messages()).size());
}

WEFT_API session session::fork() const {
    auto twin = std::make_unique<parts>(*self_);
    twin->earlier = messages();
    twin->added.clear();
    twin->current = nullptr;
    if (!self_->shares_dispatcher) {
        detail::dispatcher& own = *self_->dispatcher;
        twin->dispatcher = std::make_shared<detail::dispatcher>(own.model, own.options);
        const std::vector<token> tokens = self_->next_prompt(twin->earlier);
        if (auto state = own.copy_of(self_->scope, self_->last_adapter, tokens))
            twin->dispatcher->keep(twin->scope, tokens, *std::move(state));
    }
    return session(std::move(twin));
}

WEFT_API void session::save(const std::filesystem::path& path) const {
    detail::dispatcher& runner = *self_->dispatcher;
    const std::vector<chat_message> talk = messages();
    detail::saved_session saved{write_messages(talk), self_->next_prompt(talk)};
    saved.state = runner.copy_of(self_->scope, self_->last_adapter, saved.tokens);
    saved.tokens.resize(saved.state ? saved.state->length() : 0);
    detail::write_session(runner.model, runner.options.state, saved, path);
}

WEFT_API std::size_t session::load(const std::filesystem::path& path) {
    detail::dispatcher& runner = *self_->dispatcher;
    state_options wanted = runner.options.state;
    wanted.adapter = runner.adapter_for(self_->options.generation.adapter);
    detail::saved_session saved = detail::read_session(runner.model, wanted, path);
    std::vector<chat_message> talk;
    try {
        talk = read_messages(saved.messages);
    } catch (const value_error& problem) {
        detail::fail<file_error>(path.string(), ": the metadata's messages: ", problem.what());
    }
    if (saved.state) {
        // A file can hold any numbers, so nobody else may start from them.
        std::string scope = detail::dispatcher::unique_scope();
        runner.keep(scope, saved.tokens, *std::move(saved.state));
        self_->scope = std::move(scope);
        self_->last_adapter = wanted.adapter;
    }
    set_messages(std::move(talk));
    return saved.tokens.size();
}

}  // namespace weft::inline WEFT_ISA
