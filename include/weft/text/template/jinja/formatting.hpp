// Python's two ways of filling in a string, `%` and `format`, and its reading of numbers.
#pragma once

#include <weft/text/template/jinja/strings.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

namespace weft::detail::jinja {

[[noreturn]] inline void overflow() { fail<unsupported_error>("it needs an integer of more than 64 bits"); }

inline value truncated(double number) {
    if (!(std::abs(number) < 0x1p63)) overflow();
    return integer(static_cast<std::int64_t>(number));
}

/// The integer or float that a text spells, or undefined.
inline value read_number(std::string_view text, kind type, int base = 10) {
    budget::spend_chars(text.size());
    std::string digits;
    append_replaced(digits, trim(text), "_", "");
    if (digits.starts_with('+')) digits.erase(0, 1);
    if (base != 10 && digits.size() > 2 && digits[0] == '0' &&
        (digits[1] | 0x20) == (base == 16  ? 'x'
                               : base == 8 ? 'o'
                                           : 'b'))
        digits.erase(0, 2);
    const char* const last = digits.data() + digits.size();
    value number{.type = type};
    const auto [end, problem] = type == kind::real ? std::from_chars(digits.data(), last, number.real)
                                                   : std::from_chars(digits.data(), last, number.integer, base);
    if (end == last && problem == std::errc::result_out_of_range && type == kind::integer) overflow();
    return end == last && problem == std::errc() ? number : value{};
}

/// How one value is to be written.
struct field {
    marked_text fill{" "};
    char align = 0, sign = 0, type = 's';
    bool zeros = false, commas = false;
    std::int64_t width = 0, precision = -1;

    /// Takes the width and the precision off the start of `rest`.
    void read_sizes(std::string_view& rest) {
        const auto number = [&] {
            std::int64_t total = 0;
            for (; !rest.empty() && rest[0] >= '0' && rest[0] <= '9'; rest.remove_prefix(1))
                total = std::min<std::int64_t>(10 * total + (rest[0] - '0'), INT32_MAX);
            return total;
        };
        zeros = zeros || rest.starts_with('0');
        width = number();
        commas = rest.starts_with(',');
        if (commas) rest.remove_prefix(1);
        if (!rest.starts_with('.')) return;
        rest.remove_prefix(1);
        precision = number();
    }

    [[nodiscard]] std::string digits(const value& v) const {
        const int places = precision < 0 ? 6 : static_cast<int>(precision);
        const double size = std::abs(real_of(v));
        if (type == 'f') return real_text(size, std::chars_format::fixed, places);
        if (type == 'e') return real_text(size, std::chars_format::scientific, places);
        if (type == 'g') return real_text(size, std::chars_format::general, places);
        if (type == '%') return real_text(100 * size, std::chars_format::fixed, places) + '%';
        if (type == 'n') return real_text(size);
        if (std::string_view("dixXob").find(type) == std::string_view::npos)
            fail<unsupported_error>("it uses the format ", excerpt({&type, 1}), ", which weft lacks");
        const auto whole = static_cast<std::uint64_t>(v.is_whole() ? v.integer : truncated(v.real).integer);
        const int base = type == 'b' ? 2 : type == 'o' ? 8 : type == 'x' || type == 'X' ? 16 : 10;
        return digits_of(whole > INT64_MAX ? -whole : whole, base);
    }

