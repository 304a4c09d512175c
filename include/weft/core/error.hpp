// The exceptions that weft throws, and how their messages are put together.
#pragma once

#include <weft/core/version.hpp>

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace weft {

/// The base of everything that weft throws, std::bad_alloc aside.
struct error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Extents or indices that do not fit together. The message holds them.
struct shape_error : error {
    using error::error;
};

/// An argument or a setting outside its range.
struct value_error : error {
    using error::error;
};

/// A file that is missing, unreadable or damaged. The message starts with its path, then names the field.
struct file_error : error {
    using error::error;
};

/// Sound input that needs something weft lacks: an architecture, a dtype, a setting or a chat template.
struct unsupported_error : error {
    using error::error;
};

/// More tokens than a state's context holds.
struct context_error : error {
    using error::error;
};

/// Weights or a cache that the process's memory cannot hold. The message has the sizes, and names the limit.
struct memory_error : error {
    using error::error;
};

/// A stop was requested through a std::stop_token.
struct cancelled_error : error {
    using error::error;
};

/// Another of the ranks that share a model has failed, has stopped answering, or holds a different model.
struct rank_error : error {
    using error::error;
};

namespace detail {

[[gnu::noinline]] inline void append_text(std::string& text, std::string_view part) { text += part; }
inline void append_text(std::string& text, char part) { append_text(text, std::string_view(&part, 1)); }

template <class Number>
requires std::integral<Number> || std::floating_point<Number>
[[gnu::noinline]] void append_text(std::string& text, Number number) {
    std::array<char, 32> digits{};
    char* const first = digits.data();
    append_text(text, std::string_view(first, std::to_chars(first, first + digits.size(), number).ptr));
}

[[gnu::noinline]] inline void append_text(std::string& text, std::span<const std::size_t> shape) {
    append_text(text, '[');
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (axis > 0) append_text(text, ", ");
        append_text(text, shape[axis]);
    }
    append_text(text, ']');
}

/// A borrowed part of a message with its type forgotten, so that joining and throwing are compiled once.
struct text_part {
    template <class Part>
    explicit text_part(const Part& part)
        : value(&part),
          append([](std::string& text, const void* v) { append_text(text, *static_cast<const Part*>(v)); }) {}
    explicit text_part(const char* part)
        : value(part),
          append([](std::string& text, const void* v) { append_text(text, static_cast<const char*>(v)); }) {}

    const void* value;
    void (*append)(std::string& text, const void* value);
};

[[gnu::noinline]] inline std::string join_parts(std::initializer_list<text_part> parts) {
    std::string text;
    for (const text_part& part : parts) part.append(text, part.value);
    return text;
}

template <class Error>
[[noreturn, gnu::cold, gnu::noinline]] void throw_parts(std::initializer_list<text_part> parts) {
    throw Error(join_parts(parts));
}

/// Joins strings, numbers and shapes (written as "[2, 3]").
template <class... Parts>
std::string message(const Parts&... parts) {
    return join_parts({text_part(parts)...});
}

/// Throws an Error whose message is the joined parts. Kept out of line, so that checks cost callers one branch.
template <class Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
    throw_parts<Error>({text_part(parts)...});
}

}  // namespace detail
}  // namespace weft
