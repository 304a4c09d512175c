// One section of an INI file, read through typed accessors whose errors name the file, the line and the key.
#pragma once

#include <weft/io/text_file.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

/// Takes what Python's configparser and inih do: `key = value` or `key: value`, names in any letter case, and comments
/// from # or ; at the start of a line or after a space. A value may be in quotes. An empty one counts as absent.
class ini_section {
public:
    /// `name` is in lower case. Throws file_error.
    ini_section(const std::filesystem::path& path, std::string_view name) : path_(path.string()) {
        open_input(path);
        const std::string text = read_text_file(path, limits::ini_bytes);
        std::string section;
        bool found = false;
        for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
            const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
            const std::string_view line = without_comment(std::string_view(text).substr(start, end - start));
            start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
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

    /// Also takes off the no-break spaces that text copied from a web page has.
    static std::string_view trimmed(std::string_view text) {
        for (std::size_t before = 0; before != text.size();) {
            before = text.size();
            for (const std::string_view space : {" ", "\t", "\xc2\xa0"}) {
                while (text.starts_with(space)) text.remove_prefix(space.size());
                while (text.ends_with(space)) text.remove_suffix(space.size());
            }
        }
        return text;
    }

    static std::string_view without_comment(std::string_view line) {
        line = trimmed(line);
        for (std::size_t i = 0; i < line.size(); ++i)
            if ((line[i] == '#' || line[i] == ';') && (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t'))
                return trimmed(line.substr(0, i));
        return line;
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
