// The standard streams, a stopwatch and a progress bar.
#pragma once

#include "../flag_names.hpp"

#include <weft/core/error.hpp>

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace cli {

using weft::detail::fail;
using weft::detail::message;

/// Thrown when whoever reads the output has had enough, as `head` does. It is no error.
struct closed_pipe {};

inline bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) != 0; }

/// Whether the terminal says that it knows no escape sequences.
inline bool is_dumb_terminal() {
    const char* name = std::getenv("TERM");
    return name != nullptr && std::string_view(name) == "dumb";
}

/// All that a terminal in line mode keeps of a line.
inline constexpr std::size_t terminal_line_bytes = 4095;

/// `text` as it is, unless `stream` is a terminal. Then each control character but LF and tab is spelled as in JSON,
/// since a model's reply or a file's field could otherwise rewrite the screen, the title or the clipboard.
inline std::string safe_for(std::FILE* stream, std::string text) {
    if (!is_terminal(stream)) return text;
    constexpr std::string_view digits = "0123456789abcdef";
    const auto byte = [&](std::size_t at) -> unsigned { return static_cast<unsigned char>(text[at]); };
    std::string shown;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const bool two_bytes = byte(at) == 0xc2 && byte(at + 1) >= 0x80 && byte(at + 1) < 0xa0;  // U+0080 to U+009F
        if (two_bytes) ++at;
        const unsigned code = byte(at);
        if (two_bytes || code == 0x7f || (code < ' ' && code != '\n' && code != '\t'))
            shown += message("\\u00", digits[code / 16], digits[code % 16]);
        else
            shown += text[at];
    }
    return shown;
}

/// As `print`, for a text that is safe but for the program's own escape sequences.
inline void print_as_it_is(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
    if (errno == EPIPE) throw closed_pipe{};
    fail<weft::file_error>("stdout: cannot write it: ", std::generic_category().message(errno));
}

/// Writes to stdout at once.
template <class... Parts>
void print(const Parts&... parts) {
    print_as_it_is(safe_for(stdout, message(parts...)));
}

/// Writes a line to stderr, with flags in place of the library's options.
template <class... Parts>
void tell(const Parts&... parts) {
    std::fputs(safe_for(stderr, with_flags(message(parts..., '\n'))).c_str(), stderr);
}

/// Throws file_error with the cause that errno holds.
[[noreturn]] inline void fail_to_read(std::string_view name) {
    fail<weft::file_error>(name, ": cannot read it: ", std::generic_category().message(errno));
}

/// Whether, within that time, a read would give bytes or the end without waiting.
inline bool has_input(int descriptor, double seconds) {
    pollfd input{descriptor, POLLIN, 0};
    int ready = 0;
    do ready = ::poll(&input, 1, static_cast<int>(1000 * std::max(seconds, 0.0)));
    while (ready < 0 && errno == EINTR);
    return ready > 0;
}

/// Waits for bytes, even if another program has left the descriptor non-blocking. Returns their count, 0 at the end.
inline std::size_t read_some(int descriptor, std::span<char> room, std::string_view name) {
    for (;;) {
        const ssize_t count = ::read(descriptor, room.data(), room.size());
        if (count >= 0) return static_cast<std::size_t>(count);
        if (errno != EINTR && errno != EAGAIN) fail_to_read(name);
        has_input(descriptor, 60);
    }
}

/// What to tell the user of an exception.
inline std::string describe(const std::exception& problem) {
    if (dynamic_cast<const std::bad_alloc*>(&problem) == nullptr) return problem.what();
    return "there is not enough memory; --weights q4_0 makes a model smaller, and --context its cache";
}

/// A number with one decimal.
inline std::string decimal(double number) {
    const auto tenths = static_cast<unsigned long long>(std::llround(number * 10));
    return message(tenths / 10, '.', tenths % 10);
}

class stopwatch {
public:
    [[nodiscard]] double seconds() const { return std::chrono::duration<double>(clock::now() - start_).count(); }

private:
    using clock = std::chrono::steady_clock;
    clock::time_point start_ = clock::now();
};

/// Draws on stderr, if that is a terminal, and wipes itself out at the end.
class progress_bar {
public:
    explicit progress_bar(std::string label) : label_(std::move(label)) {}
    progress_bar(const progress_bar&) = delete;
    progress_bar& operator=(const progress_bar&) = delete;
    ~progress_bar() { wipe(); }

    void wipe() {
        if (std::exchange(drawn_, false)) std::fputs("\r\033[K", stderr);
    }

    void show(std::size_t done, std::size_t total) {
        constexpr std::size_t width = 30;
        if (!is_terminal(stderr) || total == 0) return;
        const std::size_t filled = done * width / total;
        const std::string bar = std::string(filled, '#') + std::string(width - filled, '.');
        std::fputs(message('\r', label_, " [", bar, "] ", done * 100 / total, '%').c_str(), stderr);
        drawn_ = true;
    }

private:
    std::string label_;
    bool drawn_ = false;
};

}  // namespace cli
