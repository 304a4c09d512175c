// How a program meets a signal or a limit: it removes its partial outputs, and then dies of that signal.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/partial_outputs.hpp>

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>

namespace cli {

/// If set, it is called before a signal ends the program, to put a terminal back as it was.
inline std::atomic<void (*)()> before_dying = nullptr;

/// Writes to stderr, unless that would wait: a terminal that is paused must not keep the program alive.
inline void write_last_words(std::string_view text) {
    pollfd screen{STDERR_FILENO, POLLOUT, 0};
    if (::poll(&screen, 1, 0) > 0) std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
}

inline void tidy_up() {
    weft::abandon_outputs();
    if (const auto restore = before_dying.load()) restore();
}

/// A shell goes on with its script after a program that merely exits, with whatever code.
[[noreturn]] inline void die_of(int signal) {
    tidy_up();
    std::signal(signal, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal);
    ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    std::raise(signal);
    std::_Exit(128 + signal);  // a container's first process cannot be killed
}

/// The same, where the shell's prompt is to start below any progress bar or unfinished line.
[[noreturn]] inline void break_off(int signal) {
    if (::isatty(STDERR_FILENO) != 0) write_last_words("\n");
    die_of(signal);
}

/// Reading a mapped file past its end raises SIGBUS, as when `cp` has begun to write over it. That is bad input.
class shortened_file {
public:
    /// Has the thread that meets it hand the signal to `to`, and wait for the end.
    static void report_to(pthread_t to) {
        watcher = to;
        struct sigaction action {};
        action.sa_flags = SA_SIGINFO;
        action.sa_sigaction = [](int signal, siginfo_t* cause, void* /*context*/) {
            if (cause->si_code == BUS_ADRERR) address = reinterpret_cast<std::uintptr_t>(cause->si_addr);
            ::pthread_kill(watcher, signal);
            for (;;) ::pause();
        };
        ::sigaction(SIGBUS, &action, nullptr);
    }

    /// The file that could not be read, or "" if the signal had another cause.
    static std::string path() {
        std::ifstream mappings("/proc/self/maps");
        std::uintptr_t first = 0, last = 0;
        char dash = 0;
        for (std::string rest; std::getline(mappings >> std::hex >> first >> dash >> last, rest);)
            if (address >= first && address < last && rest.find('/') != rest.npos) return rest.substr(rest.find('/'));
        return "";
    }

private:
    static inline pthread_t watcher{};
    static inline std::atomic<std::uintptr_t> address = 0;
};

/// Whether nobody has asked for the signal to be ignored, as `nohup` does, or handled, as a profiler does.
inline bool is_left_alone(int signal) {
    struct sigaction action {};
    return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

/// `ulimit -t` sets both limits, and then SIGKILL comes with no SIGXCPU before it. This brings one a second earlier.
inline void ask_for_notice_of_cpu_limit() {
    rlimit seconds{};
    if (::getrlimit(RLIMIT_CPU, &seconds) != 0 || seconds.rlim_max == RLIM_INFINITY) return;
    if (seconds.rlim_cur < seconds.rlim_max || seconds.rlim_max < 2) return;
    seconds.rlim_cur = seconds.rlim_max - 1;
    ::setrlimit(RLIMIT_CPU, &seconds);
}

/// Call it before any thread starts. A thread then waits for each signal that would end the program, and calls `react`,
/// which can do what a handler may not. A write to a closed pipe, or past `ulimit -f`, fails as any other does: its
/// signal goes to the thread that wrote, where it is blocked.
inline void watch_signals(std::string_view program, void (*react)(int signal) = break_off) {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal :
         {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF})
        if (is_left_alone(signal)) sigaddset(&signals, signal);
    sigset_t with_faults = signals;
    const bool takes_faults = is_left_alone(SIGBUS);
    if (takes_faults) sigaddset(&with_faults, SIGBUS);

    ::pthread_sigmask(SIG_BLOCK, &with_faults, nullptr);
    std::thread watcher([with_faults, react, name = std::string(program)] {
        for (int signal = 0; ::sigwait(&with_faults, &signal) == 0; react(signal)) {
            const std::string path = signal == SIGBUS ? shortened_file::path() : "";
            if (path.empty()) continue;
            tidy_up();
            write_last_words(weft::detail::message(name, ": ", path, ": was cut short while it was being read, ",
                                                   "or its disk has failed\n"));
            std::_Exit(2);
        }
    });
    if (takes_faults) shortened_file::report_to(watcher.native_handle());
    watcher.detach();
    ::pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    ask_for_notice_of_cpu_limit();
}

}  // namespace cli
