// A template's values, which behave as Python's do. All but namespaces and loops are immutable, and copies share.
#pragma once

#include <weft/text/template/jinja/marked_text.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

enum class kind : std::uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    tuple,
    generator,  // what `map` and `select` give: it has no length, and is true even when it is empty
    dict,
    space,  // a namespace
    loop,
    macro,
    function,  // a global one, or a method with its object
};

struct node;
struct scope;
struct payload;

struct value {
    kind type = kind::undefined;
    bool safe = false;         // a string that `safe` has made Markup, which escapes what is added to it
    std::int64_t integer = 0;  // a boolean too
    double real = 0;
    std::shared_ptr<payload> data{};

    [[nodiscard]] bool is(kind other) const { return type == other; }
    [[nodiscard]] bool is_whole() const { return is(kind::integer) || is(kind::boolean); }
    [[nodiscard]] bool is_number() const { return is_whole() || is(kind::real); }
    [[nodiscard]] bool is_array() const { return is(kind::list) || is(kind::tuple); }
    [[nodiscard]] bool is_given() const { return !is(kind::undefined) && !is(kind::none); }
};

using values = std::vector<value>;

inline std::size_t count_chars(std::string_view text) {
    std::size_t count = 0;
    for (const char c : text) count += is_continuation(static_cast<std::uint8_t>(c)) ? 0U : 1U;
    return count;
}

struct payload {
    marked_text text;       // a string; the name of a function, or of what is undefined
    std::size_t chars = 0;  // of a string
    values items;           // elements, a mapping's values, or a method's object
    values keys;
    std::unordered_map<std::string_view, std::size_t> places;  // of the keys that are strings, once there are many
    std::size_t depth = 0;
    const node* code = nullptr;  // of a macro or a recursive loop, with the scope that it was written in
    std::weak_ptr<scope> home;
    std::size_t index = 0, level = 0;  // of a loop
    budget::holding memory;
};

inline std::string_view type_name(const value& v) {
    constexpr auto names = std::to_array<std::string_view>({"undefined", "none", "a boolean", "an integer", "a float",
                                                            "a string", "a list", "a tuple", "a generator", "a mapping",
                                                            "a namespace", "a loop", "a macro", "a function"});
    return names[static_cast<std::size_t>(v.type)];
}

[[noreturn]] inline void mismatch(const value& v, std::string_view wanted) {
    if (v.is(kind::undefined) && v.data) fail<fault>(excerpt(v.data->text.view()), " is undefined");
    fail<fault>("it has ", type_name(v), " where it needs ", wanted);
}

inline value make(kind type) {
    value v{.type = type, .data = std::make_shared<payload>()};
    v.data->memory.add(sizeof(payload));
    return v;
}

inline value none() { return {.type = kind::none}; }
inline value boolean(bool yes) { return {.type = kind::boolean, .integer = yes ? 1 : 0}; }
inline value integer(std::int64_t number) { return {.type = kind::integer, .integer = number}; }
inline value count(std::size_t number) { return integer(static_cast<std::int64_t>(number)); }
inline value real(double number) { return {.type = kind::real, .real = number}; }

inline value string(marked_text text) {
    value v = make(kind::string);
    v.data->memory.add(2 * text.size());
    v.data->chars = count_chars(text.view());
    v.data->text = std::move(text);
    return v;
}

inline value string(std::string_view text, origin from = origin::own) { return string(marked_text(text, from)); }

/// The undefined value that a missing name gives. `name` is a string, for the message.
inline value missing(const value& name) { return {.data = name.is(kind::string) ? name.data : nullptr}; }

/// Keeps `holder` shallow enough for recursion. A namespace is never entered, so it counts as a leaf.
inline void hold(payload& holder, const value& item) {
    budget::spend(1);
    holder.memory.add(2 * sizeof(value));
    if (item.data && !item.is(kind::space)) holder.depth = std::max(holder.depth, item.data->depth + 1);
    check_depth(holder.depth, limits::template_nesting);
}

/// Only for a sequence that is still being made.
inline void push(const value& sequence, value item) {
    hold(*sequence.data, item);
    sequence.data->items.push_back(std::move(item));
}

inline value sequence(const values& items, kind type = kind::list) {
    value v = make(type);
    for (const value& item : items) push(v, item);
    return v;
}

inline const marked_text& text_of(const value& v) {
    if (!v.is(kind::string)) mismatch(v, "a string");
    return v.data->text;
}

inline std::string_view chars_of(const value& v) { return text_of(v).view(); }

inline std::int64_t integer_of(const value& v) {
    if (!v.is_whole()) mismatch(v, "an integer");
    return v.integer;
}

