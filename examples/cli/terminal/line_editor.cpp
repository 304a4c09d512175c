// The only file that knows libedit. WEFT_CLI_LIBEDIT says whether the build has it.
#include "line_editor.hpp"

#ifdef WEFT_CLI_LIBEDIT
#include "keyboard.hpp"

#include <weft/io/files/text_file.hpp>

#include <fcntl.h>
#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <exception>
#include <optional>
#include <set>
#include <utility>
#endif

#ifdef WEFT_CLI_LIBEDIT

namespace cli {
namespace {

/// A zero, and a byte that is not UTF-8, pass through libedit as this plus their value, which is no character.
constexpr char32_t stray_bytes = 0xdc00;

std::wstring widened(std::string_view bytes) {
    std::wstring text;
    while (!bytes.empty()) {
        const weft::detail::utf8_char first = weft::detail::first_char(bytes);
        const bool is_stray = first.status != weft::detail::utf8_char::state::whole || first.code == 0;
        text += static_cast<wchar_t>(is_stray ? stray_bytes + weft::detail::byte_at(bytes, 0) : first.code);
        bytes.remove_prefix(is_stray ? 1 : first.size);
    }
    return text;
}

std::string narrowed(std::wstring_view text) {
    std::string bytes;
    for (const wchar_t wide : text) {
        const auto code = static_cast<char32_t>(wide);
        if (code >> 8 == stray_bytes >> 8)
            bytes += static_cast<char>(code);
        else
            weft::detail::append_code_point(bytes, code);
    }
    return bytes;
}

/// Null if there is none.
locale_t utf8_locale() {
    static const locale_t plain = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    static const locale_t found = plain != nullptr ? plain : ::newlocale(LC_CTYPE_MASK, "en_US.UTF-8", nullptr);
    return found;
}

/// libedit takes characters and their widths from the locale. This changes only its thread's, and only while it lives.
class in_utf8 {
public:
    in_utf8() = default;
    in_utf8(const in_utf8&) = delete;
    in_utf8& operator=(const in_utf8&) = delete;
    ~in_utf8() { ::uselocale(earlier_); }

private:
    locale_t earlier_ = ::uselocale(utf8_locale());
};

/// The terminal on stdin, for writing, since stdout and stderr may go elsewhere. Null if it cannot be had.
std::FILE* open_screen() {
    const char* name = ::ttyname(STDIN_FILENO);
    const int own = name == nullptr ? -1 : ::open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    const int descriptor = own >= 0 ? own : ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);  // after `su` it is another's
    std::FILE* screen = ::fdopen(descriptor, "w");
    if (screen == nullptr) ::close(descriptor);
    return screen;
}

template <auto Release>
struct released_by {
    void operator()(auto* resource) const { Release(resource); }
};

/// libedit edits and draws. The keys come from `keyboard`, since libedit knows no pastes, and would drop stray bytes.
class libedit_editor final : public line_editor {
public:
    /// False if there is to be no editing.
    bool start() {
        termios usual{};
        if (utf8_locale() == nullptr || !screen_ || !history_ || ::tcgetattr(STDIN_FILENO, &usual) != 0) return false;
        const in_utf8 locale;
        editor_.reset(::el_init("weft", stdin, screen_.get(), stderr));
        if (!editor_) return false;
        bind_usual_keys();
        ::el_source(editor_.get(), nullptr);
        int edits = 0;
        ::el_wget(editor_.get(), EL_EDITMODE, &edits);
        if (edits == 0) {
            ::tcsetattr(STDIN_FILENO, TCSANOW, &usual);
            return false;
        }
        connect();
        const std::lock_guard lock(keyboard::settings_guard);
        may_be_cut_ = keys_.emplace(usual, ::fileno(screen_.get())).cut_first_line();
        for (const wchar_t* mode : {L"-x", L"-d"})  // between lines and within one, as the keyboard has it
            set(EL_SETTY, mode, L"-icanon", L"-echo", L"-icrnl", L"-inlcr", L"+noflsh", nullptr);
        return true;
    }

