// Text and token ids, from files, stdin and the command line.
#pragma once

#include "arguments.hpp"
#include "terminal/interrupt.hpp"
#include "terminal/line_editor.hpp"
#include "terminal/terminal.hpp"

#include <weft/core/limits.hpp>
#include <weft/io/files/text_file.hpp>
#include <weft/text/token.hpp>
#include <weft/text/utf8.hpp>

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

/// What messages call the source of a text.
inline std::string source_name(const std::string& path) { return path == "-" ? "stdin" : path; }

/// UTF-8 without a BOM, from any encoding that has one.
inline std::string decoded(std::string_view bytes, std::string_view name) {
    std::string text = weft::detail::decode_text(bytes, name);
    weft::detail::require_utf8(text, name);
    return text;
}

/// With every line ended by LF, so that editors change no result.
inline std::string with_plain_lines(std::string text) {
    weft::detail::normalize_newlines(text);
    std::replace(text.begin(), text.end(), '\r', '\n');
    return text;
}

struct close_unless_stdin {
    void operator()(std::FILE* file) const {
        if (file != stdin) std::fclose(file);
    }
};
using source_file = std::unique_ptr<std::FILE, close_unless_stdin>;

/// A file or a pipe, or stdin for "-", which stays open afterwards. Throws file_error.
inline source_file open_source(const std::string& path) {
    source_file file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
    if (!file) fail_to_read(path);
    return file;
}

/// Adds the next bytes that come to `bytes`. False at the end.
inline bool read_more(int descriptor, std::string& bytes, std::string_view name) {
    std::array<char, 65536> part{};
    const std::size_t count = read_some(descriptor, part, name);
    if (bytes.size() + count > weft::detail::limits::text_bytes)
        fail<weft::file_error>(name, ": is above the limit of ", weft::detail::limits::text_bytes, " bytes");
    bytes.append(part.data(), count);
    return count > 0;
}

/// With plain lines, and without the newline that ends the text.
inline std::string as_prompt(std::string text) {
    text = with_plain_lines(std::move(text));
    if (text.ends_with('\n')) text.pop_back();
    return text;
}

/// Under mpirun, stdin is a pipe from it, whatever it reads itself.
inline bool mpirun_reads_a_terminal(const arguments& given) {
    struct stat input {};
    return given.ranks != nullptr && ::stat(message("/proc/", ::getppid(), "/fd/0").c_str(), &input) == 0 &&
           S_ISCHR(input.st_mode);
}

/// An argument is often "$(cat file)", which keeps the file's BOM, and the CR of its last line.
inline std::string text_of_argument(std::string_view argument, std::string_view name) {
    if (argument.ends_with('\r')) argument.remove_suffix(1);
    return with_plain_lines(decoded(argument, name));
}

/// The lines of a file or a pipe, or of stdin for "-", each as soon as it has come. UTF-16, which has the byte of LF
/// inside characters, is read whole.
class line_reader {
public:
    explicit line_reader(const arguments& given, const std::string& path = "-")
        : name_(source_name(path)),
          file_(open_source(path)),
          is_typed_(path == "-" && is_terminal(stdin)),
          editor_(is_typed_ ? line_editor::open() : nullptr),
          may_be_cut_(is_typed_ ? !editor_ : path == "-" && mpirun_reads_a_terminal(given)) {}

    /// False at the end. Throws file_error if the source cannot be read. After a line that is not UTF-8 or that a
    /// terminal has cut, which throws value_error, it can go on with the next.
    bool next(std::string& line) {
        if (std::getline(unread_, line)) return true;
        const std::string name = message(name_, ':', ++number_);
        std::string bytes;
        if (editor_ ? !editor_->next(bytes, "", {}) : !next_bytes(bytes, name)) return false;
        if (may_be_cut_ && bytes.size() >= terminal_line_bytes)
            fail<weft::value_error>(name, ": ", is_typed_ ? "the" : "mpirun's", " terminal cut it at ",
                                    terminal_line_bytes, " bytes; pipe it in", is_typed_ ? ", or use libedit" : "");
        if (editor_ && bytes.ends_with('\n')) bytes.pop_back();  // Enter after a paste of whole lines adds none
        const bool utf16 = is_utf16(bytes);
        unread_ =
            std::istringstream(with_plain_lines(utf16 ? decoded(bytes, name_) : decoded_line(bytes, name) + '\n'));
        return next(line);
    }

