// Defines `reply_parser`.
#pragma once

#include <weft/text/grammar/compiled.hpp>
#include <weft/text/grammar/reasoning.hpp>
#include <weft/text/reply/call_grammar.hpp>
#include <weft/text/reply/call_ids.hpp>
#include <weft/text/reply/splitter.hpp>
#include <weft/text/reply_parser.hpp>

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weft {
namespace detail {

/// A reply's `tool_choice` and `required_tool`, checked against the tools.
struct tool_demand {
    tool_demand(const reply_rules& rules, const reply_options& options, bool prefilled) {
        const bool is_own = !options.tool_choice.empty() || !options.required_tool.empty();
        std::string_view choice = is_own ? options.tool_choice : rules.tool_choice;
        const std::string_view name = is_own ? options.required_tool : rules.required_tool;
        if (choice.empty()) choice = "auto";
        check_tool_choice(choice, name);
        required = choice == "required" || !name.empty();
        only = name.empty() ? nullptr : find_tool(rules.tools, name);
        const bool is_in_channel = prefilled && rules.has_channels();
        allowed = choice != "none" && rules.format != nullptr && !rules.tools.empty() && !is_in_channel;
        if (!required) return;
        if (rules.tools.empty()) fail<value_error>("a tool call is required, but the chat has no tools");
        if (!name.empty() && only == nullptr)
            fail<value_error>("required_tool is ", excerpt(name), ", but no tool has that name");
        if (rules.format == nullptr)
            fail<unsupported_error>(vocabulary_of(rules.words).source,
                                    ": a tool call is required, but its chat template has no known format for calls");
        if (is_in_channel) fail<value_error>("a tool call is required, but cannot follow a prefilled Harmony reply");
    }

    bool allowed = false, required = false;
    const tool_schema* only = nullptr;
};

/// Calls or, if there is a `text`, one of its texts.
inline std::shared_ptr<grammar::compiled> grammar_of_calls(const reply_rules& rules, const tool_schema* only,
                                                           const std::shared_ptr<grammar::compiled>& text) {
    const std::lock_guard mine(rules.grammars.turn);
    auto& kept = text ? rules.grammars.calls_or_text : rules.grammars.required[only];
    if (kept && (!text || text == rules.grammars.text)) return kept;
    grammar::builder made;
    const grammar::expr root = grammar::call_grammar(made, rules).reply(only, text ? text->write(made) : made.never);
    kept = std::make_shared<grammar::compiled>(made, root, "the tools' grammar");
    kept->has_reasoning = rules.has_channels();
    if (text) rules.grammars.text = text;
    return kept;
}

}  // namespace detail

struct reply_parser::parts {
    using place = detail::reply_splitter::place;

    parts(std::shared_ptr<const detail::reply_rules> given, std::span<const chat_message> messages,
          const chat_prompt& prompt, const reply_options& options)
        : rules(std::move(given)),
          demand(*rules, options, prompt.prefilled),
          shape(shape_for(options.constraint)),
          start(detail::start_of_reply(prompt, messages)),
          thought(
              detail::grammar::reasoning_after(rules->words, prompt.tokens, start != detail::text_start::continues)),
          parses(rules->parses && !continues_reasoning()),
          decoder(rules->words, {.continuation = start != detail::text_start::fresh, .shown = rules->shown}),
          splitter(*rules,
                   {.reads_calls = parses && demand.allowed,
                    .single = demand.allowed && (demand.only != nullptr || !rules->parallel || rules->format->single),
                    .exact = static_cast<bool>(shape)},
                   first_place(prompt), thought.closing),
          ids(messages, options.seed),
          drops_space(start == detail::text_start::after_label) {
        text.reserve(detail::reply_part::room);
    }

    [[nodiscard]] constraint shape_for(const constraint& answer) const {
        if (demand.required) return constraint(detail::grammar_of_calls(*rules, demand.only, nullptr));
        if (!demand.allowed || !answer) return answer;
        return constraint(detail::grammar_of_calls(*rules, nullptr, answer.compiled_));
    }

    /// Whether a prefilled text has opened reasoning. The rest must then join that text, with its closing mark.
    [[nodiscard]] bool continues_reasoning() const { return start == detail::text_start::continues && thought.open; }

    /// Under a constraint, reasoning is where the matcher takes it to be.
    [[nodiscard]] place first_place(const chat_prompt& prompt) const {
        if (!parses) return place::verbatim;
        if (rules->has_channels())
            return !prompt.prefilled && (!shape || demand.allowed || thought.lead_in) ? place::header : place::lead;
        if (thought.lead_in) return place::lead;
        if (thought.open) return place::reasoning;
        return start == detail::text_start::continues ? place::lead : place::start;
    }

    void decode(token id) {
        if (std::exchange(is_first, false) && shape && id != thought.opener) splitter.skip_start();
        std::string_view piece = decoder.push(id);
        if (piece.empty()) return;
        if (std::exchange(drops_space, false) && piece.front() == ' ') piece.remove_prefix(1);
        const std::string_view spelling = rules->words.piece(id);
        const bool is_marker = detail::is_control(detail::type_of(detail::vocabulary_of(rules->words), id));
        if (!is_marker || !piece.ends_with(spelling)) {
            text += piece;
            return;
        }
        text += piece.substr(0, piece.size() - spelling.size());
        detail::append_control(text, spelling);
    }

    reply_piece split(bool last) {
        splitter.push(text, last);
        text.clear();
        for (tool_call& call : splitter.calls) ids.give(call);
        has_call = has_call || !splitter.calls.empty();
        return {splitter.answer.added, splitter.reasoning.added, splitter.calls};
    }

    std::shared_ptr<const detail::reply_rules> rules;
    detail::tool_demand demand;
    constraint shape;
    detail::text_start start;
    detail::grammar::reasoning thought;
    bool parses;
    stream_decoder decoder;
    detail::reply_splitter splitter;
    detail::call_ids ids;
    std::string text;  // of the tokens of one push
    bool drops_space;
    bool is_first = true, has_call = false;
};

WEFT_API reply_parser::reply_parser(const chat_format& format, std::span<const chat_message> messages,
                                    const chat_prompt& prompt, const reply_options& options)
    : self_(std::make_unique<parts>(format.rules_, messages, prompt, options)) {}
WEFT_API reply_parser::reply_parser(reply_parser&&) noexcept = default;
WEFT_API reply_parser& reply_parser::operator=(reply_parser&&) noexcept = default;
WEFT_API reply_parser::~reply_parser() = default;

WEFT_API reply_piece reply_parser::push(std::span<const token> ids) {
    for (const token id : ids) self_->decode(id);
    return self_->split(false);
}

WEFT_API reply_piece reply_parser::finish() {
    self_->text += self_->decoder.finish();
    return self_->split(true);
}

WEFT_API bool reply_parser::finished() const { return self_->splitter.done(); }

WEFT_API bool reply_parser::lacks_call() const {
    return self_->demand.required && self_->parses && (!self_->has_call || self_->splitter.answer.has_text());
}

WEFT_API const constraint& reply_parser::shape() const { return self_->shape; }

WEFT_API std::optional<token> reply_parser::banned_token() const {
    const detail::reply_rules& rules = *self_->rules;
    if (self_->demand.allowed || rules.marks.opening.empty()) return std::nullopt;
    return rules.words.find(rules.format->marks.opening);
}

}  // namespace weft
