// One word to tokens by byte-pair encoding, with a list of merges or with SentencePiece's scores.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/merger.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Borrows a checked vocabulary and its index. No word comes out as a control token, whatever the merges allow.
class bpe {
public:
    /// Buffers reused from word to word. Each thread needs its own.
    struct workspace {
        merger merging;
        std::vector<token> symbols;
        std::vector<std::uint32_t> offsets;
        std::string spelling;
    };

    /// Throws file_error if a merge gives something that is not a piece.
    bpe(const vocabulary& vocab, const piece_index& index) : vocab_(&vocab), index_(&index) {
        find_byte_tokens();
        index_merges();
        find_cuts();
    }

    /// Appends the tokens of a word, which is valid UTF-8 of under 4 GiB.
    void encode(std::string_view word, workspace& work, std::vector<token>& out) const {
        if (vocab_->ignore_merges) {
            work.spelling.clear();
            if (byte_level()) append_byte_level_spelling(work.spelling, word);
            const token whole = find_text(byte_level() ? work.spelling : word);
            if (whole != no_token) return out.push_back(whole);
        }
        while (!word.empty()) {
            const std::size_t cut = cuts_at_spaces_ ? first_cut(word) : std::string_view::npos;
            const std::string_view part = word.substr(0, cut);
            work.symbols.clear();
            work.symbols.reserve(part.size());
            if (vocab_->scores.empty())
                encode_by_merges(part, work, out);
            else
                encode_by_scores(part, work, out);
            word.remove_prefix(part.size());
        }
    }

private:
    struct merge_rule {
        token right;
        joined result;
    };

    [[nodiscard]] bool byte_level() const { return vocab_->kind == vocabulary::scheme::byte_level; }

    /// The token with this spelling, if text may become it.
    [[nodiscard]] token find_text(std::string_view piece) const {
        const token id = index_->find(piece);
        if (id == no_token) return id;
        const token_type type = type_of(*vocab_, id);
        return type == token_type::normal || type == token_type::user_defined ? id : no_token;
    }

    /// Where a space mark next follows something else, from `at` on, or npos.
    static std::size_t next_inner_space(std::string_view text, std::size_t at) {
        while (text.substr(at).starts_with(space_mark)) at += space_mark.size();
        return text.find(space_mark, at);
    }

    [[nodiscard]] std::size_t first_cut(std::string_view text) const {
        std::size_t at = next_inner_space(text, 0);
        while (at != std::string_view::npos && joins_space_[byte_at(text, at - 1)]) at = next_inner_space(text, at);
        return at;
    }

    /// SentencePiece takes a whole text for one word. Cutting it before a run of spaces is faster, and changes nothing
    /// unless a piece has the same byte before a space. Dropping unknown characters must not reach across a cut either.
    void find_cuts() {
        cuts_at_spaces_ =
            vocab_->kind == vocabulary::scheme::sentencepiece && vocab_->unknown && find_text(space_mark) != no_token;
        for (std::size_t id = 0; id < vocab_->types.size() && cuts_at_spaces_; ++id) {
            if (is_control(vocab_->types[id])) continue;
            const std::string_view piece = vocab_->pieces[id];
            for (std::size_t at = next_inner_space(piece, 0); at != piece.npos; at = next_inner_space(piece, at))
                joins_space_[byte_at(piece, at - 1)] = true;
        }
    }

    void find_byte_tokens() {
        byte_tokens_.fill(no_token);
        for (std::size_t byte = 0; byte < 256 && byte_level(); ++byte) {
            std::string letter;
            append_code_point(letter, byte_level_alphabet.letter_of_byte[byte]);
            byte_tokens_[byte] = find_text(letter);
        }
        for (std::size_t id = 0; id < vocab_->types.size() && !byte_level(); ++id)
            if (vocab_->types[id] == token_type::byte)
                byte_tokens_[byte_of_piece(vocab_->pieces[id]).value_or(0)] = static_cast<token>(id);
    }

