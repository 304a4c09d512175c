// Attributes, subscripts and methods. As in transformers' sandbox, no method changes its object.
#pragma once

#include <weft/text/template/jinja/operators.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::detail::jinja {

/// Whether `name` is one of `words`, which have one space before and after each.
inline bool is_among(std::string_view name, std::string_view words) {
    if (name.empty() || name.size() > words.size() || name.find(' ') != name.npos) return false;
    for (std::size_t at = words.find(name); at != words.npos; at = words.find(name, at + 1))
        if (words[at - 1] == ' ' && words[at + name.size()] == ' ') return true;
    return false;
}

inline std::string_view methods_of(const value& v) {
    if (v.is(kind::string))
        return " capitalize center count endswith find format index isalnum isalpha isascii isdecimal isdigit islower"
               " isnumeric isspace isupper join ljust lower lstrip partition removeprefix removesuffix replace rfind"
               " rindex rjust rpartition rsplit rstrip split splitlines startswith strip title upper zfill ";
    if (v.is(kind::dict)) return " copy get items keys values ";
    if (v.is(kind::loop)) return " changed cycle ";
    return v.is_array() ? " copy count index " : "";
}

/// A global function, or with an object, its method.
inline value function(std::string_view name, const values& object = {}) {
    value made = sequence(object, kind::function);
    made.data->text = marked_text(name);
    return made;
}

inline value loop_attribute(const payload& loop, const value& key) {
    const std::string_view name = chars_of(key);
    const values& items = loop.items[0].data->items;
    if (name == "index0" || name == "index") return count(loop.index + (name == "index" ? 1 : 0));
    if (name == "first") return boolean(loop.index == 0);
    if (name == "last") return boolean(loop.index + 1 == items.size());
    if (name == "length") return count(items.size());
    if (name == "revindex0" || name == "revindex")
        return count(items.size() - loop.index - (name == "revindex" ? 0 : 1));
    if (name == "depth0" || name == "depth") return count(loop.level + (name == "depth" ? 1 : 0));
    if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
    if (name == "nextitem" && loop.index + 1 < items.size()) return items[loop.index + 1];
    return missing(key);
}

/// v.name, where a method comes before an entry.
inline value attribute(const value& v, const value& name) {
    if (v.is(kind::undefined)) mismatch(v, "an object");
    if (is_among(chars_of(name), methods_of(v))) return function(chars_of(name), {v});
    if (v.is(kind::loop)) return loop_attribute(*v.data, name);
    if (v.is(kind::function) && v.data->text.view() == "dict" && chars_of(name) == "fromkeys")
        return function("fromkeys");
    const value* found = v.is(kind::dict) || v.is(kind::space) ? find(v, name) : nullptr;
    return found != nullptr ? *found : missing(name);
}

/// v[key], where an entry comes before a method.
inline value subscript(const value& v, const value& key) {
    if (v.is(kind::undefined)) mismatch(v, "an object");
    if (const value* found = v.is(kind::dict) ? find(v, key) : nullptr) return *found;
    if (key.is(kind::string)) return attribute(v, key);
    if (!key.is_whole() || (!v.is_array() && !v.is(kind::string))) return {};
    const auto size = static_cast<std::int64_t>(v.is_array() ? v.data->items.size() : v.data->chars);
    const std::int64_t at = key.integer < 0 ? key.integer + size : key.integer;
    if (at < 0 || at >= size) return {};
    return v.is_array() ? v.data->items[static_cast<std::size_t>(at)] : slice(v, integer(at), integer(at + 1), none());
}

inline value pairs_of(const value& mapping, kind type = kind::list) {
    if (!mapping.is(kind::dict)) mismatch(mapping, "a mapping");
    value pairs = make(type);
    for (std::size_t i = 0; i < mapping.data->keys.size(); ++i)
        push(pairs, sequence({mapping.data->keys[i], mapping.data->items[i]}, kind::tuple));
    return pairs;
}

/// The methods whose names start with "is".
inline bool string_is(const value& text, std::string_view name) {
    const std::size_t chars = text.data->chars;
    if (name == "isascii") return chars == text_of(text).size();
    if (name == "islower") return count_matching(text, is_lower) > 0 && count_matching(text, is_upper) == 0;
    if (name == "isupper") return count_matching(text, is_upper) > 0 && count_matching(text, is_lower) == 0;
    if (name == "isalnum")
        return chars > 0 && count_matching(text, is_letter) + count_matching(text, is_digit) == chars;
    return chars > 0 && count_matching(text, name == "isalpha"   ? is_letter
                                             : name == "isspace" ? is_python_space
                                                                 : is_digit) == chars;
}

