// Ctrl-C, for work that has something to finish before the program ends.
#pragma once

#include "../arguments.hpp"
#include "signals.hpp"
#include "terminal.hpp"

#include <csignal>
#include <mutex>
#include <stop_token>

namespace cli {

/// While one of these lives, Ctrl-C stops its token, and a later one ends the program. Otherwise the first does. Any
/// other fatal signal stops the token too, so that its callbacks run, and then ends the program at once.
class interruptible {
public:
    interruptible() { set_current(&source_); }
    interruptible(const interruptible&) = delete;
    interruptible& operator=(const interruptible&) = delete;
    ~interruptible() { set_current(nullptr); }

    [[nodiscard]] std::stop_token token() const { return source_.get_token(); }
    [[nodiscard]] bool stopped() const { return source_.stop_requested(); }

    /// Call it before any thread starts.
    static void watch_signals() { cli::watch_signals("weft", react); }

private:
    // One Ctrl-C arrives twice under a wrapper that passes signals on, as `timeout` does.
    static constexpr double echo_seconds = 0.5;

    static void react(int signal) {
        static stopwatch since_stop;
        const std::lock_guard lock(guard);
        if (current != nullptr && current->request_stop()) since_stop = {};
        if (signal != SIGINT || current == nullptr || since_stop.seconds() > echo_seconds) break_off(signal);
    }

    static void set_current(std::stop_source* source) {
        const std::lock_guard lock(guard);
        current = source;
    }

    static inline std::mutex guard;
    static inline std::stop_source* current = nullptr;
    std::stop_source source_;
};

/// What `main` returns. After work that Ctrl-C has stopped, the program dies of that signal instead.
inline int die_if_interrupted(int code) {
    if (code == interrupted) die_of(SIGINT);
    return code;
}

}  // namespace cli
