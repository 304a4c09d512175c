// Text that remembers, for each byte, whether the template wrote it or was given it.
#pragma once

#include <weft/text/template/jinja/budget.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::detail::jinja {

/// Only a template's own text may become a control token. Foreign text is that of messages, tools and arguments.
enum class origin : std::uint8_t { own, foreign };

class marked_text {
public:
    marked_text() = default;
    explicit marked_text(std::string_view text, origin from = origin::own) { append(text, from); }

    [[nodiscard]] std::string_view view() const { return bytes_; }
    [[nodiscard]] std::size_t size() const { return bytes_.size(); }
    [[nodiscard]] origin origin_at(std::size_t at) const {
        return at < marks_.size() && marks_[at] != 0 ? origin::foreign : origin::own;
    }
    /// Foreign if any byte is.
    [[nodiscard]] origin any_origin() const { return marks_.empty() ? origin::own : origin::foreign; }

    /// Where the bytes from `at` on stop having the origin of the first.
    [[nodiscard]] std::size_t end_of_stretch(std::size_t at) const {
        if (at >= marks_.size()) return size();
        return std::min(marks_.find(marks_[at] == 0 ? '\1' : '\0', at), marks_.size());
    }

    void append(std::string_view text, origin from = origin::own) {
        budget::spend_bytes(text.size());
        budget::check_text(size() + text.size());
        if (from == origin::foreign && !text.empty()) {
            marks_.resize(size());
            marks_.append(text.size(), '\1');
        }
        bytes_ += text;
    }

    /// `part` is a view of `whole`, which is another object.
    void append(const marked_text& whole, std::string_view part) {
        const auto start = static_cast<std::size_t>(part.data() - whole.bytes_.data());
        const std::size_t before = size();
        append(part);
        std::string_view marks = whole.marks_;
        marks = marks.substr(std::min(start, marks.size()), part.size());
        marks = marks.substr(0, marks.rfind('\1') + 1);
        if (marks.empty()) return;
        marks_.resize(before);
        marks_ += marks;
    }

    void append(const marked_text& other) { append(other, other.view()); }

    void append_copies(std::string_view text, std::size_t count, origin from = origin::own) {
        for (std::size_t i = 0; i < count && !text.empty(); ++i) append(text, from);
    }

    /// `part` is a view of this text.
    [[nodiscard]] marked_text cut(std::string_view part) const {
        marked_text result;
        result.append(*this, part);
        return result;
    }

private:
    std::string bytes_;
    std::string marks_;  // 1 for a foreign byte; it ends with the last of those
};

}  // namespace weft::detail::jinja