inline double real_of(const value& v) {
    if (!v.is_number()) mismatch(v, "a number");
    return v.is_whole() ? static_cast<double>(v.integer) : v.real;
}

inline bool truth(const value& v) {
    if (v.is_number()) return real_of(v) != 0;
    if (v.is(kind::string)) return v.data->chars > 0;
    if (v.is_array() || v.is(kind::dict)) return !v.data->items.empty();
    return v.is_given();
}

inline bool equal(const value& a, const value& b);

inline constexpr std::size_t unindexed_keys = 12;

/// A mapping's entry for a string, or null.
inline value* find(const value& mapping, std::string_view key) {
    payload& map = *mapping.data;
    budget::spend_bytes(key.size());
    if (map.keys.size() > unindexed_keys) {
        const auto found = map.places.find(key);
        return found == map.places.end() ? nullptr : &map.items[found->second];
    }
    for (std::size_t i = 0; i < map.keys.size(); ++i)
        if (map.keys[i].is(kind::string) && chars_of(map.keys[i]) == key) return &map.items[i];
    return nullptr;
}

inline value* find(const value& mapping, const value& key) {
    if (key.is(kind::string)) return find(mapping, chars_of(key));
    payload& map = *mapping.data;
    for (std::size_t i = 0; i < map.keys.size(); ++i)
        if (equal(map.keys[i], key)) return &map.items[i];
    return nullptr;
}

/// Only for a namespace, or a mapping that is still being made. Keys keep the order in which they came.
inline void put(const value& mapping, const value& key, value item) {
    payload& map = *mapping.data;
    if (key.is(kind::list) || key.is(kind::dict)) mismatch(key, "a key");
    if (value* old = find(mapping, key)) {
        if (!mapping.is(kind::space)) hold(map, item);
        *old = std::move(item);
        return;
    }
    hold(map, key);
    hold(map, item);
    map.keys.push_back(key);
    map.items.push_back(std::move(item));
    if (map.keys.size() <= unindexed_keys) return;
    for (std::size_t i = map.keys.size() == unindexed_keys + 1 ? 0 : map.keys.size() - 1; i < map.keys.size(); ++i)
        if (map.keys[i].is(kind::string)) map.places.emplace(chars_of(map.keys[i]), i);
}

inline void put(const value& mapping, std::string_view key, value item) { put(mapping, string(key), std::move(item)); }

inline bool equal(const value& a, const value& b) {
    budget::spend(1);
    if (a.is_whole() && b.is_whole()) return a.integer == b.integer;
    if (a.is_number() && b.is_number()) return real_of(a) == real_of(b);
    if (a.type != b.type) return false;
    if (!a.is_given() || a.data == b.data) return true;
    const payload& left = *a.data;
    const payload& right = *b.data;
    if (a.is(kind::string)) {
        if (left.chars == right.chars) budget::spend_bytes(left.text.size());
        return left.chars == right.chars && left.text.view() == right.text.view();
    }
    if ((!a.is_array() && !a.is(kind::dict)) || left.items.size() != right.items.size()) return false;
    for (std::size_t i = 0; i < left.items.size(); ++i) {
        const value* other = a.is_array() ? &right.items[i] : find(b, left.keys[i]);
        if (other == nullptr || !equal(left.items[i], *other)) return false;
    }
    return true;
}

inline bool is_iterable(const value& v) {
    return v.is(kind::undefined) || (v.type >= kind::string && v.type <= kind::dict);
}

/// What a loop over `v` goes through, as a value whose `items` hold it.
inline value elements(const value& v) {
    if (!is_iterable(v)) mismatch(v, "something to loop over");
    if (v.is(kind::dict)) return sequence(v.data->keys);
    if (v.is_array() || v.is(kind::generator)) return v;
    value all = make(kind::list);
    if (v.is(kind::undefined)) return all;
    for (std::string_view rest = chars_of(v); !rest.empty(); rest.remove_prefix(first_char(rest).size))
        push(all, string(text_of(v).cut(rest.substr(0, first_char(rest).size))));
    return all;
}

/// The arguments of a call.
struct arguments {
    values listed;
    std::vector<std::pair<value, value>> named{};

    /// The one at a position or with a name, or else `otherwise`.
    [[nodiscard]] value get(std::size_t position, std::string_view name = "", const value& otherwise = {}) const {
        if (position < listed.size()) return listed[position];
        budget::spend(named.size());
        for (const auto& [key, item] : named)
            if (chars_of(key) == name) return item;
        return otherwise;
    }
    [[nodiscard]] value get(std::string_view name) const { return get(listed.size(), name); }
};

}  // namespace weft::detail::jinja
