// One section of an INI file, read through typed accessors whose errors name the file, the line and the key.
#pragma once

#include <weft/io/files/text_file.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

/// Takes `key = value` or `key: value`, indented or not, names in any letter case, and comments from # or ; at the
/// start of a line or after a space. A value may be in quotes. An empty one counts as absent. No INI library takes all
/// that: inih reads an indented key as more of the value before it, and SimpleIni skips a line with a colon. Both would
/// then use a default for that key, unseen.
class ini_section {
public:
    /// `name` is in lower case. Throws file_error.
    ini_section(const std::filesystem::path& path, std::string_view name) : path_(path.string()) {
        std::string text = read_text_file(path, limits::ini_bytes);
        normalize_newlines(text);
        std::ranges::replace(text, '\r', '\n');
        std::ranges::replace(text, '\t', ' ');
        for (std::size_t at = 0; (at = text.find("\xc2\xa0", at)) != text.npos;) text.replace(at, 2, "  ");  // no-break
        std::string section;
        bool found = false;
        for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
            const std::string whole = ' ' + text.substr(start, text.find('\n', start) - start);
            start += whole.size();
            const std::size_t comment = std::min(whole.find(" #"), whole.find(" ;"));
            const std::string_view line = trimmed(std::string_view(whole).substr(0, comment));
            if (line.starts_with('[') && line.ends_with(']'))
                section = lower_case(trimmed(line.substr(1, line.size() - 2)));
            else if (section == name && !line.empty())
                add(line, number);
            found = found || section == name;
        }
        if (!found) fail<file_error>(path_, ": has no section [", name, ']');
    }

    [[nodiscard]] bool has(std::string_view key) const { return entries_.contains(key); }

    [[nodiscard]] const std::string& text(std::string_view key) const {
        if (!has(key)) fail<file_error>(path_, ": ", key, " is missing");
        return entries_.find(key)->second.value;
    }

    /// A finite number. The key must be there unless there is a fallback.
    [[nodiscard]] double number(std::string_view key, std::optional<double> fallback = std::nullopt) const {
        if (fallback && !has(key)) return *fallback;
        std::string_view digits = text(key);
        if (digits.starts_with('+')) digits.remove_prefix(1);
        double value = 0;
        const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
        if (problem != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value))
            refuse(key, "must be a number, written as in 1000, 0.5 or 1e-6");
        return value;
    }

    [[nodiscard]] std::size_t whole_number(std::string_view key, std::size_t least, std::size_t most,
                                           std::optional<std::size_t> fallback = std::nullopt) const {
        if (fallback && !has(key)) return *fallback;
        const double value = number(key);
        // "32.000" may mean thirty-two thousand, so only the point of a Python float, as in "32.0", passes.
        const bool grouped = text(key).find('.') != std::string::npos && !text(key).ends_with(".0");
        if (grouped || value != std::floor(value) || value < static_cast<double>(least) ||
            value > static_cast<double>(most))
            refuse(key, "must be a whole number from ", least, " to ", most);
        return static_cast<std::size_t>(value);
    }

    /// False if the key is absent.
    [[nodiscard]] bool flag(std::string_view key) const {
        const std::string value = has(key) ? lower_case(text(key)) : "0";
        for (const std::string_view yes : {"1", "true", "yes", "on"})
            if (value == yes) return true;
        for (const std::string_view no : {"0", "false", "no", "off"})
            if (value == no) return false;
        refuse(key, "must be 0, 1, False or True");
    }

    /// Throws an Error that reads "PATH: line N: KEY is VALUE, but " and then the parts.
    template <class Error = file_error, class... Parts>
    [[noreturn]] void refuse(std::string_view key, const Parts&... parts) const {
        const std::string& value = text(key);
        fail<Error>(path_, ": line ", entries_.find(key)->second.line, ": ", printable(key), " is ", printable(value),
                    ", but ", parts...);
    }

private:
    struct entry {
        std::string value;
        std::size_t line;
    };

    static std::string_view trimmed(std::string_view text) {
        text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
        return text.substr(0, text.find_last_not_of(' ') + 1);
    }

    void add(std::string_view line, std::size_t number) {
        const std::size_t sign = line.find_first_of("=:");
        if (sign == line.npos || sign == 0)
            fail<file_error>(path_, ": line ", number, " is \"", printable(line), "\", but must be KEY = VALUE");
        std::string_view value = trimmed(line.substr(sign + 1));
        if (value.size() >= 2 && value.front() == value.back() && (value.front() == '"' || value.front() == '\''))
            value = value.substr(1, value.size() - 2);
        if (value.empty()) return;
        const auto [found, is_new] =
            entries_.try_emplace(lower_case(trimmed(line.substr(0, sign))), entry{std::string(value), number});
        if (!is_new && found->second.value != value)
            refuse(found->first, "line ", number, " makes it ", printable(value));
    }

    std::string path_;
    std::map<std::string, entry, std::less<>> entries_;
};

}  // namespace weft::detail
