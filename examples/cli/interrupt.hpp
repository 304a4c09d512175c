// Ctrl-C, and the signal of a closed pipe.
#pragma once

#include "arguments.hpp"
#include "terminal.hpp"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <stop_token>
#include <thread>
#include <tuple>

namespace cli {

/// While one of these lives, Ctrl-C stops its token, and a later one ends the program. Otherwise the first does.
class interruptible {
public:
    interruptible() { set_current(&source_); }
    interruptible(const interruptible&) = delete;
    interruptible& operator=(const interruptible&) = delete;
    ~interruptible() { set_current(nullptr); }

    [[nodiscard]] std::stop_token token() const { return source_.get_token(); }
    [[nodiscard]] bool stopped() const { return source_.stop_requested(); }
    void throw_if_stopped() const {
        if (stopped()) fail<weft::cancelled_error>("interrupted");
    }

    /// Call it before any thread starts. A thread waits for the signal, since a handler may not touch a stop_source.
    static void watch_signals() {
        std::signal(SIGPIPE, SIG_IGN);
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGINT);
        ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        std::thread([signals] {
            stopwatch since_stop;
            for (int number = 0; ::sigwait(&signals, &number) == 0;) {
                const std::lock_guard lock(guard);
                if (current != nullptr && current->request_stop())
                    since_stop = {};
                else if (current == nullptr || since_stop.seconds() > echo_seconds)
                    leave();
            }
        }).detach();
    }

private:
    // One Ctrl-C arrives twice under a wrapper that passes signals on, as `timeout` does.
    static constexpr double echo_seconds = 0.5;

    [[noreturn]] static void leave() {
        // The shell's prompt is to start below any progress bar, but a terminal that is paused must not hold this up.
        pollfd screen{STDERR_FILENO, POLLOUT, 0};
        if (is_terminal(stderr) && ::poll(&screen, 1, 0) > 0) std::ignore = ::write(STDERR_FILENO, "\n", 1);
        std::_Exit(interrupted);
    }

    static void set_current(std::stop_source* source) {
        const std::lock_guard lock(guard);
        current = source;
    }

    static inline std::mutex guard;
    static inline std::stop_source* current = nullptr;
    std::stop_source source_;
};

}  // namespace cli
