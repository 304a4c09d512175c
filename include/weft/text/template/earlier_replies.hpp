// Gives a template the parsed replies of its model in the form that it can write.
#pragma once

#include <weft/text/reply/formats.hpp>
#include <weft/text/template/chat_writers.hpp>
#include <weft/text/template/jinja/operators.hpp>
#include <weft/text/template/message_values.hpp>

#include <string>
#include <string_view>

namespace weft::detail {

class earlier_replies {
public:
    explicit earlier_replies(std::string_view source)
        : format_(call_format_of(source)),
          ignores_calls_(format_ != nullptr && !holds(source, "tool_calls") &&
                         (format_->body == call_body::object || format_->body == call_body::python)),
          wants_thinking_parts_(holds(source, "[THINK]") && holds(source, "'thinking'")) {}

    /// `given` is the template's value of `turn`.
    void adapt(const chat_message& turn, const jinja::value& given) const {
        if (turn.role != "assistant" || !is_all_text(given)) return;
        if (format_ != nullptr && format_->body == call_body::channel) fit_channels(turn, given);
        if (ignores_calls_ && !turn.tool_calls.empty()) put(given, "content", with_calls(turn, given));
        if (wants_thinking_parts_ && !turn.reasoning.empty())
            put(given, "content", jinja::sequence({part("thinking", turn.reasoning), part("text", turn.content)}));
    }

private:
    static jinja::value text(std::string_view typed) { return jinja::string(typed, jinja::origin::foreign); }

    static jinja::value part(std::string_view type, std::string_view typed) {
        jinja::value made = jinja::make(jinja::kind::dict);
        put(made, "type", jinja::string(type));
        put(made, type, text(typed));
        return made;
    }

    /// Harmony's templates refuse a text that spells its channels, and a call that has both reasoning and a text.
    static void fit_channels(const chat_message& turn, const jinja::value& given) {
        constexpr std::string_view last = "<|channel|>final<|message|>";
        if (turn.content.starts_with(harmony.channel)) {
            put(given, "content", text(holds(turn.content, last) ? after_last(turn.content, last) : ""));
        } else if (!turn.tool_calls.empty() && !turn.content.empty() && !turn.reasoning.empty()) {
            for (const std::string_view key : {"thinking", "reasoning_content"})
                put(given, key, text(message(turn.reasoning, "\n\n", turn.content)));
            put(given, "content", text(""));
        }
    }

    [[nodiscard]] std::string written(const jinja::value& call) const {
        const jinja::value function = member(call, "function").is_given() ? member(call, "function") : call;
        const jinja::value name = member(function, "name");
        jinja::value arguments = member(function, "arguments");
        if (!arguments.is_given()) arguments = jinja::make(jinja::kind::dict);
        if (format_->body == call_body::object)
            return message(R"({"name": )", json_text(name), ", \"", format_->arguments_key,
                           "\": ", json_text(arguments), '}');
        std::string listed = arguments.is(jinja::kind::string) ? std::string(chars_of(arguments)) : "";
        for (std::size_t i = 0; arguments.is(jinja::kind::dict) && i < arguments.data->keys.size(); ++i) {
            const jinja::value& item = arguments.data->items[i];
            listed += message(i > 0 ? ", " : "", chars_of(arguments.data->keys[i]), '=',
                              item.data ? json_text(item) : std::string(chars_of(to_string(item))));
        }
        return message(chars_of(name), '(', listed, ')');
    }

    /// Some templates write only a message's text, and expect its calls there. The markers count as the template's own.
    [[nodiscard]] jinja::value with_calls(const chat_message& turn, const jinja::value& given) const {
        jinja::marked_text all(turn.content, jinja::origin::foreign);
        const auto enclose = [&](const std::string& calls) {
            all.append(format_->marks.opening);
            all.append(calls, jinja::origin::foreign);
            all.append(format_->marks.closing);
        };
        std::string list;
        for (const jinja::value& call : find(given, "tool_calls")->data->items) {
            if (format_->listed) {
                list += message(list.empty() ? "" : ", ", written(call));
                continue;
            }
            if (all.size() > 0) all.append("\n");
            enclose(message('\n', written(call), '\n'));
        }
        if (format_->listed) enclose(message('[', list, ']'));
        return jinja::string(all);
    }

    const call_format* format_;
    bool ignores_calls_, wants_thinking_parts_;
};

}  // namespace weft::detail
