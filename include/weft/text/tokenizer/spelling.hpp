// How vocabularies spell bytes: GPT-2's printable alphabet, SentencePiece's marks, and Python's escapes.
#pragma once

#include <weft/text/utf8.hpp>

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

/// U+2581, which stands for a space in SentencePiece.
inline constexpr std::string_view space_mark = "\xe2\x96\x81";

/// Whether a piece is spelled as markers are: <like this> or [like this].
inline bool is_bracketed(std::string_view piece) {
    return piece.size() > 2 &&
           ((piece.front() == '<' && piece.back() == '>') || (piece.front() == '[' && piece.back() == ']'));
}

/// Whether a piece is spelled <|like this|>, with plain or full-width bars, as only special tokens are.
inline bool is_barred_marker(std::string_view piece) {
    return (piece.starts_with("<|") && piece.ends_with("|>")) ||
           (piece.starts_with("<\uff5c") && piece.ends_with("\uff5c>"));
}

/// Whether English puts no space before a piece.
inline bool clings_to_word(std::string_view piece) {
    const auto starts = [&](auto... marks) { return (piece.starts_with(marks) || ...); };
    return starts('.', ',', '?', '!', "n't", "'m", "'s", "'ve", "'re");
}

/// Bytes that are visible in Latin-1 stand for themselves; the other 68 take U+0100 onwards, in order.
struct byte_alphabet {
    std::array<char32_t, 256> letter_of_byte{};
    std::array<std::int16_t, 256 + 68> byte_of_letter{};  // -1 outside the alphabet

    constexpr byte_alphabet() {
        byte_of_letter.fill(-1);
        char32_t spare = 256;
        for (char32_t byte = 0; byte < 256; ++byte) {
            const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
            letter_of_byte[byte] = visible ? byte : spare++;
            byte_of_letter[letter_of_byte[byte]] = static_cast<std::int16_t>(byte);
        }
    }
};
inline constexpr byte_alphabet byte_level_alphabet;

inline void append_byte_level_spelling(std::string& piece, std::string_view bytes) {
    for (const char byte : bytes)
        append_code_point(piece, byte_level_alphabet.letter_of_byte[static_cast<std::uint8_t>(byte)]);
}

/// Appends the bytes that a byte-level piece spells. A piece with a letter outside the alphabet stands for itself.
inline void append_byte_level_bytes(std::string& bytes, std::string_view piece) {
    const auto& table = byte_level_alphabet.byte_of_letter;
    const std::size_t start = bytes.size();
    for (std::size_t at = 0; at < piece.size();) {
        const utf8_char letter = first_char(piece.substr(at));
        if (letter.code >= table.size() || table[letter.code] < 0) {
            bytes.resize(start);
            bytes += piece;
            return;
        }
        bytes += static_cast<char>(table[letter.code]);
        at += letter.size;
    }
}

/// The value of a text that holds only digits in the given base.
inline std::optional<std::uint32_t> parse_digits(std::string_view digits, int base) {
    std::uint32_t value = 0;
    const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (status != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
    return value;
}

/// The byte that a piece such as `<0x0A>` stands for.
inline std::optional<std::uint32_t> byte_of_piece(std::string_view piece) {
    if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
    return parse_digits(piece.substr(3, 2), 16);
}

enum class python_literal { text, bytes };

/// The bytes of what stands between a Python literal's quotes, or nothing if an escape is malformed or unknown.
/// `\xHH` is one byte in a bytes literal, but a code point in a text literal.
inline std::optional<std::string> unescape_python(std::string_view body, python_literal kind) {
    constexpr std::string_view escapes = "\\'\"nrt";
    constexpr std::string_view meanings = "\\'\"\n\r\t";
    std::string bytes;
    for (std::size_t at = 0; at < body.size();) {
        const char c = body[at++];
        if (c != '\\') {
            bytes += c;
            continue;
        }
        if (at == body.size()) return std::nullopt;
        const char escape = body[at++];
        if (const std::size_t simple = escapes.find(escape); simple != std::string_view::npos) {
            bytes += meanings[simple];
            continue;
        }
        const std::size_t digits = escape == 'x' ? 2 : escape == 'u' ? 4 : escape == 'U' ? 8 : 0;
        if (digits == 0 || digits > body.size() - at || (digits > 2 && kind == python_literal::bytes))
            return std::nullopt;
        const auto code = parse_digits(body.substr(at, digits), 16);
        if (!code || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff)) return std::nullopt;
        if (kind == python_literal::bytes)
            bytes += static_cast<char>(*code);
        else
            append_code_point(bytes, *code);
        at += digits;
    }
    return bytes;
}

/// Bytes as they stand between the quotes of Python's b'...'.
inline std::string escape_python_bytes(std::string_view bytes) {
    constexpr std::string_view meanings = "\\'\n\r\t", escapes = "\\'nrt", digits = "0123456789abcdef";
    std::string body;
    for (const char c : bytes) {
        const auto byte = static_cast<std::size_t>(static_cast<unsigned char>(c));
        if (const std::size_t simple = meanings.find(c); simple != std::string_view::npos)
            body += {'\\', escapes[simple]};
        else if (byte < 0x20 || byte > 0x7e)
            body += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
        else
            body += c;
    }
    return body;
}

}  // namespace weft::detail
