// Puts the bindings' own messages together.
#pragma once

#include <weft/core/error.hpp>

#include <array>
#include <charconv>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace py {

/// Python's TypeError and BufferError.
struct type_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};
struct buffer_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void append(std::string& text, std::string_view part) { text += part; }

template <class Number>
requires std::is_arithmetic_v<Number>
void append(std::string& text, Number number) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

inline void append(std::string& text, std::span<const std::size_t> shape) {
    text += '[';
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (axis > 0) text += ", ";
        append(text, shape[axis]);
    }
    text += ']';
}

/// Joins strings, numbers and shapes.
template <class... Parts>
std::string join(const Parts&... parts) {
    std::string text;
    (append(text, parts), ...);
    return text;
}

template <class Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
    throw Error(join(parts...));
}

}  // namespace py
