// The document that is piped in beside a question, when the command line does not say that there is one.
#pragma once

#include "../input.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>

namespace cli {

/// Whether `path` is the very file or pipe that stdin is.
inline bool is_stdin(const std::string& path) {
    struct stat ours {};
    struct stat other {};
    return ::fstat(STDIN_FILENO, &ours) == 0 && ::stat(path.c_str(), &other) == 0 && ours.st_dev == other.st_dev &&
           ours.st_ino == other.st_ino;
}

/// Whether stdin is also that of a process that started this one and may want it, as a `while read` loop does. One that
/// only passes its command line on, as `timeout` does, has no use for it.
inline bool caller_shares_stdin() {
    const auto fact = [](std::string_view process, std::string_view name) {
        std::ifstream file(message("/proc/", process, '/', name));
        std::string text;
        std::getline(file, text, '\xff');
        return text;
    };
    const std::string own = fact("self", "cmdline");
    const std::string_view words = std::string_view(own).substr(std::min(own.find('\0'), own.size()));
    for (std::string caller = message(::getppid()); is_stdin(message("/proc/", caller, "/fd/0"));) {
        if (!fact(caller, "cmdline").ends_with(words)) return true;
        const std::string status = fact(caller, "stat");  // "PID (NAME) STATE PARENT ..."
        std::string state;
        if (!(std::istringstream(status.substr(status.rfind(')') + 1)) >> state >> caller)) break;
    }
    return false;
}

/// Takes from stdin what is evidently meant for this command, and never hangs on one that stays open and silent.
/// Whatever it does not take is reported.
class piped_document {
public:
    /// Make it before the model loads, which gives a slow writer that long to start.
    explicit piped_document(const arguments& given) {
        struct stat input {};
        if (::fstat(STDIN_FILENO, &input) != 0 || mpirun_reads_a_terminal(given)) return;
        if (S_ISREG(input.st_mode))
            use_ = ::lseek(STDIN_FILENO, 0, SEEK_CUR) == 0 ? use::read : use::leave;
        else if (S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode))
            use_ = caller_shares_stdin() ? use::leave : use::read;
    }

    /// All of stdin, or nothing if it has given no byte. Throws file_error if it falls silent before its end.
    std::string take() {
        if (use_ != use::read || !has_input(STDIN_FILENO, first_byte_seconds - since_start_.seconds())) return {};
        use_ = use::none;
        std::string bytes;
        while (read_more(STDIN_FILENO, bytes, "stdin"))
            if (!has_input(STDIN_FILENO, next_byte_seconds))
                fail<weft::file_error>("stdin: fell silent after ", bytes.size(),
                                       " bytes, but has not ended; --file - waits for all of it");
        return as_prompt(decoded(bytes, "stdin"));
    }

    /// For after the reply. Throws file_error if a document has come since, and tells of any other input.
    void check_rest() const {
        if (use_ == use::none) return;
        const bool ready = has_input(STDIN_FILENO, 0);
        int waiting = 0;
        ::ioctl(STDIN_FILENO, FIONREAD, &waiting);
        if (waiting == 0 && (ready || use_ == use::leave)) return;  // it has ended, or is only the caller's
        if (use_ == use::read && waiting > 0)
            fail<weft::file_error>("stdin: came too late, so the reply saw none of it; --file - waits for all of it");
        tell("weft: stdin ", use_ == use::leave ? "is its caller's too" : "is open but silent",
             ", so the reply saw none of it; --file - reads a document to its end, and < /dev/null says that there is "
             "none");
    }

private:
    enum class use { none, read, leave };

    // The first is time for `cat` to start, counted from weft's own start. The second rides out a stall in a download.
    static constexpr double first_byte_seconds = 0.5, next_byte_seconds = 5;

    use use_ = use::none;
    stopwatch since_start_;
};

}  // namespace cli