    /// Groups the merges by left token, and sorts each group by right token. Of equal pairs the last one counts.
    void index_merges() {
        const auto& merges = vocab_->merges;
        group_starts_.resize(vocab_->pieces.size() + 1);
        for (const auto& pair : merges) ++group_starts_[index_of(pair.left)];
        for (std::size_t id = 1; id < group_starts_.size(); ++id) group_starts_[id] += group_starts_[id - 1];
        rules_.resize(merges.size());
        std::string both;
        for (std::uint32_t rank = 0; rank < merges.size(); ++rank) {
            const auto [left, right] = merges[rank];
            both.assign(piece_of(*vocab_, left)).append(piece_of(*vocab_, right));
            const token id = index_->find(both);
            if (id == no_token)
                fail<file_error>(vocab_->source, ": merges[", rank, "] makes ", excerpt(both),
                                 ", which is not a token");
            rules_[--group_starts_[index_of(left)]] = {right, {is_control(type_of(*vocab_, id)) ? no_token : id, rank}};
        }
        for (std::size_t id = 0; id + 1 < group_starts_.size(); ++id)
            std::sort(rules_.data() + group_starts_[id], rules_.data() + group_starts_[id + 1], [](auto& a, auto& b) {
                return a.right != b.right ? a.right < b.right : a.result.rank > b.result.rank;
            });
    }

    [[nodiscard]] joined find_merge(token left, token right) const {
        const merge_rule* first = rules_.data() + group_starts_[index_of(left)];
        const merge_rule* last = rules_.data() + group_starts_[index_of(left) + 1];
        first = std::partition_point(first, last, [&](const merge_rule& rule) { return rule.right < right; });
        return first != last && first->right == right ? first->result : joined{};
    }

    /// Appends a character that has no piece: as its bytes if they all have tokens, or else as the unknown token.
    void append_bytes(std::string_view bytes, std::vector<token>& out, std::size_t word_start) const {
        const auto token_of = [&](char byte) { return byte_tokens_[static_cast<std::uint8_t>(byte)]; };
        if (std::none_of(bytes.begin(), bytes.end(), [&](char byte) { return token_of(byte) == no_token; })) {
            for (const char byte : bytes) out.push_back(token_of(byte));
        } else if (vocab_->unknown) {
            const bool fused = vocab_->fuse_unknown && out.size() > word_start && out.back() == *vocab_->unknown;
            if (!fused) out.push_back(*vocab_->unknown);
        }
    }

    void encode_by_merges(std::string_view word, workspace& work, std::vector<token>& out) const {
        while (!word.empty()) {
            const std::string_view unit = word.substr(0, byte_level() ? 1 : first_char(word).size);
            const token id = byte_level() ? byte_tokens_[byte_at(unit, 0)] : find_text(unit);
            if (id == no_token)
                append_bytes(unit, work.symbols, 0);
            else
                work.symbols.push_back(id);
            word.remove_prefix(unit.size());
        }
        const auto join = [&](const symbol& left, const symbol& right) { return find_merge(left.id, right.id); };
        for (const symbol& merged : work.merging.merge(work.symbols, join)) out.push_back(merged.id);
    }

    /// Any neighbours that spell a piece may join, even characters with no piece, so bytes are the last resort.
    void encode_by_scores(std::string_view word, workspace& work, std::vector<token>& out) const {
        work.offsets.assign(1, 0);
        for (std::size_t at = 0; at < word.size();) {
            const std::size_t size = first_char(word.substr(at)).size;
            work.symbols.push_back(find_text(word.substr(at, size)));
            at += size;
            work.offsets.push_back(static_cast<std::uint32_t>(at));
        }
        const auto text_of = [&](const symbol& first, const symbol& last) {
            return word.substr(work.offsets[first.begin], work.offsets[last.end] - work.offsets[first.begin]);
        };
        const auto join = [&](const symbol& left, const symbol& right) {
            const token id = find_text(text_of(left, right));
            return id == no_token ? joined{} : joined{id, rank_of_score(vocab_->scores[index_of(id)])};
        };
        const std::size_t word_start = out.size();
        for (const symbol& merged : work.merging.merge(work.symbols, join)) {
            if (merged.id == no_token)
                append_bytes(text_of(merged, merged), out, word_start);
            else
                out.push_back(merged.id);
        }
    }

    /// An integer that falls as the score rises.
    static std::uint32_t rank_of_score(float score) {
        const auto bits = std::bit_cast<std::uint32_t>(score + 0.0f);  // the sum turns -0 into 0
        return score < 0 ? bits : 0x7fffffffU - bits;
    }

    const vocabulary* vocab_;
    const piece_index* index_;
    std::array<token, 256> byte_tokens_{};
    std::vector<std::uint32_t> group_starts_;  // by left token, into rules_
    std::vector<merge_rule> rules_;
    bool cuts_at_spaces_ = false;
    std::array<bool, 256> joins_space_{};  // the bytes that some piece has before a space mark
};

}  // namespace weft::detail
