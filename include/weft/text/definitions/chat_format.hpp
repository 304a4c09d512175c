// Defines `chat_format`, which runs a model's template or writes a named format, and the JSON of messages.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/reply/rules.hpp>
#include <weft/text/template/message_values.hpp>
#include <weft/text/template/named_format.hpp>
#include <weft/text/template/own_template.hpp>
#include <weft/text/tokenizer.hpp>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

namespace detail {

/// None if there is no text.
inline jinja::value read_tools(std::string_view text) {
    if (text.empty()) return jinja::none();
    jinja::value tools = jinja::read_json(text, jinja::kind::list, "chat: the tools");
    for (const jinja::value& tool : tools.data->items)
        if (!tool.is(jinja::kind::dict))
            fail<value_error>("chat: a tool must be a JSON object, but one is ", type_name(tool));
    return tools;
}

/// The named format that is to be used, or null for the model's template.
inline const chat_layout* chosen_layout(const vocabulary& vocab, std::string_view source, std::string_view name) {
    if (name.empty()) {  // GGUF files may hold a format's name in place of a template
        const bool world = source.empty() && vocab.kind == vocabulary::scheme::longest_match;
        return find_chat_layout(world ? "rwkv-world" : source);
    }
    const chat_layout* layout = find_chat_layout(name);
    if (layout == nullptr)
        fail<value_error>("the chat `format` option is ", excerpt(name), ", but must be one of ", chat_layout_names());
    return layout;
}

inline std::shared_ptr<const chat_writer> make_chat_writer(const tokenizer& words, const chat_options& options,
                                                           const jinja::value& tools) {
    require_utf8(options.date, "chat: the date");
    const jinja::value arguments = jinja::read_json(options.arguments.empty() ? "{}" : options.arguments,
                                                    jinja::kind::dict, "chat: the template's arguments");
    const vocabulary& vocab = vocabulary_of(words);
    const std::string& source =
        tools.is_given() && !vocab.tool_template.empty() ? vocab.tool_template : vocab.chat_template;
    if (const chat_layout* layout = chosen_layout(vocab, source, options.format)) {
        auto named = std::make_shared<const named_format>(words, *layout, options);
        if (truth(tools) || truth(arguments)) named->lacks(truth(tools) ? "tools" : "arguments");
        return named;
    }
    std::string problem = "has no chat template";
    try {
        // One with no tag, such as the name of a format that only llama.cpp has, would write the same for any messages.
        if (holds(source, "{")) return std::make_shared<const own_template>(words, source, options, tools, arguments);
        if (!source.empty()) problem = message("its chat template is ", excerpt(source), ", which is not Jinja");
    } catch (const unsupported_error& failure) {
        problem = message("its chat template cannot be read (", failure.what(), ")");
    }
    fail<unsupported_error>(vocab.source, ": ", problem,
                            "; name one with the chat `format` option: ", chat_layout_names());
}

/// OpenAI's `tool_choice`: a word, or an object that names a function.
inline void read_tool_choice(const jinja::value& choice, chat_options& options) {
    if (choice.is(jinja::kind::string)) {
        options.tool_choice = chars_of(choice);
        return check_tool_choice(options.tool_choice, "");
    }
    const jinja::value name =
        member(member(choice, "function").is_given() ? member(choice, "function") : choice, "name");
    if (!name.is(jinja::kind::string) || !truth(name))
        fail<value_error>(
            R"("tool_choice" must be "auto", "none", "required" or {"type": "function", "function": {"name": ...}})");
    options.tool_choice = "required";
    options.required_tool = chars_of(name);
}

inline chat_prompt write_prompt(const chat_writer& writer, std::span<const chat_message> messages,
                                wanted_prompt wanted) {
    if (messages.empty()) fail<value_error>("chat: there is no last message to answer");
    return writer.write(messages, wanted);
}

}  // namespace detail

WEFT_API std::vector<chat_message> read_messages(std::string_view json) {
    namespace jinja = detail::jinja;
    const jinja::value all = jinja::read_json(json, jinja::kind::list, "the messages");
    std::vector<chat_message> messages;
    for (const jinja::value& turn : all.data->items) {
        messages.push_back(jinja::read_message(turn, detail::message("message ", messages.size())));
        if (turn.data->keys.size() > 2 || !member(turn, "content").is(jinja::kind::string))
            messages.back().json = jinja::json_text(turn);
    }
    return messages;
}

