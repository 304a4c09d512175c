// Jinja's values, held as JSON, and the operators, filters and tests that chat templates apply to them.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/utf8.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::jinja {

using value = nlohmann::json;
using values = std::vector<value>;

/// A template called raise_exception: it does not accept the conversation.
struct raised : error {
    using error::error;
};

template <class... Parts>
[[noreturn]] void lacks(const Parts&... what) {
    fail<unsupported_error>("it uses ", what..., ", which weft cannot check");
}

/// JSON's binary type, which nothing else here produces, stands for Jinja's undefined.
inline value undefined() { return value::binary({}); }
inline bool is_defined(const value& v) { return !v.is_binary(); }

inline const std::string& text_of(const value& v) {
    if (!v.is_string()) lacks("a value of type ", v.type_name(), " as a string");
    return v.get_ref<const std::string&>();
}

/// Numbers stay within 32 bits, so that no operation on two overflows.
inline std::int64_t number_of(const value& v) {
    const std::int64_t number = v.is_number_integer() ? v.get<std::int64_t>() : INT64_MAX;
    if (number < INT32_MIN || number > INT32_MAX) lacks("a value of type ", v.type_name(), " as a small integer");
    return number;
}

inline bool truth(const value& v) {
    if (v.is_boolean()) return v.get<bool>();
    if (v.is_number()) return number_of(v) != 0;
    return v.is_string() ? !text_of(v).empty() : is_defined(v) && !v.empty();
}

inline std::string printed(const value& v) {
    if (v.is_null()) return "None";
    if (v.is_boolean()) return truth(v) ? "True" : "False";
    if (v.is_number()) return message(number_of(v));
    return is_defined(v) ? text_of(v) : "";
}

/// What a loop over `v` visits: a list's elements, or a string's characters.
inline values items_of(const value& v) {
    if (v.is_array()) return v.get_ref<const values&>();
    values items;
    for (std::string_view text = is_defined(v) ? text_of(v) : std::string_view(); !text.empty();) {
        items.emplace_back(text.substr(0, first_char(text).size));
        text.remove_prefix(first_char(text).size);
    }
    return items;
}

/// v[key] or v.key.
inline value item_of(const value& v, const value& key) {
    if (!is_defined(v)) lacks("a part of an undefined value");
    if (v.is_object() && key.is_string()) return v.contains(text_of(key)) ? v[text_of(key)] : undefined();
    if (!key.is_number() || !(v.is_array() || v.is_string())) return undefined();
    const values items = items_of(v);
    const auto index = static_cast<std::size_t>(number_of(key) + (number_of(key) < 0 ? std::ssize(items) : 0));
    return index < items.size() ? items[index] : undefined();
}

/// v[start:stop], or v[::-1]. A bound that is left out is null.
inline value slice_of(const value& v, const value& start, const value& stop, const value& step) {
    values items = items_of(v);
    const std::int64_t size = std::ssize(items);
    const auto bound = [&](const value& given, std::int64_t fallback) {
        const std::int64_t at = given.is_null() ? fallback : number_of(given);
        return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size);
    };
    if (step.is_null())
        items = values(items.begin() + bound(start, 0), items.begin() + std::max(bound(start, 0), bound(stop, size)));
    else if (number_of(step) == -1 && start.is_null() && stop.is_null())
        std::reverse(items.begin(), items.end());
    else
        lacks("a slice with a step");
    if (!v.is_string()) return items;
    std::string text;
    for (const value& letter : items) text += text_of(letter);
    return text;
}

inline bool is_in(const value& part, const value& whole) {
    if (whole.is_string()) return text_of(whole).find(text_of(part)) != std::string::npos;
    if (whole.is_object()) return whole.contains(text_of(part));
    const values items = items_of(whole);
    return std::find(items.begin(), items.end(), part) != items.end();
}

