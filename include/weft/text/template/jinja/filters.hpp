// Jinja's filters, with transformers' `tojson`.
#pragma once

#include <weft/text/template/jinja/predicates.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::detail::jinja {

inline value apply_filter(std::string_view name, const value& v, const arguments& args);

/// What an `attribute` argument such as "function.name" picks. With none, the item itself.
inline value pick(value item, const value& path) {
    if (!path.is(kind::string)) return path.is_given() ? subscript(item, path) : item;
    const value parts = split(text_of(path), string("."), -1, side::start);
    for (const value& part : parts.data->items)
        item = subscript(item, string_is(part, "isdigit") ? read_number(chars_of(part), kind::integer) : part);
    return item;
}

inline values sort_keys(const values& items, const value& path, const value& case_sensitive) {
    const value keys = make(kind::list);
    for (const value& item : items) {
        const value key = pick(item, path);
        push(keys, key.is(kind::string) && !truth(case_sensitive) ? change_case(text_of(key), casing::lower) : key);
    }
    return keys.data->items;
}

inline value sorted(const values& items, const value& path, const value& case_sensitive, const value& reversed) {
    value result = make(kind::list);
    for (const std::size_t at : sorted_order(sort_keys(items, path, case_sensitive), truth(reversed)))
        push(result, items[at]);
    return result;
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
inline value select(std::string_view name, const values& items, const arguments& args) {
    const std::size_t first = name.ends_with("attr") ? 1 : 0;
    value kept = make(kind::generator);
    for (const value& item : items) {
        const value judged = first == 1 ? pick(item, args.get(0)) : item;
        const bool passes = args.listed.size() > first
                                ? apply_test(chars_of(args.get(first)), judged, args.get(first + 1))
                                : truth(judged);
        budget::spend(1);
        if (passes == name.starts_with("select")) push(kept, item);
    }
    return kept;
}

inline value map(const values& items, const arguments& args) {
    check_depth(args.listed.size(), limits::template_nesting);  // each argument may name `map` again
    arguments rest = args;
    if (!rest.listed.empty()) rest.listed.erase(rest.listed.begin());
    value mapped = make(kind::generator);
    for (const value& item : items) {
        const value result = args.listed.empty() ? pick(item, args.get("attribute"))
                                                 : apply_filter(chars_of(args.listed[0]), item, rest);
        push(mapped, result.is(kind::undefined) && args.get("default").is_given() ? args.get("default") : result);
    }
    return mapped;
}

/// `unique`, `min` and `max`.
inline value choose(std::string_view name, const values& items, const arguments& args) {
    const values keys = sort_keys(items, args.get(1, "attribute"), args.get(0, "case_sensitive"));
    if (name == "unique") {
        const value seen = make(kind::dict);
        for (std::size_t i = 0; i < items.size(); ++i)
            if (find(seen, keys[i]) == nullptr) put(seen, keys[i], items[i]);
        return sequence(seen.data->items, kind::generator);
    }
    std::size_t best = 0;
    for (std::size_t i = 1; i < items.size(); ++i)
        if (name == "min" ? less(keys[i], keys[best]) : less(keys[best], keys[i])) best = i;
    return items.empty() ? value{} : items[best];
}

inline value batch(const values& items, std::int64_t size, const value& fill) {
    value all = make(kind::generator);
    for (std::size_t at = 0; at < items.size();) {
        value row = make(kind::list);
        for (std::int64_t i = 0; i < std::max<std::int64_t>(size, 1) && (at < items.size() || fill.is_given());
             ++i, ++at)
            push(row, at < items.size() ? items[at] : fill);
        push(all, std::move(row));
    }
    return all;
}

inline value sequence_filter(std::string_view name, const values& items, const arguments& args) {
    if (name == "list") return sequence(items);
    if (name == "first" || name == "last")
        return items.empty() ? value{} : name == "first" ? items.front() : items.back();
    if (name == "reverse") return sequence({items.rbegin(), items.rend()}, kind::generator);
    if (name == "map") return map(items, args);
    if (name == "sort")
        return sorted(items, args.get(2, "attribute"), args.get(1, "case_sensitive"), args.get(0, "reverse"));
    if (name == "batch") return batch(items, integer_of(args.get(0, "linecount")), args.get(1, "fill_with"));
    if (name == "join") {
        const value parts = make(kind::list);
        for (const value& item : items) push(parts, to_string(pick(item, args.get(1, "attribute"))));
        return join(parts.data->items, text_of(to_string(args.get(0, "d"))));
    }
    if (name == "sum") {
        budget::spend(items.size());
        value total = args.get(1, "start", integer(0));
        for (const value& item : items) total = arithmetic("+", total, pick(item, args.get(0, "attribute")));
        return total;
    }
    return is_among(name, " unique min max ") ? choose(name, items, args) : select(name, items, args);
}

inline value to_number(const value& v, kind type, const arguments& args) {
    if (v.is(kind::undefined)) mismatch(v, "a number");
    value number = v;
    if (v.is(kind::string)) {
        const auto base = std::clamp<std::int64_t>(integer_of(args.get(1, "base", integer(10))), 2, 36);
        number = read_number(chars_of(v), type, static_cast<int>(base));
        if (!number.is_number()) number = read_number(chars_of(v), kind::real);
    }
    if (type == kind::real) return number.is_number() ? real(real_of(number)) : args.get(0, "default", real(0));
    if (!number.is_number() || !std::isfinite(number.real)) return args.get(0, "default", integer(0));
    return number.is_whole() ? integer(number.integer) : truncated(number.real);
}

inline value rounded(const value& v, const arguments& args) {
    const std::int64_t places = std::clamp<std::int64_t>(integer_of(args.get(0, "precision", integer(0))), -18, 99);
    const value method = args.get(1, "method", string("common"));
    const double scale = std::pow(10.0, static_cast<double>(places));
    if (chars_of(method) == "ceil") return real(std::ceil(real_of(v) * scale) / scale);
    if (chars_of(method) == "floor") return real(std::floor(real_of(v) * scale) / scale);
    if (places < 0) {
        const double result = std::nearbyint(real_of(v) * scale) * std::pow(10.0, static_cast<double>(-places));
        return v.is_whole() ? truncated(result) : real(result);
    }
    if (v.is_whole()) return integer(v.integer);
    return read_number(real_text(real_of(v), std::chars_format::fixed, static_cast<int>(places)), kind::real);
}

inline marked_text indentation(const value& width) {
    return text_of(width.is(kind::string) ? width : repeat(string(" "), integer_of(width)));
}

inline value to_json(const value& v, const arguments& args) {
    json_style style{.strings = truth(args.get(0, "ensure_ascii")) ? quoting::ascii_json : quoting::json,
                     .sort_keys = truth(args.get(3, "sort_keys"))};
    if (const value indent = args.get(1, "indent"); indent.is_given()) {
        style.indent = indentation(indent);
        style.comma = marked_text(",");
    }
    if (const value separators = args.get(2, "separators"); separators.is_given()) {
        style.comma = text_of(subscript(separators, integer(0)));
        style.colon = text_of(subscript(separators, integer(1)));
    }
    marked_text out;
    write_json(out, v, style);
    return string(std::move(out));
}

inline value indent(const value& v, const arguments& args) {
    const marked_text margin = indentation(args.get(0, "width", integer(4)));
    marked_text ended = text_of(v);
    ended.append("\n");
    const value lines = split_lines(ended, false);
    marked_text out;
    for (const value& line : lines.data->items) {
        const bool first = &line == lines.data->items.data();
        if (!first) out.append("\n", ended.any_origin());
        if (first ? truth(args.get(1, "first")) : truth(line) || truth(args.get(2, "blank"))) out.append(margin);
        out.append(text_of(line));
    }
    return string(std::move(out));
}

inline value truncate(const value& v, const arguments& args) {
    const value length = args.get(0, "length", integer(255));
    const value end = to_string(args.get(2, "end", string("...")));
    if (!less(arithmetic("+", length, args.get(3, "leeway", integer(5))), count(v.data->chars))) return v;
    value kept = slice(v, none(), arithmetic("-", length, count(end.data->chars)), none());
    if (!truth(args.get(1, "killwords"))) kept = subscript(split(text_of(kept), string(" "), 1, side::end), integer(0));
    return concatenate(kept, end);
}

inline value count_words(const value& v) {
    const auto in_word = [](char32_t code) { return is_letter(code) || is_digit(code) || code == '_'; };
    const auto between_words = [&](char32_t code) { return !in_word(code); };
    budget::spend_chars(text_of(v).size());
    std::size_t words = 0;
    for (std::string_view rest = trim_start(chars_of(v), between_words); !rest.empty(); ++words)
        rest = trim_start(trim_start(rest, in_word), between_words);
    return count(words);
}

inline value apply_filter(std::string_view name, const value& v, const arguments& args) {
    if (name == "length" || name == "count") {
        if (!apply_test("sequence", v, {})) mismatch(v, "something that has a length");
        return count(v.is(kind::undefined) ? 0 : v.is(kind::string) ? v.data->chars : v.data->items.size());
    }
    if (name == "default" || name == "d") {
        const bool replaced = v.is(kind::undefined) || (truth(args.get(1, "boolean")) && !truth(v));
        return replaced ? args.get(0, "default_value", string("")) : v;
    }
    if (name == "tojson") return to_json(v, args);
    if (name == "string") return to_string(v);
    if (name == "trim") return strip(to_string(v), args.get(0, "chars"), side::both);
    if (name == "int" || name == "float") return to_number(v, name == "int" ? kind::integer : kind::real, args);
    if (name == "items") return pairs_of(v.is(kind::undefined) ? make(kind::dict) : v, kind::generator);
    if (name == "reverse" && v.is(kind::string)) return slice(v, none(), none(), integer(-1));
    if (is_among(name, " map select reject selectattr rejectattr ") && !truth(v)) return make(kind::generator);
    if (is_among(
            name,
            " list first last reverse map sort batch join sum unique min max select reject selectattr rejectattr "))
        return sequence_filter(name, elements(v).data->items, args);
    if (is_among(name, " lower upper capitalize ")) return string_method(to_string(v), name, {});
    if (name == "title") return change_case(text_of(to_string(v)), casing::title_filter);
    if (name == "replace") {
        const value most = args.get(2, "count");
        return replace(text_of(to_string(v)), chars_of(to_string(args.get(0, "old"))),
                       text_of(to_string(args.get(1, "new"))), most.is_given() ? integer_of(most) : -1);
    }
    if (name == "dictsort") {
        const value column = integer(equal(args.get(1, "by"), string("value")) ? 1 : 0);
        return sorted(pairs_of(v).data->items, column, args.get(0, "case_sensitive"), args.get(2, "reverse"));
    }
    if (name == "safe") return {.type = kind::string, .safe = true, .data = to_string(v).data};
    if (name == "escape" || name == "e") return escape_html(v);
    if (name == "abs")
        return v.is(kind::real) ? real(std::abs(v.real)) : integer(times(v.integer, integer_of(v) < 0 ? -1 : 1));
    if (name == "round") return rounded(v, args);
    if (name == "indent") return indent(v, args);
    if (name == "center")
        return pad(to_string(v), integer_of(args.get(0, "width", integer(80))), marked_text(" "), side::both);
    if (name == "truncate") return truncate(to_string(v), args);
    if (name == "wordcount") return count_words(to_string(v));
    if (name == "attr") return attribute(v.is(kind::dict) ? make(kind::dict) : v, args.get(0));
    if (name == "format") {
        const value named = make(kind::dict);
        for (const auto& [key, item] : args.named) put(named, key, item);
        return format_with_percent(text_of(to_string(v)),
                                   args.named.empty() ? sequence(args.listed, kind::tuple) : named);
    }
    fail<unsupported_error>("it uses the filter ", excerpt(name), ", which weft lacks");
}

}  // namespace weft::detail::jinja