WEFT_API std::string write_messages(std::span<const chat_message> messages) {
    detail::jinja::values all;
    for (const chat_message& turn : messages)
        all.push_back(detail::jinja::message_value(turn, detail::message("message ", all.size())));
    return json_text(detail::jinja::sequence(all));
}

WEFT_API chat_request read_chat_request(std::string_view json) {
    namespace jinja = detail::jinja;
    const jinja::value whole = jinja::read_json(json, jinja::kind::dict, "a chat request");
    const auto field = [&](std::string_view key, const jinja::value& like) {
        jinja::value found = member(whole, key);
        if (found.is_given() && found.type != like.type)
            detail::fail<value_error>('"', key, "\" is ", type_name(found), ", but must be ", type_name(like));
        return found;
    };
    const jinja::value list = jinja::make(jinja::kind::list);
    if (!field("messages", list).is_given()) detail::fail<value_error>("\"messages\" is missing");
    chat_request request{read_messages(json_text(field("messages", list))), {}};
    if (const jinja::value tools = field("tools", list); tools.is_given()) request.options.tools = json_text(tools);
    if (const jinja::value choice = member(whole, "tool_choice"); choice.is_given())
        detail::read_tool_choice(choice, request.options);
    if (const jinja::value parallel = field("parallel_tool_calls", jinja::boolean(true)); parallel.is_given())
        request.options.parallel_tool_calls = truth(parallel);
    const jinja::value arguments = jinja::make(jinja::kind::dict);
    if (const jinja::value documents = field("documents", list); documents.is_given())
        put(arguments, "documents", documents);
    jinja::fill_mapping(arguments, {{field("chat_template_kwargs", arguments)}});
    request.options.arguments = json_text(arguments);
    const jinja::value opens = field("add_generation_prompt", jinja::boolean(true));
    const jinja::value continues = field("continue_final_message", jinja::boolean(true));
    if (truth(opens) && truth(continues))
        detail::fail<value_error>("\"add_generation_prompt\" and \"continue_final_message\" cannot both be true");
    if (truth(continues))
        request.options.ending = prompt_ending::prefilled;
    else if (opens.is_given() || continues.is_given())
        request.options.ending = truth(opens) || !opens.is_given() ? prompt_ending::new_reply : prompt_ending::closed;
    return request;
}

WEFT_API chat_format::chat_format(const tokenizer& source, const chat_options& options)
    : stop_tokens_(source.stop_tokens()) {
    const detail::jinja::value tools = detail::read_tools(options.tools);
    writer_ = detail::make_chat_writer(source, options, tools);
    rules_ = std::make_shared<const detail::reply_rules>(source, writer_->source(), options, tools);
    const std::vector<std::string> endings = writer_->endings();
    for (const std::string& ending : endings) {
        if (ending.empty()) continue;
        if (const auto* added = detail::encoder_of(source).find_added(ending))
            detail::add_stop_token(stop_tokens_, added->id);
        else if (ending == endings.front())
            stop_strings_.push_back(ending);
    }
}

WEFT_API std::vector<std::string_view> chat_format::names() {
    std::vector<std::string_view> all;
    all.reserve(detail::chat_layouts.size());
    for (const auto& layout : detail::chat_layouts) all.push_back(layout.name);
    return all;
}

WEFT_API std::string_view chat_format::name() const { return writer_->name(); }

WEFT_API std::string_view chat_format::tool_format() const {
    return rules_->format != nullptr ? rules_->format->name : "";
}

WEFT_API const std::vector<token>& chat_format::shown_tokens() const { return rules_->shown; }

WEFT_API chat_prompt chat_format::prompt(std::span<const chat_message> messages) const {
    return write_prompt(*writer_, messages, detail::wanted_prompt::text_and_tokens);
}

WEFT_API std::string chat_format::render(std::span<const chat_message> messages) const {
    return write_prompt(*writer_, messages, detail::wanted_prompt::text).text;
}

}  // namespace weft
