// JSON strings: how their characters are spelled, their formats, and names other than some.
#pragma once

#include <weft/text/grammar/intersection.hpp>
#include <weft/text/grammar/regex.hpp>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

/// A regular expression whose matches all have the format, or none if weft lacks it. It is empty for a format that says
/// nothing of the text.
inline std::optional<std::string> format_pattern(std::string_view name) {
    const std::string year = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
    const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
    const std::string date = message("(", year, "-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|",
                                     "(0[13578]|1[02])-31)|([0-9]{2}", fourth, "|", fourth, "00)-02-29)");
    const std::string clock = "([01][0-9]|2[0-3]):[0-5][0-9]";
    const std::string time = message(clock, ":[0-5][0-9](\\.[0-9]{1,6})?(Z|[+-]", clock, ")");
    const std::string label = "[a-z0-9]{1,20}(-[a-z0-9]{1,12}){0,2}";
    const std::string host = message("(", label, "\\.){1,3}[a-z]{2,12}");
    const std::string octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    const std::string in_path = "([A-Za-z0-9._~!$&'()*+,;=:@/-]|%[0-9A-Fa-f]{2})*";
    const std::string hex = "[0-9a-f]";
    if (name == "date") return date;
    if (name == "time") return time;
    if (name == "date-time") return message(date, "T", time);
    if (name == "duration") {
        const std::string n = "[0-9]{1,4}";
        const std::string hours = message("T(", n, "H(", n, "M(", n, "S)?)?|", n, "M(", n, "S)?|", n, "S)");
        return message("P((", n, "Y(", n, "M(", n, "D)?)?|", n, "M(", n, "D)?|", n, "D)(", hours, ")?|", hours, "|", n,
                       "W)");
    }
    if (name == "email" || name == "idn-email") return "[A-Za-z0-9_+-]{1,22}(\\.[A-Za-z0-9_+-]{1,20}){0,2}@" + host;
    if (name == "hostname" || name == "idn-hostname") return message("(", label, "\\.){0,3}", label);
    if (name == "ipv4") return message(octet, "(\\.", octet, "){3}");
    if (name == "ipv6") {
        const std::string group = hex + "{1,4}";
        const std::string some = message("(", group, "(:", group, "){0,2})?");
        return message(group, "(:", group, "){7}|", some, "::", some);
    }
    if (name == "ipvanyaddress") return message(*format_pattern("ipv4"), "|", *format_pattern("ipv6"));
    if (name == "uri" || name == "uri-reference" || name == "iri" || name == "url")
        return message("https?://(", host, "|localhost)(:[1-9][0-9]{0,3})?(/", in_path, "(\\?", in_path, ")?(#",
                       in_path, ")?)?");
    if (name == "uuid") return message(hex, "{8}(-", hex, "{4}){3}-", hex, "{12}");
    if (name.size() == 5 && name.starts_with("uuid") && name[4] >= '1' && name[4] <= '8')
        return message(hex, "{8}-", hex, "{4}-", name[4], hex, "{3}-[89ab]", hex, "{3}-", hex, "{12}");
    if (name == "byte" || name == "base64")
        return "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?";
    for (const std::string_view free : {"password", "binary", "path", "int32", "int64", "float", "double"})
        if (name == free) return "";
    return std::nullopt;
}

enum class string_form : std::uint8_t {
    quoted,  // with quotes and escapes
    raw,     // the characters alone
};

class json_strings {
public:
    explicit json_strings(builder& out)
        : out_(out),
          any_char_(
              out.shared(read_regex(out, R"([^"\\\x00-\x1f]|\\(["\\/bfnrt]|u([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7]|)"
                                         R"([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F])[0-9a-fA-F]{2}))"))) {}

    /// The strings that all the patterns match. Lengths count characters. A raw one needs a pattern.
    expr matching(std::span<const expr> patterns, count least, count most, string_form form) {
        if (form == string_form::raw) {
            const auto as_it_is = [this](const char_set& set) {
                return set.has_any(0x80, last_char) ? out_.shared(out_.any_of(set)) : out_.any_of(set);
            };
            return out_.shared(intersection(out_, patterns).within(least, most, as_it_is));
        }
        const auto spell = [this](const char_set& set) { return spelled(set); };
        const expr text = patterns.empty() ? out_.repeated(any_char_, least, most)
                                           : intersection(out_, patterns).within(least, most, spell);
        return out_.shared(out_.in_turn({out_.character('"'), text, out_.character('"')}));
    }

    /// A pattern for every text but these.
    expr other_than(std::span<const std::string> names) {
        state_numbers prefixes;  // each is a shorter one and a character
        prefixes({});
        std::vector<char_set> taken(1);
        std::vector<std::uint32_t> ends;
        std::vector<edge> edges;
        for (std::string_view name : names) {
            std::uint32_t at = 0;
            for (; !name.empty(); name.remove_prefix(first_char(name).size)) {
                const char32_t c = first_char(name).code;
                const std::uint32_t to = prefixes({at, c});
                if (to == taken.size()) edges.push_back({at, out_.character(c), to});
                taken.resize(prefixes.size());
                taken[std::exchange(at, to)].add(c, c);
            }
            ends.push_back(at);
        }
        std::sort(ends.begin(), ends.end());
        const std::uint32_t strayed = prefixes.size();
        taken.emplace_back();
        for (std::uint32_t at = 0; at <= strayed; ++at) {
            edges.push_back({at, out_.any_of(~taken[at]), strayed});
            if (!std::binary_search(ends.begin(), ends.end(), at)) edges.push_back({at, builder::empty, edge::out});
        }
        return out_.network(std::move(edges), strayed + 1);
    }

private:
    /// Any character of a set: as it is, or by its shortest escape if it needs one.
    expr spelled(const char_set& set) {
        state_numbers::key ranges;
        for (const auto [low, high] : set.ranges()) ranges.push_back(std::uint64_t{low} << 32 | high);
        const std::uint32_t number = sets_(ranges);
        if (number < spellings_.size()) return spellings_[number];
        constexpr std::u32string_view escaped = U"\"\\\b\f\n\r\t";
        constexpr std::u32string_view letters = U"\"\\bfnrt";
        constexpr std::u32string_view hex = U"0123456789abcdef";
        char_set brief;
        std::array<char_set, 2> codes;
        for (char32_t c = 0; c <= '\\'; ++c) {
            if (!set.has(c)) continue;
            if (const std::size_t at = escaped.find(c); at != escaped.npos)
                brief.add(letters[at], letters[at]);
            else if (c < 0x20)
                codes[c / 16].add(hex[c % 16], hex[c % 16]);
        }
        std::vector<expr> ways{out_.any_of(set & ~(char_set(0, 0x1f) | char_set::of(escaped)))};
        if (!brief.empty()) ways.push_back(out_.in_turn({out_.text("\\"), out_.any_of(brief)}));
        if (!codes[0].empty()) ways.push_back(out_.in_turn({out_.text("\\u000"), out_.any_of(codes[0])}));
        if (!codes[1].empty()) ways.push_back(out_.in_turn({out_.text("\\u001"), out_.any_of(codes[1])}));
        const bool is_small = ways.size() == 1 && ranges.size() == 1 && !set.has_any(0x80, last_char);
        return spellings_.emplace_back(is_small ? ways[0] : out_.shared(out_.either(std::move(ways))));
    }

    builder& out_;
    expr any_char_;
    state_numbers sets_;
    std::vector<expr> spellings_;
};

}  // namespace weft::detail::grammar