    bool next(std::string& text, std::string_view prompt, const std::stop_token& stop) override {
        const in_utf8 locale;
        prompt_ = widened(prompt);
        stop_ = stop;
        pending_.reset();
        keyboard::was_resumed();  // the prompt is drawn anyway
        int size = 0;
        std::unique_lock lock(keyboard::settings_guard);
        const wchar_t* typed = ::el_wgets(editor_.get(), &size);
        lock.unlock();
        if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
        if (typed == nullptr) {
            std::fputc('\n', screen_.get());
            std::fflush(screen_.get());
            return false;
        }
        std::wstring line(typed, static_cast<std::size_t>(size));
        if (line.ends_with(L'\n')) line.pop_back();
        if (stop.stop_requested() && line.empty()) fail<weft::cancelled_error>("stdin: reading was cancelled");
        if (stop.stop_requested()) line.clear();
        if (std::exchange(may_be_cut_, false))
            fail<weft::value_error>("stdin: the terminal cut a line that came before weft was reading, at ",
                                    terminal_line_bytes, " bytes; send it again");
        remember(line);
        text = narrowed(line);
        return true;
    }

    void gather() override { keys_->gather(); }

private:
    static constexpr int history_size = 1000;
    /// What libedit keeps of an unsent line while it shows an earlier one. The rest comes back as zeros.
    static constexpr std::size_t kept_of_draft = 1024;
    /// Stands for a paste or a resumption. It is Ctrl-C, which the terminal turns into a signal and never sends.
    static constexpr wchar_t event_key = 3;
    static constexpr wchar_t end_key = 4;

    static libedit_editor& owner_of(EditLine* editor) {
        void* self = nullptr;
        ::el_wget(editor, EL_CLIENTDATA, &self);
        return *static_cast<libedit_editor*>(self);
    }

    void set(int what, auto... values) { ::el_wset(editor_.get(), what, values...); }

    /// Those that people know from their shell. ~/.editrc can change them.
    void bind_usual_keys() {
        set(EL_EDITOR, L"emacs");
        set(EL_ADDFN, L"weft-new-line", L"Start another line of the message", add_line);
        for (const auto& [key, action] : {std::pair{L"^I", L"ed-insert"},
                                          {L"^R", L"em-inc-search-prev"},
                                          {L"^W", L"ed-delete-prev-word"},
                                          {L"\\e\\r", L"weft-new-line"},
                                          {L"\\e[1~", L"ed-move-to-beg"},
                                          {L"\\e[3~", L"ed-delete-next-char"},
                                          {L"\\e[4~", L"ed-move-to-end"},
                                          {L"\\e[1;5C", L"em-next-word"},
                                          {L"\\e[1;5D", L"ed-prev-word"}})
            set(EL_BIND, key, action, nullptr);
    }

    void connect() {
        HistEventW event{};
        ::history_w(history_.get(), &event, H_SETSIZE, history_size);
        ::history_w(history_.get(), &event, H_SETUNIQUE, 1);
        set(EL_HIST, ::history_w, history_.get());
        set(EL_CLIENTDATA, this);
        set(EL_PROMPT, prompt_of);
        set(EL_GETCFN, read_key);
        set(EL_ADDFN, L"weft-event", L"Take in a paste, or draw the line again", take_event);
        set(EL_BIND, L"^C", L"weft-event", nullptr);
        set(EL_BIND, L"-a", L"^C", L"weft-event", nullptr);  // vi's command mode
    }

    void remember(const std::wstring& line) {
        HistEventW event{};
        if (!line.empty()) ::history_w(history_.get(), &event, H_ENTER, line.c_str());
        if (line.size() >= kept_of_draft) long_entries_.insert(line);
    }

