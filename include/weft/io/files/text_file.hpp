// Reads text as UTF-8, from UTF-8 or from UTF-16 with a BOM.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/input_file.hpp>
#include <weft/io/files/open_input.hpp>

#include <algorithm>
#include <cstddef>
#include <cwchar>
#include <filesystem>
#include <locale>
#include <string>
#include <string_view>

namespace weft::detail {

inline constexpr std::string_view utf8_bom = "\xef\xbb\xbf";

inline std::string_view without_bom(std::string_view text) {
    return text.substr(text.starts_with(utf8_bom) ? utf8_bom.size() : 0);
}

/// Changes only ASCII's letters.
inline std::string lower_case(std::string_view text) {
    std::string result(text);
    for (char& c : result)
        if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    return result;
}

/// `content` starts with its BOM, which gives the byte order.
inline std::string utf16_to_utf8(std::string_view content, std::string_view path) {
    const std::size_t high = content.starts_with('\xfe') ? 0 : 1;
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(content[at]); };
    std::u16string units;
    for (std::size_t at = 2; at + 1 < content.size(); at += 2)
        units += static_cast<char16_t>(byte(at + high) << 8 | byte(at + 1 - high));

    // Unlike iconv, this loads no module, so it also works in a static program.
    const auto& converter = std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
    std::u8string text(3 * units.size(), u8'\0');
    std::mbstate_t state{};
    const char16_t* from = units.data();
    char8_t* to = text.data();
    converter.out(state, from, from + units.size(), from, to, to + text.size(), to);
    const std::size_t bytes_read = 2 * static_cast<std::size_t>(from - units.data() + 1);
    if (bytes_read < content.size()) fail<file_error>(path, ": is not valid UTF-16 at byte ", bytes_read);
    return {text.data(), to};
}

/// The text that `content` encodes; `path` names its source in errors.
inline std::string decode_text(std::string_view content, std::string_view path) {
    const bool utf16 = content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff");
    std::string text = utf16 ? utf16_to_utf8(content, path) : std::string(without_bom(content));
    if (const auto zero = std::ranges::find(text, '\0'); zero != text.end())
        fail<file_error>(path, ": line ", std::count(text.begin(), zero, '\n') + 1,
                         " holds a zero, which no text does; UTF-32, and UTF-16 without a BOM, are not read");
    return text;
}

/// Turns each CRLF into LF.
inline void normalize_newlines(std::string& text) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < text.size(); ++i)
        if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
    text.resize(kept);
}

}  // namespace weft::detail

namespace weft {

/// A file's text without its BOM. UTF-16 becomes UTF-8; other bytes are kept as they are, valid UTF-8 or not.
/// Throws file_error if the file is unreadable, too large, not text or a Git LFS pointer.
inline std::string read_text_file(const std::filesystem::path& path,
                                  std::size_t most_bytes = detail::limits::text_bytes) {
    const detail::input_file file(path.string());
    file.at_most(most_bytes, file.mapping.bytes().size(), "its size in bytes");
    detail::refuse_lfs_pointer(file);
    return detail::decode_text(detail::as_text(file.mapping.bytes()), file.path);
}

}  // namespace weft
