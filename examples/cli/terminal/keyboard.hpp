// The terminal on stdin, out of its line mode: characters as they are typed, and each paste whole.
#pragma once

#include "signals.hpp"
#include "terminal.hpp"

#include <weft/core/limits.hpp>
#include <weft/text/utf8.hpp>

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <tuple>

namespace cli {

/// It keeps the terminal for its whole life, so that what is pasted during a load or a reply is whole too. The shell
/// gets the terminal back as it was: at the end, on Ctrl-Z, and before a signal ends the program. There is one at most.
class keyboard {
public:
    enum class event { character, paste, resumed, stopped, ended };
    struct input {
        event kind;
        std::string bytes{};  // a character's are one byte if they are not UTF-8
    };

    /// Other code holds this while it may change the terminal's settings, so that a signal's repair comes last.
    static inline std::timed_mutex settings_guard;

    /// `usual` are the settings to give back, and `screen` writes to the same terminal.
    keyboard(const termios& usual, int screen) {
        usual_ = usual;
        screen_ = is_dumb_terminal() ? -1 : screen;
        before_dying = [] {
            std::ignore = settings_guard.try_lock_for(patience);
            give_back();
        };
        if (may_suspend_) catch_suspension();
        take_over();
        read_early_bytes();
        write_mode(mark_pastes);
    }
    keyboard(const keyboard&) = delete;
    keyboard& operator=(const keyboard&) = delete;
    ~keyboard() {
        if (may_suspend_) std::signal(SIGTSTP, SIG_DFL);
        give_back();
        before_dying = nullptr;
    }

    /// Whether the first line came while the terminal was still in line mode, and lost its end there.
    [[nodiscard]] bool cut_first_line() const { return cut_first_line_; }

    /// Whether `fg` has brought the program back since this was last asked.
    static bool was_resumed() { return resumed_.exchange(false); }

    /// Takes in what has come, without waiting. The terminal holds only 4 KiB, and sees no Ctrl-C that is behind more.
    void gather() {
        while (!ended_ && has_input(STDIN_FILENO, 0)) read_more();
    }

    /// Waits for the next thing that happens.
    input next(const std::stop_token& stop) {
        const std::stop_callback on_stop(stop, wake);
        while (!has_whole_input()) {
            if (ended_) return {event::ended};
            if (has_input(STDIN_FILENO, 0)) {
                read_more();
            } else if (stop.stop_requested()) {
                take(unread_.size());
                return {event::stopped};
            } else if (was_resumed()) {
                return {event::resumed};
            } else {
                wait();
            }
        }
        if (!unread_.starts_with(paste_start)) return {event::character, take(first_character_size())};
        const std::size_t size = unread_.find(paste_end) - paste_start.size();
        return {event::paste, take(paste_start.size() + size + paste_end.size()).substr(paste_start.size(), size)};
    }

private:
    static constexpr std::string_view mark_pastes = "\033[?2004h", no_marks = "\033[?2004l";
    static constexpr std::string_view paste_start = "\033[200~", paste_end = "\033[201~";
    static constexpr std::chrono::milliseconds patience{200};  // with a terminal that is paused

    static void write_mode(std::string_view escape) {
        pollfd screen{screen_, POLLOUT, 0};
        if (screen_ >= 0 && ::poll(&screen, 1, patience.count()) > 0)
            std::ignore = ::write(screen_, escape.data(), escape.size());
    }

    static void take_over() {
        termios direct = usual_;
        direct.c_iflag &= ~static_cast<tcflag_t>(ICRNL | INLCR | IGNCR);  // a pasted CRLF is one line end
        direct.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
        direct.c_lflag |= NOFLSH;  // or Ctrl-C during a reply could drop the end of a paste
        direct.c_cc[VMIN] = 1;
        direct.c_cc[VTIME] = 0;
        ::tcsetattr(STDIN_FILENO, TCSANOW, &direct);
    }

    /// What was meant for the model must not reach the shell.
    static void give_back() {
        write_mode(no_marks);
        ::tcflush(STDIN_FILENO, TCIFLUSH);
        ::tcsetattr(STDIN_FILENO, TCSANOW, &usual_);
    }

    static void catch_suspension() {
        struct sigaction action {};
        action.sa_flags = static_cast<int>(SA_RESETHAND | SA_NODEFER | SA_RESTART);
        action.sa_handler = [](int number) {
            const int earlier_error = errno;
            give_back();
            ::raise(number);
            catch_suspension();
            take_over();
            write_mode(mark_pastes);
            resumed_ = true;
            wake();
            errno = earlier_error;
        };
        ::sigaction(SIGTSTP, &action, nullptr);
    }

    static void wake() { ::eventfd_write(alarm_, 1); }

    static void wait() {
        std::array<pollfd, 2> sources{{{STDIN_FILENO, POLLIN, 0}, {alarm_, POLLIN, 0}}};
        ::poll(sources.data(), sources.size(), -1);
        eventfd_t count = 0;
        ::eventfd_read(alarm_, &count);
    }

    void read_early_bytes() {
        int count = 0;
        if (::ioctl(STDIN_FILENO, FIONREAD, &count) != 0 || count <= 0) return;
        unread_.resize(static_cast<std::size_t>(count));
        unread_.resize(read_some(STDIN_FILENO, unread_, "stdin"));
        cut_first_line_ = std::min(unread_.find_first_of("\r\n"), unread_.size()) >= terminal_line_bytes;
        std::ranges::replace(unread_, '\0', static_cast<char>(usual_.c_cc[VEOF]));  // as line mode had stored it
    }

    void read_more() {
        std::array<char, 4096> part{};
        const std::size_t count = read_some(STDIN_FILENO, part, "stdin");
        if (unread_.size() + count > weft::detail::limits::text_bytes)
            fail<weft::file_error>("stdin: is above the limit of ", weft::detail::limits::text_bytes, " bytes");
        unread_.append(part.data(), count);
        ended_ = count == 0;
    }

    bool has_whole_input() {
        if (paste_start.starts_with(unread_)) return false;
        if (!unread_.starts_with(paste_start))
            return weft::detail::first_char(unread_).status != weft::detail::utf8_char::state::cut_short;
        if (unread_.find(paste_end, searched_) != unread_.npos) return true;
        searched_ = unread_.size() - paste_end.size();
        return false;
    }

    [[nodiscard]] std::size_t first_character_size() const {
        const weft::detail::utf8_char first = weft::detail::first_char(unread_);
        return first.status == weft::detail::utf8_char::state::whole ? first.size : 1;
    }

    std::string take(std::size_t size) {
        std::string bytes = unread_.substr(0, size);
        unread_.erase(0, size);
        searched_ = 0;
        return bytes;
    }

    // Signal handlers use these.
    static inline termios usual_{};
    static inline int screen_ = -1;
    static inline const int alarm_ = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    static inline std::atomic<bool> resumed_ = false;

    bool may_suspend_ = is_left_alone(SIGTSTP), cut_first_line_ = false, ended_ = false;
    std::string unread_;
    std::size_t searched_ = 0;  // a paste's end is not before this
};

}  // namespace cli
