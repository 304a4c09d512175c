// A prompt as it is written: text, and the places in it that are meant as single tokens.
#pragma once

#include <weft/text/chat_message.hpp>
#include <weft/text/tokenizer/encoder.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

using conversation = std::span<const chat_message>;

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
    std::string_view today;
    bool thinking = true;
    bool own_system = false;  // the system message is the template's, and not the user's
};

/// Appends a template's own system message, in which Mistral's tags for reasoning are tokens.
inline void write_own_system(prompt_text& out, std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at)
        for (const std::string_view tag : {"[THINK]", "[/THINK]"})
            if (text.substr(at).starts_with(tag)) out.markers.push_back({out.text.size() + at, tag.size()});
    out << text;
}

/// The system message, if the conversation opens with one, which is then taken off it.
inline std::optional<std::string_view> take_system(conversation& messages) {
    if (messages.front().role != "system") return std::nullopt;
    const std::string_view system = messages.front().content;
    messages = messages.subspan(1);
    return system;
}

}  // namespace weft::detail
