// A vocabulary as tries of bytes, so that one test of a prefix settles every token that starts with it.
#pragma once

#include <weft/text/reply/marks.hpp>
#include <weft/text/tokenizer.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::grammar {

/// One bit for each token.
using token_bits = std::vector<std::uint64_t>;

inline void set_bit(token_bits& bits, std::size_t id) { bits[id / 64] |= std::uint64_t{1} << (id % 64); }

/// Plain characters are those that a JSON string holds as they are.
inline bool is_plain(char32_t c) { return c >= 0x20 && c != '"' && c != '\\' && c != 0x7f; }

/// Ranges of bytes, as their ends, that patterns often repeat. Each has a bit, and all other bytes share one more.
inline constexpr std::array<std::string_view, 4> common_ranges{"az", "AZ", "09", "  "};

inline std::uint8_t range_bit(char byte) {
    std::size_t r = 0;
    while (r < common_ranges.size() && (byte < common_ranges[r][0] || byte > common_ranges[r][1])) ++r;
    return static_cast<std::uint8_t>(1U << r);
}

/// Most tokens are a few plain characters, and inside a string all of those are allowed. So they are kept apart, in
/// slices by their length, and a slice that is allowed as a whole is never walked. The idea is llguidance's.
class token_trie {
public:
    /// In preorder, so a node's children follow it.
    struct branch {
        std::uint32_t end;  // the first node that is not under this one
        std::uint32_t id;   // the token that ends here, or size() for none
        std::uint16_t depth;
        std::uint8_t byte;
        std::uint8_t below;  // the range_bit of each byte under this node
    };
    struct slice {
        std::vector<branch> branches;
        token_bits tokens;
        std::vector<std::uint32_t> ids;     // in the order of their nodes
        std::vector<std::uint32_t> firsts;  // for each node, and for the end, how many of those come before it
    };
    /// The most characters of a token in each slice. One more slice has all the other tokens.
    static constexpr std::array<std::size_t, 4> plain_lengths{3, 6, 12, 32};

    explicit token_trie(const vocabulary& vocab) : size_(static_cast<std::uint32_t>(used_tokens(vocab))) {
        if (vocab.kind == vocabulary::scheme::wordpiece)
            fail<unsupported_error>(vocab.source, ": a constraint cannot be used with a WordPiece vocabulary");
        std::array<std::vector<std::uint32_t>, plain_lengths.size() + 1> members;
        std::string text;
        for (std::uint32_t id = 0; id < size_; ++id) {
            text.clear();
            const token_type type = vocab.types[id];
            if (is_control(type)) {
                append_control(text, piece_of(vocab, static_cast<token>(id)));
            } else if (type != token_type::unused) {
                append_token_bytes(text, vocab, static_cast<token>(id));
                // No other token may spell a control token. This byte is as invalid as those.
                std::replace_if(text.begin(), text.end(), is_control_edge, '\xc0');
            }
            if (text.size() > longest_token) text.clear();
            bytes_.push_back(text);
            if (!text.empty()) members[slice_of(text)].push_back(id);
        }
        for (std::size_t s = 0; s < members.size(); ++s) fill(slices_[s], members[s]);
    }

    /// Longer ones are never allowed.
    static constexpr std::size_t longest_token = 4096;

    [[nodiscard]] std::uint32_t size() const { return size_; }
    /// No token is allowed yet. It has a spare bit for size().
    [[nodiscard]] token_bits no_tokens() const { return token_bits(size_ / 64 + 1); }
    /// A control token is as_written. Empty for one that is unused.
    [[nodiscard]] std::string_view bytes(std::size_t id) const { return id < size_ ? bytes_[id] : ""; }
    [[nodiscard]] const auto& slices() const { return slices_; }

private:
    static std::size_t slice_of(std::string_view text) {
        std::size_t length = 0;
        for (; !text.empty(); ++length) {
            const utf8_char c = first_char(text);
            if (c.status != utf8_char::state::whole || !is_plain(c.code)) return plain_lengths.size();
            text.remove_prefix(c.size);
        }
        std::size_t s = 0;
        while (s < plain_lengths.size() && plain_lengths[s] < length) ++s;
        return s;
    }

    void fill(slice& part, std::vector<std::uint32_t>& ids) {
        std::sort(ids.begin(), ids.end(), [&](std::uint32_t a, std::uint32_t b) { return bytes_[a] < bytes_[b]; });
        part.tokens = no_tokens();
        std::vector<std::uint32_t> path;
        const auto climb_to = [&](std::size_t depth) {
            for (; path.size() > depth; path.pop_back())
                part.branches[path.back()].end = static_cast<std::uint32_t>(part.branches.size());
        };
        std::string_view last;
        for (const std::uint32_t id : ids) {
            const std::string_view text = bytes_[id];
            std::size_t depth = 0;  // it stops short of the end, so that a token with another's bytes has its own node
            while (depth + 1 < text.size() && depth < last.size() && text[depth] == last[depth]) ++depth;
            climb_to(depth);
            for (; depth < text.size(); ++depth) {
                path.push_back(static_cast<std::uint32_t>(part.branches.size()));
                part.branches.push_back({0, size_, static_cast<std::uint16_t>(depth), byte_at(text, depth), 0});
                part.firsts.push_back(static_cast<std::uint32_t>(part.ids.size()));
            }
            for (std::uint8_t below = 0; depth-- > 0; below |= range_bit(text[depth]))
                part.branches[path[depth]].below |= below;
            part.ids.push_back(id);
            part.branches.back().id = id;
            set_bit(part.tokens, id);
            last = text;
        }
        climb_to(0);
        part.firsts.push_back(static_cast<std::uint32_t>(part.ids.size()));
    }

    std::uint32_t size_;
    vocabulary::piece_list bytes_;
    std::array<slice, plain_lengths.size() + 1> slices_;
};

}  // namespace weft::detail::grammar
