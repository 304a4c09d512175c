// The strings and the numbers that a schema allows.
#pragma once

#include <weft/text/grammar/json/conjunction.hpp>
#include <weft/text/grammar/json/numbers.hpp>
#include <weft/text/grammar/json/strings.hpp>

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace weft::detail::grammar {

class schema_scalars {
public:
    schema_scalars(builder& out, const schema_document& document)
        : strings(out),
          out_(out),
          document_(document),
          any_number_(out.shared(read_regex(out, R"(-?(0|[1-9]\d{0,17})(\.\d{1,17})?([eE][+-]?\d{1,2})?)"))) {}

    /// Adds what a string must match for `text` to be found in it. `where` names it in errors.
    void add_pattern(std::vector<expr>& patterns, std::string text, const json& where) {
        // Pydantic's pattern for a Decimal starts with this lookahead, which asks for one character of another kind.
        constexpr std::string_view of_decimal = "^(?!^[-+.]*$)";
        if (text.starts_with(of_decimal)) {
            text.replace(0, of_decimal.size(), "^");
            add_pattern(patterns, "[^-+.\\n]", where);
        }
        patterns.push_back(regex_reader(out_, text, document_.name(where)).read(true));
    }

    /// Strings that also match `patterns`.
    expr string(const conjunction& schema, std::vector<expr> patterns = {}, string_form form = string_form::quoted) {
        for (const json* pattern : schema.all("pattern")) add_pattern(patterns, pattern->get<std::string>(), *pattern);
        for (const json* format : schema.all("format")) {
            const std::string& name = format->get_ref<const std::string&>();
            const std::optional<std::string> pattern = format_pattern(name);
            if (!pattern) document_.lack(*format, message("when it is \"", printable(name), '"'));
            if (pattern->empty()) continue;
            expr& read = remembered({name.begin(), name.end()}, 'f');
            if (read == builder::empty) read = read_regex(out_, *pattern);
            patterns.push_back(read);
        }
        state_numbers::key recipe(patterns.begin(), patterns.end());
        const count least = recipe.emplace_back(schema.at_least("minLength"));
        const count most = recipe.emplace_back(schema.at_most("maxLength"));
        expr& made = remembered(recipe, form == string_form::quoted ? 's' : 'r');
        if (made == builder::empty) made = strings.matching(patterns, least, most, form);
        return made;
    }

    expr number(const conjunction& schema, bool whole) {
        std::vector<expr> patterns;
        for (const json* divisor : schema.all("multipleOf")) {
            const auto value = divisor->get<double>();
            document_.require(value > 0, *divisor, "above 0");
            if (value != std::floor(value) || value > 1000)
                document_.lack(*divisor, "unless it is a whole number up to 1000");
            patterns.push_back(multiples_of(out_, static_cast<std::uint32_t>(value)));
            whole = true;
        }
        std::size_t places = whole ? 0 : 17;
        for (const char* keyword : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
            for (const json* bound : schema.all(keyword))
                if (const std::string text = text_of(*bound); !whole && text.find('.') != text.npos)
                    places = std::max(places, text.size() - text.find('.'));
        const std::optional<units> low = bound(schema, "minimum", "exclusiveMinimum", places);
        std::optional<units> high = bound(schema, "maximum", "exclusiveMaximum", places);
        if (high) high = -*high;
        if (!whole && !low && !high) return any_number_;
        patterns.push_back(numbers_between(out_, low, high, places));
        if (patterns.size() == 1) return patterns[0];
        return intersection(out_, patterns).within(0, unbounded, [&](const char_set& set) { return out_.any_of(set); });
    }

    json_strings strings;

private:
    static std::string text_of(const json& number) {
        return number.is_number_float() ? fixed_text(number.get<double>()) : number.dump();
    }

    /// The tightest lower bound, or the tightest upper one with its sign changed.
    static std::optional<units> bound(const conjunction& schema, const std::string& inclusive,
                                      const std::string& exclusive, std::size_t places) {
        const bool is_upper = inclusive == "maximum";
        std::optional<units> tightest;
        const auto tighten = [&](const json& limit, bool strict) {
            std::string text = text_of(limit);
            // Readers round to a double, so a decimal just inside a strict bound could land on it.
            constexpr double largest = std::numeric_limits<double>::max();
            if (strict && places > 0)
                text = fixed_text(std::nextafter(limit.get<double>(), is_upper ? -largest : largest));
            if (is_upper) text = text.starts_with('-') ? text.substr(1) : '-' + text;
            const units value = units::from_below(text, places, strict && places == 0);
            if (!tightest || *tightest < value) tightest = value;
        };
        for (const json* part : schema.parts()) {
            const json* strict = member_of(*part, exclusive);
            const bool is_flag = strict != nullptr && strict->is_boolean();  // as draft 4 has it
            if (strict != nullptr && !is_flag) tighten(*strict, true);
            if (const json* limit = member_of(*part, inclusive)) tighten(*limit, is_flag && strict->get<bool>());
            if (const json* format = member_of(*part, "format"); format != nullptr && *format == "int32")
                tighten(is_upper ? std::numeric_limits<std::int32_t>::max() : std::numeric_limits<std::int32_t>::min(),
                        false);
        }
        return tightest;
    }

    /// What was made before from the same recipe, or `empty`.
    expr& remembered(state_numbers::key recipe, char kind) {
        recipe.push_back(static_cast<std::uint8_t>(kind));
        return made_[recipes_(recipe)];
    }

    builder& out_;
    const schema_document& document_;
    expr any_number_;
    state_numbers recipes_;
    std::map<std::uint32_t, expr> made_;
};

}  // namespace weft::detail::grammar
