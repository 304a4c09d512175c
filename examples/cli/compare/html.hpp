// HTML in which a user's text cannot become markup: only literals in the source are written as they are.
#pragma once

#include "../terminal/terminal.hpp"

#include <weft/text/utf8.hpp>

#include <array>
#include <cstdio>
#include <string>
#include <string_view>

namespace cli {

/// A number to a few significant digits.
inline std::string rounded(double number, int digits = 3) {
    std::array<char, 32> text{};
    const bool whole = std::abs(number) >= std::pow(10, digits) - 0.5 && std::abs(number) < 1e9;
    std::snprintf(text.data(), text.size(), whole ? "%.*f" : "%.*g", whole ? 0 : digits, number);
    return text.data();
}

class html {
public:
    /// Appends string literals as markup, numbers as numbers, and every other string as text.
    template <class... Parts>
    void operator()(const Parts&... parts) {
        (add(parts), ...);
    }

    [[nodiscard]] const std::string& source() const { return source_; }

private:
    template <class Part>
    void add(const Part& part) {
        if constexpr (std::is_array_v<Part>)
            source_ += part;
        else if constexpr (std::floating_point<Part>)
            source_ += rounded(part, 4);
        else if constexpr (std::integral<Part>)
            source_ += message(part);
        else
            add_text(part);
    }

    /// Characters that would be invisible, or would reorder the text around them, are spelled out.
    void add_text(std::string_view text) {
        while (!text.empty()) {
            const auto [status, size, c] = weft::detail::first_char(text);
            if (status != weft::detail::utf8_char::state::whole) {
                source_ += weft::detail::replacement_char;
            } else if (c == '\n') {
                source_ += "↵";
            } else if (c == '&' || c == '<' || c == '>' || c == '"' || c == '\'') {
                source_ += message("&#", unsigned{c}, ';');
            } else if (c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
                       (c >= 0x2066 && c <= 0x2069)) {
                std::array<char, 16> code{};
                std::snprintf(code.data(), code.size(), "\\u%04x", unsigned{c});
                source_ += code.data();
            } else {
                source_ += text.substr(0, size);
            }
            text.remove_prefix(size);
        }
    }

    std::string source_;
};

}  // namespace cli
