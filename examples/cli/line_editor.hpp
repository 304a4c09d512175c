// Reads lines of any length from a terminal, whose own line mode drops all of a line past 4,095 bytes.
#pragma once

#include "signals.hpp"
#include "terminal.hpp"

#include <weft/text/utf8.hpp>

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

namespace cli {

/// All that a terminal in line mode keeps of a line.
inline constexpr std::size_t terminal_line_bytes = 4095;

/// While it lives, the terminal on stdin is out of line mode, so that what is pasted during a load or a reply is whole
/// too. It echoes, and obeys the terminal's keys for erasing a character, a word and a line, and for ending the input.
class line_editor {
public:
    line_editor() {
        if (::tcgetattr(STDIN_FILENO, &usual) != 0) fail_to_read("stdin");
        before_dying = restore;
        if (may_suspend_) catch_suspension();
        take_over();
        ::ioctl(STDIN_FILENO, FIONREAD, &early_bytes_);
        const char* name = ::ttyname(STDIN_FILENO);  // stdin itself may be open only for reading
        if (name != nullptr) screen_ = ::open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    }
    line_editor(const line_editor&) = delete;
    line_editor& operator=(const line_editor&) = delete;
    ~line_editor() {
        if (may_suspend_) std::signal(SIGTSTP, SIG_DFL);
        restore();
        before_dying = nullptr;
        if (screen_ >= 0) ::close(screen_);
    }

    /// False at the end of the input. Throws value_error for a line that the terminal cut before this took over.
    bool next(std::string& line) {
        const bool was_cut = std::cmp_greater_equal(early_bytes_, terminal_line_bytes);
        line.clear();
        for (char key = 0; read_key(key);) {
            if (key == '\n' || is(key, VEOF)) {
                show("\n");
                if (was_cut && line.size() >= terminal_line_bytes)
                    fail<weft::value_error>("stdin: the terminal cut a line that came before weft was reading, at ",
                                            terminal_line_bytes, " bytes; send it again");
                return key == '\n' || !line.empty();
            }
            edit(line, key);
        }
        return !line.empty();
    }

private:
    static void restore() { ::tcsetattr(STDIN_FILENO, TCSANOW, &usual); }

    static void take_over() {
        termios direct = usual;
        direct.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
        direct.c_cc[VMIN] = 1;
        direct.c_cc[VTIME] = 0;
        ::tcsetattr(STDIN_FILENO, TCSANOW, &direct);
    }

    /// Ctrl-Z gives the shell the terminal as it was, and `fg` takes it back.
    static void catch_suspension() {
        struct sigaction action {};
        action.sa_flags = static_cast<int>(SA_RESETHAND | SA_NODEFER | SA_RESTART);
        action.sa_handler = [](int number) {
            const int earlier_error = errno;
            restore();
            ::raise(number);
            catch_suspension();
            take_over();
            errno = earlier_error;
        };
        ::sigaction(SIGTSTP, &action, nullptr);
    }

    static bool is(char key, int function) {
        return key != _POSIX_VDISABLE && static_cast<cc_t>(key) == usual.c_cc[function];
    }
    static bool is_control(char key) { return static_cast<unsigned char>(key) < ' ' && key != '\t'; }

    bool read_key(char& key) {
        if (read_some(STDIN_FILENO, {&key, 1}, "stdin") == 0) return false;
        if (early_bytes_ == 0) return true;
        --early_bytes_;
        if (key == '\0') key = static_cast<char>(usual.c_cc[VEOF]);  // as line mode had stored it
        return true;
    }

    void edit(std::string& line, char key) const {
        const auto erase_while = [&](bool blank) {
            while (!line.empty() && (line.back() == ' ' || line.back() == '\t') == blank) erase_character(line);
        };
        if (is(key, VERASE) || key == '\b') {
            if (!line.empty()) erase_character(line);
        } else if (is(key, VWERASE)) {
            erase_while(true);
            erase_while(false);
        } else if (is(key, VKILL)) {
            while (!line.empty()) erase_character(line);
        } else if (key != '\0') {
            line += key;
            if (is_control(key))
                show(std::string{'^', static_cast<char>(key + '@')});
            else
                show(std::string{key == '\t' ? ' ' : key});  // so that erasing knows its width
        }
    }

    void erase_character(std::string& line) const {
        while (line.size() > 1 && weft::detail::is_continuation(static_cast<std::uint8_t>(line.back())))
            line.pop_back();
        show(is_control(line.back()) ? "\b\b  \b\b" : "\b \b");
        line.pop_back();
    }

    void show(std::string_view text) const {
        if ((usual.c_lflag & ECHO) != 0)
            std::ignore = ::write(screen_ >= 0 ? screen_ : STDIN_FILENO, text.data(), text.size());
    }

    static inline termios usual{};
    bool may_suspend_ = is_left_alone(SIGTSTP);
    int early_bytes_ = 0;  // that came while the terminal was in line mode, and are still unread
    int screen_ = -1;
};

}  // namespace cli