    [[nodiscard]] std::wstring_view shown() const {
        const LineInfoW* line = ::el_wline(editor_.get());
        return {line->buffer, line->lastchar};
    }

    void keep_long_draft() {
        if (shown().size() < kept_of_draft) return;
        if (std::wstring line(shown()); !long_entries_.contains(line)) long_draft_ = std::move(line);
    }

    void mend_long_draft() {
        const auto size = static_cast<int>(shown().size());
        ::el_cursor(editor_.get(), size);
        ::el_deletestr(editor_.get(), size);
        ::el_winsertstr(editor_.get(), long_draft_.c_str());
    }

    /// The next key for libedit, or none at the end. An event is offered until it is taken, since a command that reads
    /// a key of its own, such as Ctrl-V, swallows one.
    std::optional<wchar_t> next_key() {
        if (pending_ || shown().ends_with(L'\0')) return event_key;
        keyboard::input input = keys_->next(stop_);
        ::el_resize(editor_.get());
        if (input.kind == keyboard::event::ended) return std::nullopt;
        if (input.kind == keyboard::event::stopped) return L'\n';
        if (input.kind != keyboard::event::character) {
            pending_ = std::move(input);
            return event_key;
        }
        const wchar_t key = input.bytes[0] == '\0' ? L'\0' : widened(input.bytes)[0];
        if (key < L' ') keep_long_draft();
        const LineInfoW* line = ::el_wline(editor_.get());
        return key == end_key && !shown().empty() && line->cursor == line->lastchar ? L'\n' : key;
    }

    // libedit calls these.

    static wchar_t* prompt_of(EditLine* editor) { return owner_of(editor).prompt_.data(); }

    static int read_key(EditLine* editor, wchar_t* key) {
        libedit_editor& self = owner_of(editor);
        std::optional<wchar_t> found;
        keyboard::settings_guard.unlock();
        try {
            found = self.next_key();
        } catch (...) {
            self.failure_ = std::current_exception();
        }
        keyboard::settings_guard.lock();
        *key = found.value_or(L'\0');
        return found ? 1 : 0;
    }

    static unsigned char add_line(EditLine* editor, wint_t /*key*/) {
        ::el_winsertstr(editor, L"\n");
        return CC_REFRESH;
    }

    static unsigned char take_event(EditLine* editor, wint_t /*key*/) {
        libedit_editor& self = owner_of(editor);
        if (self.shown().ends_with(L'\0')) self.mend_long_draft();
        std::optional<keyboard::input> input = std::exchange(self.pending_, std::nullopt);
        if (!input) return CC_REFRESH;
        if (input->kind == keyboard::event::resumed) {
            self.set(EL_REFRESH);
            return CC_NORM;
        }
        weft::detail::normalize_newlines(input->bytes);
        std::ranges::replace(input->bytes, '\r', '\n');
        return ::el_winsertstr(editor, widened(input->bytes).c_str()) == 0 ? CC_REFRESH : CC_ERROR;
    }

    std::unique_ptr<std::FILE, released_by<std::fclose>> screen_{open_screen()};
    std::unique_ptr<HistoryW, released_by<::history_wend>> history_{::history_winit()};
    std::optional<keyboard> keys_;  // before the editor, so that it has the last word on the terminal
    std::unique_ptr<EditLine, released_by<::el_end>> editor_;
    bool may_be_cut_ = false;
    std::set<std::wstring> long_entries_;
    std::wstring long_draft_;

    // Of the line that is being read.
    std::wstring prompt_;
    std::stop_token stop_;
    std::optional<keyboard::input> pending_;
    std::exception_ptr failure_;
};

}  // namespace
}  // namespace cli

std::unique_ptr<cli::line_editor> cli::line_editor::open() {
    auto editor = std::make_unique<libedit_editor>();
    if (!editor->start()) return nullptr;
    return editor;
}

#else

std::unique_ptr<cli::line_editor> cli::line_editor::open() { return nullptr; }

#endif
