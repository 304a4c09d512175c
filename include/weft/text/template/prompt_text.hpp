// A prompt as it is written: text, and the places in it that are meant as single tokens.
#pragma once

#include <weft/text/template/dates.hpp>
#include <weft/text/tokenizer/encoder.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// As much of a message as a named format writes.
struct plain_message {
    std::string role, content;
};

using conversation = std::span<const plain_message>;

/// Text that a format means as one token. Nothing else in a prompt can become a control token.
struct mark {
    std::string_view text;
};

struct prompt_text {
    std::string text;
    std::vector<marker> markers;

    prompt_text& operator<<(std::string_view plain) {
        text += plain;
        return *this;
    }
    prompt_text& operator<<(mark control) {
        if (!control.text.empty()) markers.push_back({text.size(), control.text.size()});
        return *this << control.text;
    }
};

/// What a layout needs besides the messages.
struct prompt_settings {
    mark bos, eos;
    std::string_view date;  // if the user chose one
    const prompt_date& today;
    bool thinking = true;
};

/// The system message, if the conversation opens with one, which is then taken off it.
inline std::optional<std::string_view> take_system(conversation& messages) {
    if (messages.front().role != "system") return std::nullopt;
    const std::string_view system = messages.front().content;
    messages = messages.subspan(1);
    return system;
}

}  // namespace weft::detail
