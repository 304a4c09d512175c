// Messages as the values that a template reads, and back.
#pragma once

#include <weft/text/chat_message.hpp>
#include <weft/text/template/jinja/json_reader.hpp>
#include <weft/text/template/jinja/members.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::detail::jinja {

/// A member of a mapping, or undefined if there is none or it is null.
inline value member(const value& mapping, std::string_view key) {
    const value* found = mapping.is(kind::dict) ? find(mapping, key) : nullptr;
    return found != nullptr && found->is_given() ? *found : value{};
}

inline std::string text_member(const value& mapping, std::string_view key, std::string_view what) {
    const value found = member(mapping, key);
    if (found.is_given() && !found.is(kind::string))
        fail<value_error>(what, " has ", type_name(found), " as its \"", key, "\", but needs a string");
    return std::string(chars_of(to_string(found)));
}

/// A copy of a mapping with one member set, in its old place if it had one.
inline value with_member(const value& mapping, std::string_view key, const value& item) {
    value copy = make(kind::dict);
    for (std::size_t i = 0; i < mapping.data->keys.size(); ++i)
        put(copy, mapping.data->keys[i], mapping.data->items[i]);
    put(copy, key, item);
    return copy;
}

inline value foreign(std::string_view text, std::string_view what) {
    require_utf8(text, what);
    return string(text, origin::foreign);
}

/// The name of the member that holds a message's reasoning.
inline std::string_view reasoning_key(const value& turn) {
    if (member(turn, "reasoning_content").is_given()) return "reasoning_content";
    return member(turn, "thinking").is_given() ? "thinking" : "reasoning";
}

inline tool_call read_tool_call(const value& call, std::string_view what) {
    const value function = member(call, "function").is_given() ? member(call, "function") : call;
    if (!member(function, "name").is_given()) fail<value_error>(what, " has a tool call with no \"name\"");
    tool_call read{.name = text_member(function, "name", what), .id = text_member(call, "id", what)};
    if (const value given = member(function, "arguments"); given.is_given())
        read.arguments = given.is(kind::string) ? std::string(chars_of(given)) : json_text(given);
    return read;
}

/// All but `json`. The texts of a content's parts are joined. Throws value_error, starting with `what`.
inline chat_message read_message(const value& turn, std::string_view what) {
    if (!member(turn, "role").is_given()) fail<value_error>(what, " must be an object with a \"role\"");
    chat_message read{text_member(turn, "role", what), ""};
    const value content = member(turn, "content");
    if (content.is(kind::list)) {
        for (const value& part : content.data->items)
            read.content += chars_of(to_string(part.is(kind::string) ? part : member(part, "text")));
    } else {
        read.content = content.is(kind::dict) ? json_text(content) : text_member(turn, "content", what);
    }
    read.reasoning = text_member(turn, reasoning_key(turn), what);
    const value calls = member(turn, "tool_calls");
    if (calls.is_given() && !calls.is(kind::list)) fail<value_error>(what, " must have an array as its \"tool_calls\"");
    if (calls.is_given())
        for (const value& call : calls.data->items) read.tool_calls.push_back(read_tool_call(call, what));
    read.tool_call_id = text_member(turn, "tool_call_id", what);
    read.name = text_member(turn, "name", what);
    return read;
}

inline value call_value(const tool_call& call, std::string_view what) {
    const value function = make(kind::dict);
    put(function, "name", foreign(call.name, what));
    put(function, "arguments", foreign(call.arguments, what));
    value whole = make(kind::dict);
    if (!call.id.empty()) put(whole, "id", foreign(call.id, what));
    put(whole, "type", string("function"));
    put(whole, "function", function);
    return whole;
}

/// The message's JSON, with the fields that differ from it laid over it.
inline value message_value(const chat_message& turn, std::string_view what) {
    const bool was_read = !turn.json.empty();
    value whole = was_read ? read_json(turn.json, kind::dict, message(what, "'s `json`")) : make(kind::dict);
    if (!member(whole, "role").is_given()) put(whole, "role", string(""));
    if (!was_read) put(whole, "content", string(""));
    const chat_message before = read_message(whole, what);
    const auto update = [&](std::string_view key, const std::string& now, const std::string& old) {
        if (now != old) put(whole, key, foreign(now, what));
    };
    update("role", turn.role, before.role);
    update("content", turn.content, before.content);
    update(before.reasoning.empty() ? "reasoning_content" : reasoning_key(whole), turn.reasoning, before.reasoning);
    if (turn.tool_calls != before.tool_calls) {
        const value calls = make(kind::list);
        for (const tool_call& call : turn.tool_calls) push(calls, call_value(call, what));
        put(whole, "tool_calls", turn.tool_calls.empty() ? none() : calls);
    }
    update("tool_call_id", turn.tool_call_id, before.tool_call_id);
    update("name", turn.name, before.name);
    return whole;
}

/// On the wire a call's arguments are a string of JSON, but templates want an object.
inline value with_parsed_arguments(const value& call) {
    if (const value function = member(call, "function"); function.is(kind::dict))
        return with_member(call, "function", with_parsed_arguments(function));
    const value given = member(call, "arguments");
    if (!given.is(kind::string)) return call;
    try {
        return with_member(call, "arguments", read_json(truth(given) ? chars_of(given) : "{}", kind::dict, ""));
    } catch (const value_error&) {  // a model can write a broken call, and is then shown it again
        return call;
    }
}

/// What transformers gives a template: no null members, and the reasoning under both of its usual names.
inline value template_message(const chat_message& turn, std::string_view what) {
    const value given = message_value(turn, what);
    const value reasoning = member(given, reasoning_key(given));
    value whole = make(kind::dict);
    if (reasoning.is_given()) put(whole, "thinking", reasoning);
    for (std::size_t i = 0; i < given.data->keys.size(); ++i)
        if (given.data->items[i].is_given()) put(whole, given.data->keys[i], given.data->items[i]);
    if (reasoning.is_given()) put(whole, "reasoning_content", reasoning);
    // Phi's templates spell a marker from the role, so a real role counts as their own text. No other may.
    if (is_among(turn.role, " system developer user assistant tool function ipython observation model "))
        put(whole, "role", string(turn.role));
    if (turn.tool_calls.empty()) return whole;
    const value calls = make(kind::list);
    for (const value& call : find(given, "tool_calls")->data->items) push(calls, with_parsed_arguments(call));
    put(whole, "tool_calls", calls);
    return whole;
}

/// Whether `content` has all that the message's own content does: none of its parts is a picture or the like.
inline bool is_all_text(const value& turn) {
    const value content = member(turn, "content");
    if (!content.is(kind::list)) return true;
    for (const value& part : content.data->items)
        if (!part.is(kind::string) && !member(part, "text").is_given()) return false;
    return true;
}

}  // namespace weft::detail::jinja
