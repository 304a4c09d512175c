// Text in which a control token can be told from the characters that spell it.
#pragma once

#include <weft/text/tokenizer.hpp>

#include <string>
#include <string_view>

namespace weft::detail {

/// A control token is its spelling between these two bytes, which UTF-8 never has.
inline constexpr char control_start = '\xff', control_end = '\xfe';

inline bool is_control_edge(char byte) { return byte == control_start || byte == control_end; }

inline void append_control(std::string& text, std::string_view piece) {
    text += control_start;
    text += piece;
    text += control_end;
}

/// What a model writes for a marker: the control token of that spelling, or else its characters.
inline std::string as_written(const tokenizer& words, std::string_view marker) {
    const auto id = marker.empty() ? std::nullopt : words.find(marker);
    if (!id || !is_control(type_of(vocabulary_of(words), *id))) return std::string(marker);
    std::string text;
    append_control(text, marker);
    return text;
}

}  // namespace weft::detail
