// SentencePiece's precompiled character map, which replaces sequences of characters, usually by their NFKC forms.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/text/utf8.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The bytes are a length, a double-array trie of that length, and replacements that each end with a zero:
///
///     a node    bits 0-7: the byte that leads to it   8: a key ends here   9, 10-30: where its children are
///     a leaf    bits 0-30: its replacement's offset   31: set
///
/// It borrows them. One that is made from no bytes changes nothing.
class character_map {
public:
    character_map() = default;

    /// Throws file_error, starting with `source`.
    character_map(std::string_view bytes, const std::string& source) {
        if (bytes.empty()) return;
        const auto refuse = [&](const auto&... cause) {
            fail<file_error>(source, ": precompiled_charsmap is damaged: ", cause...);
        };
        std::uint32_t size = 0;
        if (bytes.size() < sizeof(size)) refuse("it has only ", bytes.size(), " bytes");
        std::memcpy(&size, bytes.data(), sizeof(size));
        bytes.remove_prefix(sizeof(size));
        if (size == 0 || size % sizeof(size) != 0 || size >= bytes.size())
            refuse("it claims a trie of ", size, " bytes, in ", bytes.size());
        units_.resize(size / sizeof(size));
        std::memcpy(units_.data(), bytes.data(), size);
        replacements_ = bytes.substr(size);
        if (replacements_.back() != '\0') refuse("its last replacement has no end");
        if (valid_utf8_size(replacements_) != replacements_.size()) refuse("a replacement is not valid UTF-8");
        for (std::size_t node = 0; node < units_.size(); ++node)
            if (!is_leaf(units_[node]) && ends_key(units_[node]) && !has_sound_leaf(node))
                refuse("node ", node, " has no replacement of at most ", most_bytes, " bytes");
    }

    /// As SentencePiece does it: the longest key at each place. `kept(rest)` gives the size of anything at the start
    /// of the rest that must stay as it is.
    template <class Kept>
    [[nodiscard]] std::string apply(std::string_view text, Kept kept) const {
        std::string out;
        out.reserve(text.size());
        while (!text.empty()) {
            const std::size_t fixed = kept(text);
            match found = fixed > 0 ? match{fixed, text.substr(0, fixed)} : find(text, choice::longest);
            if (found.size == 0) found = unchanged(text);
            append(out, found.replacement);
            text.remove_prefix(found.size);
        }
        return out;
    }

    /// As the `tokenizers` library does it. A grapheme of under 6 bytes is replaced whole, by its shortest key's
    /// replacement. Any other is taken a character at a time.
    [[nodiscard]] std::string apply_by_graphemes(std::string_view text) const {
        std::string out;
        out.reserve(text.size());
        while (!text.empty()) {
            std::string_view grapheme = text.substr(0, first_grapheme_size(text));
            text.remove_prefix(grapheme.size());
            if (const match whole = grapheme.size() < 6 ? find(grapheme, choice::shortest) : match{}; whole.size > 0) {
                append(out, whole.replacement);
                continue;
            }
            while (!grapheme.empty()) {
                const match one = unchanged(grapheme);
                const match found = find(one.replacement, choice::shortest);
                append(out, found.size > 0 ? found.replacement : one.replacement);
                grapheme.remove_prefix(one.size);
            }
        }
        return out;
    }

private:
    // Of a key or a replacement. NFKC's longest has 33.
    static constexpr std::size_t most_bytes = 255;

    enum class choice : std::uint8_t { shortest, longest };

    struct match {
        std::size_t size = 0;  // of the key; 0 if none fits
        std::string_view replacement{};
    };

    static bool is_leaf(std::uint32_t unit) { return unit >> 31 != 0; }
    static bool ends_key(std::uint32_t unit) { return (unit & 0x100) != 0; }
    static std::uint32_t label_of(std::uint32_t unit) { return unit & 0x800000ffU; }

    [[nodiscard]] std::size_t children_of(std::size_t node) const {
        const std::uint32_t unit = units_[node];
        return node ^ (std::size_t{unit >> 10} << ((unit & 0x200) != 0 ? 8 : 0));
    }
    [[nodiscard]] std::size_t replacement_offset(std::size_t node) const {
        return units_[children_of(node)] & 0x7fffffffU;
    }

    [[nodiscard]] bool has_sound_leaf(std::size_t node) const {
        if (children_of(node) >= units_.size()) return false;
        const std::size_t offset = replacement_offset(node);
        return offset < replacements_.size() && !is_continuation(byte_at(replacements_, offset)) &&
               replacements_.substr(offset, most_bytes + 1).find('\0') != std::string_view::npos;
    }

    /// A key that ends inside a character does not count, so valid text stays valid.
    [[nodiscard]] match find(std::string_view text, choice which) const {
        match best;
        for (std::size_t node = 0, size = 1; !units_.empty() && size <= std::min(text.size(), most_bytes); ++size) {
            const std::uint8_t byte = byte_at(text, size - 1);
            node = children_of(node) ^ byte;
            if (byte == 0 || node >= units_.size() || label_of(units_[node]) != byte) break;
            if (!ends_key(units_[node]) || (size < text.size() && is_continuation(byte_at(text, size)))) continue;
            const std::string_view rest = replacements_.substr(replacement_offset(node));
            best = {size, rest.substr(0, rest.find('\0'))};
            if (which == choice::shortest) break;
        }
        return best;
    }

    static match unchanged(std::string_view text) {
        const std::size_t size = first_char(text).size;
        return {size, text.substr(0, size)};
    }

    static void append(std::string& out, std::string_view part) {
        if (out.size() + part.size() > limits::text_bytes)
            fail<value_error>("encode: normalising takes the text past the limit of ", limits::text_bytes, " bytes");
        out += part;
    }

    static std::size_t first_grapheme_size(std::string_view text) {
        utf8_char last = first_char(text);
        std::size_t size = last.size;
        for (utf8proc_int32_t state = 0; size < text.size(); size += last.size) {
            const utf8_char next = first_char(text.substr(size));
            if (last.code < 0x80 && next.code < 0x80 && last.code != '\r') break;
            if (utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(last.code),
                                                 static_cast<utf8proc_int32_t>(next.code), &state))
                break;
            last = next;
        }
        return size;
    }

    std::vector<std::uint32_t> units_;
    std::string_view replacements_;
};

}  // namespace weft::detail