    void write(marked_text& out, const value& v) const {
        value text;
        if (type == 's' || type == 'r') {
            marked_text shown;
            (type == 's' ? jinja::write : write_repr)(shown, v);
            text = string(std::move(shown));
            if (precision >= 0) text = string(text_of(text).cut(between(text, none(), integer(precision))));
        } else {
            std::string number = digits(v);
            for (auto at = std::min(number.find_first_not_of("0123456789"), number.size()); commas && at > 3; at -= 3)
                number.insert(at - 3, ",");
            if (std::signbit(real_of(v)))
                number.insert(0, "-");
            else if (sign != 0)
                number.insert(0, 1, sign);
            text = string(number);
            if (type == 'X') text = change_case(text_of(text), casing::upper);
            if (zeros && align != '<') text = pad_with_zeros(text, width);
        }
        // Where the room is odd, `format` leaves more of it at the end.
        const auto chars = static_cast<std::int64_t>(text.data->chars);
        if (align == '^') text = pad(text, chars + (width - chars) / 2, fill, side::start);
        jinja::write(out, pad(text, width, fill, align == '<' || align == '^' ? side::end : side::start));
    }
};

/// pattern % given
inline value format_with_percent(const marked_text& pattern, const value& given) {
    const values listed = given.is(kind::tuple) ? given.data->items : values{given};
    budget::spend(listed.size() + pattern.size());
    std::size_t used = 0;
    marked_text out;
    std::string_view rest = pattern.view();
    for (std::size_t at = rest.find('%'); at != rest.npos; at = rest.find('%')) {
        out.append(pattern, rest.substr(0, at));
        rest.remove_prefix(at + 1);
        const value* item = nullptr;
        if (const std::size_t close = rest.starts_with('(') ? rest.find(')') : rest.npos; close != rest.npos) {
            if (given.is(kind::dict)) item = find(given, rest.substr(1, close - 1));
            if (item == nullptr) fail<fault>("a format has no value for ", excerpt(rest.substr(0, close + 1)));
            rest.remove_prefix(close + 1);
        }
        field how;
        for (; rest.find_first_of("-+ ") == 0; rest.remove_prefix(1)) {
            if (rest[0] == '-')
                how.align = '<';
            else
                how.sign = rest[0];
        }
        how.read_sizes(rest);
        if (rest.empty()) fail<fault>("a format ends within a field");
        how.type = rest[0];
        if (how.type == '%')
            out.append(pattern, rest.substr(0, 1));
        else if (item == nullptr && used == listed.size())
            fail<fault>("a format has too few values");
        else
            how.write(out, item != nullptr ? *item : listed[used++]);
        rest.remove_prefix(1);
    }
    if (used < listed.size() && !given.is(kind::dict)) fail<fault>("a format has too many values");
    out.append(pattern, rest);
    return string(std::move(out));
}

/// What follows the colon in `{name:spec}`, which is a view of `pattern`.
inline field read_field(const marked_text& pattern, std::string_view spec, const value& v) {
    field how;
    const std::size_t first = spec.empty() ? 0 : first_char(spec).size;
    if (spec.find_first_of("<>^", first) == first) {
        how.fill = pattern.cut(spec.substr(0, first));
        spec.remove_prefix(first);
    }
    how.align = spec.find_first_of("<>^") == 0 ? spec[0] : '\0';
    if (how.align != 0) spec.remove_prefix(1);
    how.sign = spec.find_first_of("+ ") == 0 ? spec[0] : '\0';
    if (how.sign != 0) spec.remove_prefix(1);
    how.read_sizes(spec);
    if (spec.size() > 1) fail<unsupported_error>("it uses the format ", excerpt(spec), ", which weft lacks");
    if (!spec.empty())
        how.type = spec[0];
    else if (v.is(kind::real))
        how.type = how.precision < 0 ? 'n' : 'g';
    else if (v.is(kind::integer))
        how.type = 'd';
    if (how.align == 0 && how.type == 's') how.align = '<';
    return how;
}

/// pattern.format(...)
inline value format_with_braces(const marked_text& pattern, const arguments& args) {
    budget::spend(pattern.size());
    std::size_t used = 0;
    marked_text out;
    std::string_view rest = pattern.view();
    for (std::size_t at = rest.find_first_of("{}"); at != rest.npos; at = rest.find_first_of("{}")) {
        const bool doubled = at + 1 < rest.size() && rest[at + 1] == rest[at];
        const std::size_t close = doubled ? at + 1 : rest.find('}', at);
        if (close == at || close == rest.npos) fail<fault>("a format has a single brace");
        out.append(pattern, rest.substr(0, doubled ? at + 1 : at));
        const std::string_view inside = rest.substr(at + 1, close - at - 1);
        rest.remove_prefix(close + 1);
        if (doubled) continue;
        const std::string_view name = inside.substr(0, inside.find_first_of("!:"));
        if (name.find_first_of(".[") != name.npos)
            fail<unsupported_error>("it uses the format ", excerpt(inside), ", which weft lacks");
        const value position = name.empty() ? count(used++) : read_number(name, kind::integer);
        const value lacking = make(kind::function);
        const value item =
            args.get(position.is_whole() ? static_cast<std::size_t>(position.integer) : SIZE_MAX, name, lacking);
        if (item.data == lacking.data) fail<fault>("a format has no value for {", excerpt(name), "}");
        field how = read_field(pattern, inside.substr(std::min(inside.find(':'), inside.size() - 1) + 1), item);
        if (inside.substr(name.size()).starts_with("!r")) how.type = 'r';
        how.write(out, item);
    }
    out.append(pattern, rest);
    return string(std::move(out));
}

}  // namespace weft::detail::jinja
