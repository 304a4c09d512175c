// Makes text from a file fit for a message.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft::detail {

/// The bytes of the character that starts `text`, or 0 if that is a control character or no valid UTF-8.
inline std::size_t printable_bytes(std::string_view text) {
    const auto at = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
    const unsigned lead = at(0);
    if (lead < 0xc2 || lead > 0xf4) return lead >= 0x20 && lead < 0x7f ? 1 : 0;
    const std::size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    // The second byte rules out control characters, overlong forms, surrogates and what lies beyond Unicode.
    const unsigned least = lead == 0xc2 || lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    const unsigned most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (std::size_t i = 2; i < size; ++i)
        if ((at(i) & 0xc0) != 0x80) return 0;
    return at(1) >= least && at(1) <= most ? size : 0;
}

/// Text from a file, made fit for a message: cut short, valid UTF-8, and with control characters replaced.
inline std::string printable(std::string_view text) {
    constexpr std::size_t longest = 160;
    std::string shown;
    while (!text.empty() && shown.size() < longest) {
        const std::size_t size = printable_bytes(text);
        shown += size > 0 ? text.substr(0, size) : "?";
        text.remove_prefix(size > 0 ? size : 1);
    }
    return text.empty() ? shown : shown + "...";
}

}  // namespace weft::detail
