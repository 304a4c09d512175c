// The ways other than JSON in which models write the arguments of a call.
#pragma once

#include <weft/text/grammar/json/scalars.hpp>
#include <weft/text/reply/marks.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::grammar {

/// By default it is JSON.
struct notation {
    struct member_marks {
        expr before_key = builder::empty, after_key = builder::empty, after_value = builder::empty;
        expr between = builder::empty;
    };

    bool is_arguments = false;          // the whole value is an object
    bool has_python_constants = false;  // True, False and None
    /// If set, strings are written as they are between two of these. Keys are bare and sorted, and there are no spaces.
    std::string quote{};
    /// If set, the whole object has no braces, and its keys are bare.
    std::optional<member_marks> spread{};
    std::string_view key_stops{};  // what a bare key cannot hold
    /// If set, a string that is a member of the whole object is written as it is, up to this. A reader tells it from
    /// other values by the types that it expects for the key.
    std::string value_end{};
    std::function<unsigned(std::string_view key)> types_of{};
};

/// Where a value stands, as far as that changes how it is written.
struct value_place {
    enum class kind : std::uint8_t { inner, arguments, bare_key, bare_value };
    kind is = kind::inner;
    unsigned rivals = 0;  // of a bare value, the types that a string must not look like
};

/// Any text that does not hold `mark`, which is ASCII whose first character comes once, or a control token.
inline expr text_without(builder& out, std::string_view mark) {
    if (mark[0] == control_start) return out.repeated(out.any_of(char_set::all()), 0, unbounded);
    const char32_t first = byte_at(mark, 0);
    std::vector<edge> edges;
    for (std::uint32_t matched = 0; matched < mark.size(); ++matched) {
        const char32_t next = byte_at(mark, matched);
        edges.push_back({matched, builder::empty, edge::out});
        edges.push_back({matched, out.any_of(~(char_set(first, first) | char_set(next, next))), 0});
        if (matched > 0) edges.push_back({matched, out.character(first), 1});
        if (matched + 1 < mark.size()) edges.push_back({matched, out.character(next), matched + 1});
    }
    return out.network(std::move(edges), mark.size());
}

/// Writes the strings, the keys and the fixed values of a schema in a notation.
class notation_writer {
public:
    notation_writer(builder& out, schema_scalars& scalars, notation chosen)
        : style(std::move(chosen)), out_(out), scalars_(scalars) {}

    [[nodiscard]] bool is_quoted() const { return !style.quote.empty(); }

    expr constant(std::string_view in_json, std::string_view in_python) {
        if (!style.has_python_constants) return out_.text(in_json);
        return out_.either({out_.text(in_json), out_.text(in_python)});
    }

    /// The strings of a schema that also match `patterns`.
    expr string(const conjunction& schema, value_place place, std::vector<expr> patterns = {}) {
        if (!is_raw(place)) return scalars_.string(schema, std::move(patterns));
        for (const expr pattern : raw_patterns(place)) patterns.push_back(pattern);
        const expr text = scalars_.string(schema, std::move(patterns), string_form::raw);
        if (place.is != value_place::kind::inner) return text;
        return out_.in_turn({out_.text(style.quote), text, out_.text(style.quote)});
    }

    /// None if it would be read as something else.
    std::optional<std::string> spelling(const json& value, value_place place) {
        if (value.is_string()) return spelling_of_text(value.get<std::string>(), place);
        if (!value.is_structured() || !is_quoted()) return value.dump();
        std::string text;
        for (auto one = value.begin(); one != value.end(); ++one) {
            const auto key = value.is_object() ? spelling_of_text(one.key(), {value_place::kind::bare_key}) : "";
            const auto item = spelling(*one, {});
            if (!key || !item) return std::nullopt;
            text += message(text.empty() ? "" : ",", *key, value.is_object() ? ":" : "", *item);
        }
        return value.is_object() ? message('{', text, '}') : message('[', text, ']');
    }

    std::optional<std::string> spelling_of_text(const std::string& text, value_place place) {
        if (!is_raw(place)) return json(text).dump();
        if (place.is == value_place::kind::bare_value)
            return text.find(style.value_end) == text.npos && !looks_like(text, place.rivals) ? std::optional(text)
                                                                                              : std::nullopt;
        if (place.is == value_place::kind::bare_key && is_bare_key(text)) return text;
        if (!is_quoted() || text.find(style.quote) != text.npos) return std::nullopt;
        return style.quote + text + style.quote;
    }

    const notation style;

private:
    [[nodiscard]] bool is_raw(value_place place) const { return is_quoted() || place.is != value_place::kind::inner; }

    [[nodiscard]] bool is_bare_key(std::string_view text) const {
        const auto is_unprintable = [](char c) { return static_cast<std::uint8_t>(c) < 0x20; };
        return !text.empty() && text.front() != ' ' && text.back() != ' ' &&
               text.find_first_of(style.key_stops) == text.npos && std::ranges::none_of(text, is_unprintable);
    }

    static std::vector<std::string> constants_of(unsigned types) {
        std::vector<std::string> words;
        if ((types & json_types::null) != 0) words = {"null", "None"};
        if ((types & json_types::boolean) != 0) words.insert(words.end(), {"true", "True", "false", "False"});
        return words;
    }

    /// The same rule as raw_patterns', for one text.
    static bool looks_like(const std::string& text, unsigned rivals) {
        const unsigned type = text.empty() ? 0 : json_types::starting_with(text[0]) & rivals;
        if ((type & json_types::number) != 0) return text.find_first_not_of("-+.0123456789eE") == text.npos;
        const std::vector<std::string> words = constants_of(type);
        return words.empty() ? type != 0 : std::ranges::find(words, text) != words.end();
    }

    /// What a string must match to be read as itself.
    const std::vector<expr>& raw_patterns(value_place place) {
        std::vector<expr>& patterns = patterns_[{place.is, place.rivals}];
        if (!patterns.empty()) return patterns;
        if (place.is == value_place::kind::bare_key) return patterns = {read_regex(out_, "[A-Za-z0-9_.-]+")};
        patterns.push_back(text_without(out_, is_quoted() ? style.quote : style.value_end));
        const auto has = [&](unsigned type) { return (place.rivals & type) != 0; };
        const std::string openers = message(has(json_types::array) ? "\\[" : "", has(json_types::object) ? "{" : "",
                                            has(json_types::number) ? "0-9\\-" : "");
        if (!openers.empty()) {
            const char* const no_number = has(json_types::number) ? R"(|[0-9\-][0-9.eE+\-]*[^0-9.eE+\-])" : "";
            patterns.push_back(read_regex(out_, message("(([^", openers, "]", no_number, R"()[\s\S]*)?)")));
        }
        if (const std::vector<std::string> words = constants_of(place.rivals); !words.empty())
            patterns.push_back(scalars_.strings.other_than(words));
        return patterns;
    }

    builder& out_;
    schema_scalars& scalars_;
    std::map<std::pair<value_place::kind, unsigned>, std::vector<expr>> patterns_;
};

}  // namespace weft::detail::grammar
