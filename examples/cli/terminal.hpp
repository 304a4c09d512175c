// The standard streams, a stopwatch and a progress bar.
#pragma once

#include <weft/core/error.hpp>

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <new>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace cli {

using weft::detail::fail;
using weft::detail::message;

/// Thrown when whoever reads the output has had enough, as `head` does. It is no error.
struct closed_pipe {};

/// Writes to stdout at once.
template <class... Parts>
void print(const Parts&... parts) {
    const std::string text = message(parts...);
    if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
    if (errno == EPIPE) throw closed_pipe{};
    fail<weft::file_error>("stdout: cannot write it: ", std::generic_category().message(errno));
}

/// Writes a line to stderr.
template <class... Parts>
void tell(const Parts&... parts) {
    std::fputs(message(parts..., '\n').c_str(), stderr);
}

/// What to tell the user of an exception.
inline std::string describe(const std::exception& problem) {
    if (dynamic_cast<const std::bad_alloc*>(&problem) == nullptr) return problem.what();
    return "there is not enough memory; --weights q4_0 makes a model smaller, and --context its cache";
}

inline bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) != 0; }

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
