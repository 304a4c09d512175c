// Reads tool calls in any of the formats.
#pragma once

#include <weft/text/chat_message.hpp>
#include <weft/text/reply/rules.hpp>
#include <weft/text/reply/value_reader.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Reads from an opening to its closing, which is one call or a list of them.
class call_reader {
public:
    /// With `single`, it stops after the first call of a list.
    call_reader(const reply_rules& rules, std::string_view text, bool single)
        : rules_(rules),
          format_(*rules.format),
          marks_(rules.marks),
          in_(text, is_like_python(format_.body), marks_.quote),
          single_(single) {}

    /// Whether `calls` are whole, and all of known tools.
    bool read() {
        const auto is_known = [&](const tool_call& call) { return find_tool(rules_.tools, call.name) != nullptr; };
        const bool opens = in_.take(marks_.opening) || in_.take(rules_.other_opening);
        return opens && (format_.listed ? list() : call() && in_.take_next(marks_.closing)) && !in_.starved &&
               std::ranges::all_of(calls, is_known);
    }

    /// Whether more text could change the result.
    [[nodiscard]] bool starved() const { return in_.starved; }
    /// What follows the calls, or the place where they went wrong.
    [[nodiscard]] std::string_view rest() const { return in_.rest; }

    std::vector<tool_call> calls;

private:
    using types = grammar::json_types;

    static bool is_like_python(call_body body) {
        return body == call_body::tagged || body == call_body::braced || body == call_body::python;
    }

    bool list() {
        if (!in_.take_next("[")) return false;
        if (single_) return call();
        return in_.take_list("]", [&] { return call(); }) && !calls.empty() && in_.take_next(marks_.closing);
    }

    bool call() {
        tool_call& made = calls.emplace_back(tool_call{.name = "", .arguments = ""});
        switch (format_.body) {
            case call_body::object: return object(made);
            case call_body::named:
                return name(made) && id(made) && in_.take_next(marks_.before_arguments) && braces(made);
            case call_body::tagged: return name(made) && tagged_arguments(made);
            case call_body::braced: return name(made) && braces(made);
            case call_body::python: return name(made) && in_.take("(") && in_.members(made.arguments, ")", "=", 0);
            case call_body::channel: break;
        }
        std::string_view header;
        if (!in_.take_until(rules_.channels.message, header)) return false;
        value_reader recipient(header, false);
        if (std::string_view before; recipient.take_until(harmony_recipient, before))
            made.name = recipient.take_word(name_stops);
        return braces(made);
    }

    bool name(tool_call& made) {
        if (!in_.take_next(marks_.before_name)) return false;
        in_.skip_spaces();
        made.name = in_.take_word(name_stops);
        return !made.name.empty() && in_.take(marks_.after_name);
    }

    bool id(tool_call& made) {
        if (in_.take_next(marks_.before_id)) made.id = in_.take_word(name_stops);
        return true;
    }

    bool braces(tool_call& made) { return in_.take_next("{") && in_.members(made.arguments, "}", ":", 0); }

    /// Its members may come in any order. One that would be lost makes it no call.
    bool object(tool_call& made) {
        const auto member = [&] {
            std::string key;
            if (!in_.string(key) || !in_.take_next(":")) return false;
            in_.skip_spaces();
            if (key == "name") return made.name.empty() && in_.string(made.name);
            if (key == "id") return made.id.empty() && in_.string(made.id);
            if (std::string type; key == "type") return in_.string(type) && type == "function";
            return (key == "arguments" || key == "parameters") && made.arguments.empty() && arguments(made);
        };
        if (!in_.take_next("{") || !in_.take_list("}", member)) return false;
        if (made.arguments.empty() && !marks_.opening.empty()) made.arguments = "{}";
        return !made.arguments.empty();
    }

    /// An object, or a string that holds one, as on OpenAI's wire.
    bool arguments(tool_call& made) {
        if (!in_.rest.starts_with('"')) return braces(made);
        std::string text;
        if (!in_.string(text)) return false;
        value_reader inner(text, false);
        return inner.take_next("{") && inner.members(made.arguments, "}", ":", 0) && trim(inner.rest).empty();
    }

    bool tagged_arguments(tool_call& made) {
        const tool_schema* tool = find_tool(rules_.tools, made.name);
        std::string& out = made.arguments;
        out = "{";
        while (in_.take_next(marks_.before_key)) {
            const std::string_view key = in_.take_word(tagged_key_stops);
            if (!in_.take(marks_.after_key) || !in_.take_next(marks_.before_value)) return false;
            if (out.size() > 1) out += ", ";
            append_json_string(out, key);
            out += ": ";
            if (format_.padded) in_.take("\n");
            const unsigned allowed = tool != nullptr ? argument_types::of(*tool, key) : types::string;
            if (!typed_value(out, allowed) && !raw_string(out)) return false;
        }
        out += '}';
        return in_.take_next(marks_.after_arguments);
    }

    /// A value that is no string, and its closing tag. Where a string is allowed too, it must be spelled exactly.
    bool typed_value(std::string& out, unsigned allowed) {
        if (allowed == types::string) return false;
        const bool is_exact = (allowed & types::string) != 0;
        value_reader ahead = in_;
        if (!is_exact) ahead.skip_spaces();
        const unsigned type = ahead.rest.empty() ? 0 : types::starting_with(ahead.rest[0]);
        std::string json;
        bool fits = (type & (is_exact ? allowed : types::all)) != 0 && ahead.value(json, 1);
        if (fits && format_.padded) ahead.take("\n");
        fits = fits && (is_exact ? ahead.take(marks_.after_value) : ahead.take_next(marks_.after_value));
        in_.starved = ahead.starved;
        if (!fits) return false;
        in_ = ahead;
        out += json;
        return true;
    }

    /// Nothing is escaped in it, so a closing tag ends it only if another key or the end of the call follows.
    bool raw_string(std::string& out) {
        const char* const first = in_.rest.data();
        const std::string& end = marks_.after_arguments.empty() ? marks_.closing : marks_.after_arguments;
        for (std::string_view part; !in_.starved && in_.take_until(marks_.after_value, part);) {
            value_reader ahead = in_;
            const bool closes = ahead.take_next(marks_.before_key) || ahead.take(end);
            in_.starved = ahead.starved;
            if (!closes) continue;
            std::string_view text(first, part.data() + part.size());
            if (format_.padded && text.ends_with('\n')) text.remove_suffix(1);
            append_json_string(out, text);
            return true;
        }
        return false;
    }

    const reply_rules& rules_;
    const call_format& format_;
    const call_marks<std::string>& marks_;
    value_reader in_;
    bool single_;
};

}  // namespace weft::detail