    /// The same, but a terminal shows `prompt`. With the editor, a paste stays whole, and Ctrl-C drops what has been
    /// typed, or throws cancelled_error if that is nothing.
    bool next_message(std::string& text, const char* prompt) {
        if (!editor_) {
            if (is_typed_) std::fputs(prompt, stderr);
            return next(text);
        }
        const interruptible ctrl_c;
        if (!editor_->next(text, prompt, ctrl_c.token())) return false;
        if (ctrl_c.stopped()) tell("That was not sent. Ctrl-C again ends the chat.");
        text = as_prompt(decoded_line(text, message(name_, ':', ++number_)));
        return true;
    }

    [[nodiscard]] bool edits() const { return editor_ != nullptr; }

    /// As line_editor::gather.
    void gather() {
        if (editor_) editor_->gather();
    }

private:
    /// A slip of the keys spoils only its line, unlike a zero in a file.
    [[nodiscard]] std::string decoded_line(std::string_view bytes, std::string_view name) const {
        if (is_typed_ && bytes.find('\0') != bytes.npos)
            fail<weft::value_error>(name, " holds a zero, which no text does");
        return decoded(bytes, name);
    }

    [[nodiscard]] bool is_utf16(std::string_view bytes) const {
        return number_ == 1 && weft::detail::starts_as_utf16(bytes);
    }

    bool next_bytes(std::string& bytes, std::string_view name) {
        std::size_t end = waiting_.find('\n');
        while (!ended_ && (end == waiting_.npos || is_utf16(waiting_))) {
            const std::size_t searched = waiting_.size();
            ended_ = !read_more(::fileno(file_.get()), waiting_, name);
            end = waiting_.find('\n', searched);
        }
        if (waiting_.empty()) return false;
        bytes = waiting_.substr(0, end);
        waiting_.erase(0, end == waiting_.npos ? end : end + 1);
        return true;
    }

    std::string name_;
    source_file file_;
    bool is_typed_;
    std::unique_ptr<line_editor> editor_;
    bool may_be_cut_, ended_ = false;
    std::string waiting_;        // bytes that were read beyond the last line
    std::istringstream unread_;  // lines that were decoded with it
    std::size_t number_ = 0;
};

/// The text of a file or a pipe, or of stdin for "-", with its line ends as they are.
inline std::string read_text(const std::string& path) {
    std::string bytes;
    if (path == "-" && is_terminal(stdin)) {
        line_reader typed(arguments{});
        for (std::string line; typed.next(line);) bytes += line + '\n';
        return bytes;
    }
    const std::string name = source_name(path);
    const auto file = open_source(path);
    while (read_more(::fileno(file.get()), bytes, name)) continue;
    return decoded(bytes, name);
}

inline std::string read_prompt(const std::string& path) { return as_prompt(read_text(path)); }

inline bool is_blank(std::string_view line) { return weft::detail::trim(line).empty(); }

/// Ids between commas or white space, with or without JSON's brackets. "-" reads them from stdin.
inline std::vector<weft::token> parse_tokens(const std::string& argument) {
    const std::string list = argument == "-" ? read_text("-") : argument;
    constexpr std::string_view gaps = ",[] \t\r\n";
    std::vector<weft::token> ids;
    for (std::size_t at = list.find_first_not_of(gaps); at != list.npos; at = list.find_first_not_of(gaps, at)) {
        const std::string_view word = std::string_view(list).substr(at, list.find_first_of(gaps, at) - at);
        const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
        if (problem != std::errc{} || end != word.data() + word.size())
            fail<weft::value_error>("--tokens holds \"", weft::detail::printable(word), "\", which is no token id");
        at += word.size();
    }
    if (ids.empty()) fail<weft::value_error>("--tokens holds no ids");
    return ids;
}

}  // namespace cli
