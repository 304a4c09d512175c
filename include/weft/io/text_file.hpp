// Reads a text file as UTF-8, whichever Unicode encoding an editor saved it in.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/input_file.hpp>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace weft::detail {

inline void append_code_point(std::string& text, char32_t code) {
    const unsigned trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    const unsigned lead = trailing == 0 ? 0 : 0xff80U >> trailing;
    text += static_cast<char>(lead | code >> (6 * trailing));
    for (unsigned i = trailing; i-- > 0;) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

/// `content` starts with its BOM, which gives the byte order.
inline std::string utf16_to_utf8(std::string_view content, std::string_view path) {
    if (content.size() % 2 != 0) fail<file_error>(path, ": is UTF-16, but ends in the middle of a character");
    const std::size_t high = content.starts_with('\xfe') ? 0 : 1;
    const auto unit = [&](std::size_t at) {
        return static_cast<char32_t>(static_cast<unsigned char>(content[at + high]) << 8 |
                                     static_cast<unsigned char>(content[at + 1 - high]));
    };
    std::string text;
    for (std::size_t at = 2; at < content.size(); at += 2) {
        char32_t code = unit(at);
        if (code >= 0xd800 && code < 0xe000) {
            const char32_t second = at + 2 < content.size() ? unit(at + 2) : 0;
            if (code >= 0xdc00 || second < 0xdc00 || second >= 0xe000)
                fail<file_error>(path, ": is UTF-16, but has an unpaired surrogate at byte ", at);
            code = 0x10000 + ((code - 0xd800) << 10) + (second - 0xdc00);
            at += 2;
        }
        append_code_point(text, code);
    }
    return text;
}

/// The text that `content` encodes; `path` names its source in errors.
inline std::string decode_text(std::string_view content, std::string_view path) {
    using namespace std::string_view_literals;
    if (content.starts_with("\xff\xfe\0\0"sv) || content.starts_with("\0\0\xfe\xff"sv))
        fail<file_error>(path, ": is UTF-32; save it as UTF-8");
    if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff")) return utf16_to_utf8(content, path);
    if (const std::size_t at = content.find('\0'); at != std::string_view::npos)
        fail<file_error>(path, ": has a zero at byte ", at, ", so it is binary, or UTF-16 without a BOM; ",
                         "save it as UTF-8");
    return std::string(content.substr(content.starts_with(utf8_bom) ? utf8_bom.size() : 0));
}

/// Turns each CRLF into LF.
inline void normalize_newlines(std::string& text) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < text.size(); ++i)
        if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
    text.resize(kept);
}

/// A file's text without its BOM. UTF-16 becomes UTF-8; other bytes are kept as they are, valid UTF-8 or not.
/// Throws file_error if the file is unreadable, too large, binary, UTF-32 or a failed download.
inline std::string read_text_file(const std::filesystem::path& path, std::size_t most_bytes) {
    const input_file file(path.string());
    file.at_most(most_bytes, file.mapping.bytes().size(), "its size in bytes");
    if (!file.mapping.bytes().empty()) refuse_failed_download(as_text(file.mapping.bytes()), file.path);
    refuse_zeroed_text(file);
    return decode_text(as_text(file.mapping.bytes()), file.path);
}

}  // namespace weft::detail
