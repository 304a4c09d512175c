// One word to tokens by a Unigram model: the pieces whose scores have the highest sum.
#pragma once

#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/unigram/piece_trie.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Borrows a checked vocabulary. No word comes out as a control token.
class unigram {
public:
    /// The best way to spell the text up to one byte: its last piece, and the sum of all its scores.
    struct path_end {
        double score = 0;
        std::uint32_t size = 0;  // 0 until there is a way
        token id = no_token;     // no_token for a character that has no piece
    };
    /// Reused from word to word. Each thread needs its own.
    using workspace = std::vector<path_end>;

    explicit unigram(const vocabulary& vocab) : vocab_(&vocab) {
        byte_tokens_.fill(no_token);
        float lowest = 0;
        for (token id = 0; has_id(vocab, id); ++id) {
            const token_type type = type_of(vocab, id);
            if (type == token_type::byte) byte_tokens_[byte_of_piece(piece_of(vocab, id)).value_or(0)] = id;
            if (type != token_type::normal) continue;
            pieces_.insert(piece_of(vocab, id), id);
            lowest = std::min(lowest, vocab.scores[index_of(id)]);
        }
        unknown_score_ = double{lowest} - 10;  // SentencePiece's penalty
    }

    /// Appends the tokens of valid UTF-8. Sums are doubles, and of equal ones that with the longest last piece wins.
    void encode(std::string_view word, workspace& ends, std::vector<token>& out) const {
        const std::size_t word_start = out.size();
        std::size_t start = 0;  // every path passes through it, so what is before it is settled
        std::size_t reach = 0;
        ends.assign(1, {});
        for (std::size_t at = 0; at < word.size();) {
            const std::size_t letter = first_char(word.substr(at)).size;
            const double so_far = ends[at - start].score;
            const auto offer = [&](token id, std::size_t size) {
                const double score = so_far + (id == no_token ? unknown_score_ : vocab_->scores[index_of(id)]);
                reach = std::max(reach, at + size);
                if (ends.size() <= reach - start) ends.resize(reach - start + 1);
                path_end& end = ends[at + size - start];
                if (end.size == 0 || score > end.score) end = {score, static_cast<std::uint32_t>(size), id};
            };
            bool known = false;
            pieces_.for_each_prefix(word.substr(at), [&](token id, std::size_t size) {
                known = known || size == letter;
                offer(id, size);
            });
            if (!known) offer(no_token, letter);
            at += letter;
            if (at < reach) continue;
            append_path(word.substr(start, at - start), ends, out, word_start);
            ends.assign(1, {.score = ends.back().score});
            start = at;
        }
    }

private:
    /// Walks the best path from its end, and then turns its tokens around.
    void append_path(std::string_view text, const workspace& ends, std::vector<token>& out,
                     std::size_t word_start) const {
        const std::size_t first = out.size();
        for (std::size_t at = text.size(); at > 0; at -= ends[at].size) {
            if (ends[at].id != no_token)
                out.push_back(ends[at].id);
            else
                append_unknown_backwards(text.substr(at - ends[at].size, ends[at].size), out);
        }
        const auto path = out.begin() + static_cast<std::ptrdiff_t>(first);
        std::reverse(path, out.end());
        const auto both_unknown = [&](token a, token b) { return a == b && a == vocab_->unknown; };
        out.erase(std::unique(first > word_start ? path - 1 : path, out.end(), both_unknown), out.end());
    }

    void append_unknown_backwards(std::string_view letter, std::vector<token>& out) const {
        const auto token_of = [&](char byte) { return byte_tokens_[static_cast<std::uint8_t>(byte)]; };
        if (std::ranges::none_of(letter, [&](char byte) { return token_of(byte) == no_token; })) {
            for (std::size_t i = letter.size(); i-- > 0;) out.push_back(token_of(letter[i]));
        } else if (vocab_->unknown) {
            out.push_back(*vocab_->unknown);
        }
    }

    const vocabulary* vocab_;
    piece_trie pieces_;
    std::array<token, 256> byte_tokens_{};
    double unknown_score_ = 0;
};

}  // namespace weft::detail
