// The functions that every template can call.
#pragma once

#include <weft/text/template/dates.hpp>
#include <weft/text/template/jinja/members.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::detail::jinja {

inline value range(const arguments& args) {
    const bool lone = args.listed.size() == 1;
    const std::int64_t stop = integer_of(args.get(lone ? 0 : 1));
    const std::int64_t step = integer_of(args.get(2, "", integer(1)));
    if (step == 0) fail<fault>("a range has a step of zero");
    value all = make(kind::list);
    for (std::int64_t at = lone ? 0 : integer_of(args.get(0)); step > 0 ? at < stop : at > stop;) {
        if (all.data->items.size() == limits::template_range)
            fail<unsupported_error>("it has a range of more than the limit of ", limits::template_range, " numbers");
        push(all, integer(at));
        at = whole_arithmetic("+", at, step);
    }
    return all;
}

/// Python's dict(...), into a new mapping or namespace.
inline void fill_mapping(const value& mapping, const arguments& args) {
    const value given = args.get(0);
    const value pairs = given.is(kind::dict) ? pairs_of(given) : elements(given);
    for (const value& pair : pairs.data->items) put(mapping, subscript(pair, integer(0)), subscript(pair, integer(1)));
    for (const auto& [key, item] : args.named) put(mapping, key, item);
}

class globals {
public:
    explicit globals(const prompt_date& today) : today_(today) {}
    globals(const globals&) = delete;
    globals& operator=(const globals&) = delete;

    /// Namespaces can hold each other in rings and long chains, so all are kept until here, and then emptied.
    ~globals() {
        for (const value& space : spaces_) {
            space.data->items.clear();
            space.data->keys.clear();
        }
    }

    static bool has(std::string_view name) {
        return is_among(name, " range namespace dict raise_exception strftime_now ");
    }

    value call(std::string_view name, const arguments& args) {
        if (name == "range") return range(args);
        if (name == "raise_exception") {
            std::string text;
            append_repaired(text, chars_of(to_string(args.get(0, "message"))).substr(0, 1000));
            for (char& c : text)
                if (static_cast<std::uint8_t>(c) < 0x20 || c == 0x7f) c = ' ';
            fail<raised>(text);
        }
        if (name == "strftime_now") {
            const value format = args.get(0, "format");
            budget::spend(text_of(format).size());
            return string(today_.format(chars_of(format)), origin::foreign);
        }
        value mapping = make(name == "namespace" ? kind::space : kind::dict);
        if (name == "namespace") spaces_.push_back(mapping);
        if (name == "fromkeys") {
            const value keys = elements(args.get(0));
            for (const value& key : keys.data->items) put(mapping, key, args.get(1, "", none()));
        } else {
            fill_mapping(mapping, args);
        }
        return mapping;
    }

private:
    const prompt_date& today_;
    values spaces_;
};

}  // namespace weft::detail::jinja