inline value apply_operator(std::string_view sign, const value& a, const value& b) {
    const auto numeric = [](const value& v) { return v.is_boolean() ? value(truth(v) ? 1 : 0) : v; };  // True == 1
    if (sign == "==" || sign == "!=") return (numeric(a) == numeric(b)) == (sign == "==");
    if (sign == "in") return is_in(a, b);
    if (sign == "~") return printed(a) + printed(b);
    if (sign == "+" && a.is_string()) return text_of(a) + text_of(b);
    if (sign == "+" && a.is_array() && b.is_array()) {
        value both = a;
        both.insert(both.end(), b.begin(), b.end());
        return both;
    }
    const std::int64_t x = number_of(a);
    const std::int64_t y = number_of(b);
    if (sign == "+") return x + y;
    if (sign == "-") return x - y;
    if (sign == "*") return x * y;
    if (sign == "%" && y > 0) return (x % y + y) % y;
    if (sign == "<" || sign == ">=") return (x < y) == (sign == "<");
    if (sign == ">" || sign == "<=") return (x > y) == (sign == ">");
    lacks("the operation ", x, ' ', sign, ' ', y);
}

inline bool apply_test(std::string_view name, const value& v) {
    if (name == "defined" || name == "undefined") return is_defined(v) == (name == "defined");
    if (name == "true" || name == "false") return v.is_boolean() && truth(v) == (name == "true");
    if (name == "none") return v.is_null();
    if (name == "string") return v.is_string();
    if (name == "mapping") return v.is_object();
    if (name == "iterable" || name == "sequence") return v.is_string() || v.is_structured() || !is_defined(v);
    lacks("the test ", excerpt(name));
}

inline value apply_filter(std::string_view name, const value& v, const values& args, const value& named) {
    if (!named.empty() && name != "map") lacks("the filter ", excerpt(name), " with named arguments");
    if (name == "default" && args.size() == 1) return is_defined(v) ? v : args[0];
    if (name == "default" && args.size() == 2) return (truth(args[1]) ? truth(v) : is_defined(v)) ? v : args[0];
    if (name == "map" && args.empty() && named.size() == 1 && named.contains("attribute")) {
        values items = items_of(v);
        for (value& item : items) item = item_of(item, named["attribute"]);
        return items;
    }
    if (name == "selectattr" && args.size() == 3 && (args[1] == "equalto" || args[1] == "eq" || args[1] == "==")) {
        values items = items_of(v);
        std::erase_if(items, [&](const value& item) { return item_of(item, args[0]) != args[2]; });
        return items;
    }
    if (!args.empty()) lacks("the filter ", excerpt(name), " with arguments");
    if (name == "trim") return trim(printed(v));
    if (name == "string") return printed(v);
    if (name == "list") return items_of(v);
    if (name == "length" || name == "count") return v.is_structured() ? v.size() : items_of(v).size();
    if (name == "first" || name == "last") return item_of(v, name == "first" ? 0 : -1);
    lacks("the filter ", excerpt(name));
}

inline value split_text(std::string_view text, std::string_view separator) {
    values parts;
    for (std::size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
        parts.emplace_back(text.substr(0, at));
        text.remove_prefix(at + separator.size());
    }
    parts.emplace_back(text);
    return parts;
}

inline value apply_method(std::string_view name, const value& v, const values& args) {
    if (name == "get" && v.is_object() && !args.empty())
        return v.contains(text_of(args[0])) ? item_of(v, args[0]) : args.size() > 1 ? args[1] : value();
    if (name == "replace" && args.size() == 2 && !text_of(args[0]).empty() &&
        text_of(args[1]).size() <= text_of(args[0]).size()) {  // so that the text cannot grow
        std::string text;
        append_replaced(text, text_of(v), text_of(args[0]), text_of(args[1]));
        return text;
    }
    if (!v.is_string() || args.size() > 1) lacks("the method ", excerpt(name));
    std::string_view text = text_of(v);
    const std::string_view arg = args.empty() ? std::string_view() : text_of(args[0]);
    if (name == "startswith") return text.starts_with(arg);
    if (name == "endswith") return text.ends_with(arg);
    if (name == "split" && !arg.empty()) return split_text(text, arg);
    if (name != "strip" && name != "lstrip" && name != "rstrip") lacks("the method ", excerpt(name));
    const auto drops = [&](char32_t c) {
        std::string letter;
        append_code_point(letter, c);
        return args.empty() ? is_python_space(c) : arg.find(letter) != std::string_view::npos;
    };
    if (name != "rstrip") text = trim_start(text, drops);
    return name != "lstrip" ? trim_end(text, drops) : text;
}

}  // namespace weft::detail::jinja
