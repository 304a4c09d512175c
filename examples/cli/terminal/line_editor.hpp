// Reads what a person types or pastes at a terminal, at any length, with editing and a history in memory.
#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

namespace cli {

class line_editor {
public:
    /// One for the terminal on stdin. Null if the build has no libedit, if ~/.editrc says `edit off`, or if the system
    /// has no UTF-8 locale; the terminal then stays in its line mode.
    static std::unique_ptr<line_editor> open();

    line_editor() = default;
    line_editor(const line_editor&) = delete;
    line_editor& operator=(const line_editor&) = delete;
    virtual ~line_editor() = default;

    /// The text up to Enter, with any line ends that were pasted into it. False at the end of the input. `stop` drops
    /// what has been typed, which gives an empty text, or throws cancelled_error if there is nothing to drop. Throws
    /// value_error for a line that the terminal cut before the editor was opened.
    virtual bool next(std::string& text, std::string_view prompt, const std::stop_token& stop) = 0;

    /// To be called often during other work, so that Ctrl-C is not stuck behind a long paste.
    virtual void gather() = 0;
};

}  // namespace cli