/// The methods that look for their first argument between two optional bounds.
inline value search_string(const value& text, std::string_view name, const arguments& args) {
    const std::string_view part = between(text, args.get(1, "", none()), args.get(2, "", none()));
    const value sought = args.get(0);
    if (name.ends_with("with")) {
        for (const value& end : sought.is(kind::tuple) ? sought.data->items : values{sought}) {
            budget::spend_bytes(text_of(end).size());
            if (name == "startswith" ? part.starts_with(chars_of(end)) : part.ends_with(chars_of(end)))
                return boolean(true);
        }
        return boolean(false);
    }
    if (name == "count" && chars_of(sought).empty()) return count(string(part).data->chars + 1);
    if (name == "count") return count(split(marked_text(part), sought, -1, side::start).data->items.size() - 1);
    spend_search(chars_of(text), chars_of(sought));
    const std::size_t at = name[0] == 'r' ? part.rfind(chars_of(sought)) : part.find(chars_of(sought));
    if (at != part.npos) return count(count_chars({chars_of(text).data(), part.data() + at}));
    if (name.ends_with("index")) fail<fault>("`index` does not find ", excerpt(chars_of(sought)));
    return integer(-1);
}

inline value partition(const marked_text& text, const value& separator, side from) {
    const value parts = split(text, string(text_of(separator)), 1, from);
    const values& found = parts.data->items;
    const value empty = string("");
    if (found.size() == 1)
        return sequence({from == side::start ? found[0] : empty, empty, from == side::start ? empty : found[0]},
                        kind::tuple);
    const value middle = string(text.cut(text.view().substr(text_of(found[0]).size(), text_of(separator).size())));
    return sequence({found[0], middle, found[1]}, kind::tuple);
}

inline value string_method(const value& v, std::string_view name, const arguments& args) {
    const marked_text& text = text_of(v);
    const value first = args.get(0);
    const side from = name[0] == 'r' ? side::end : side::start;
    if (name.ends_with("strip")) return strip(v, first, name == "strip" ? side::both : from);
    if (name.ends_with("split"))
        return split(text, args.get(0, "sep"), integer_of(args.get(1, "maxsplit", integer(-1))), from);
    if (is_among(name, " startswith endswith count find rfind index rindex ")) return search_string(v, name, args);
    if (name == "replace")
        return replace(text, chars_of(first), text_of(args.get(1)), integer_of(args.get(2, "count", integer(-1))));
    if (name == "lower") return change_case(text, casing::lower);
    if (name == "upper") return change_case(text, casing::upper);
    if (name == "title") return change_case(text, casing::title);
    if (name == "capitalize") return change_case(text, casing::capitalize);
    if (name == "format") return format_with_braces(text, args);
    if (name == "join") return join(elements(first).data->items, text);
    if (name == "splitlines") return split_lines(text, truth(args.get(0, "keepends")));
    if (name == "zfill") return pad_with_zeros(v, integer_of(first));
    if (name.starts_with("is")) return boolean(string_is(v, name));
    if (name.ends_with("partition")) return partition(text, first, from);
    if (name.starts_with("remove")) {
        std::string_view rest = text.view();
        if (name == "removeprefix" && rest.starts_with(chars_of(first))) rest.remove_prefix(text_of(first).size());
        if (name == "removesuffix" && rest.ends_with(chars_of(first))) rest.remove_suffix(text_of(first).size());
        return string(text.cut(rest));
    }
    const side filled = name == "center" ? side::both : name == "ljust" ? side::end : side::start;
    return pad(v, integer_of(first), text_of(args.get(1, "", string(" "))), filled);
}

/// `name` is one of methods_of(v).
inline value call_method(const value& v, std::string_view name, const arguments& args) {
    if (v.is(kind::string)) return string_method(v, name, args);
    if (name == "copy") return v;
    if (name == "items") return pairs_of(v);
    if (name == "keys") return sequence(v.data->keys);
    if (name == "values") return sequence(v.data->items);
    if (name == "get") {
        const value* found = find(v, args.get(0));
        return found != nullptr ? *found : args.get(1, "", none());
    }
    if (name == "cycle") return args.get(v.data->index % std::max<std::size_t>(args.listed.size(), 1));
    if (name == "changed") {  // it compares text, since a loop that held values could come to hold itself
        const value seen = to_string(sequence(args.listed));
        const bool changed = chars_of(seen) != v.data->text.view();
        v.data->memory.add(2 * text_of(seen).size());
        v.data->text = text_of(seen);
        return boolean(changed);
    }
    std::size_t found = 0;
    for (std::size_t i = 0; i < v.data->items.size(); ++i) {
        if (!equal(v.data->items[i], args.get(0))) continue;
        if (name == "index") return count(i);
        ++found;
    }
    if (name == "index") fail<fault>("`index` does not find its value");
    return count(found);
}

}  // namespace weft::detail::jinja
