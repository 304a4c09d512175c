// The way from text to tokens: cut out added tokens, normalise, split into words, and encode each word.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/bpe.hpp>
#include <weft/text/tokenizer/normalize.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/prefix_matcher.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/splitter.hpp>
#include <weft/text/tokenizer/unigram/text_steps.hpp>
#include <weft/text/tokenizer/unigram/unigram.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/tokenizer/vocabulary_check.hpp>
#include <weft/text/tokenizer/wordpiece.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

namespace grammar {
class token_trie;
}  // namespace grammar

/// A range of a text that is to be one added token, if the vocabulary has one with that spelling.
struct marker {
    std::size_t offset, size;
};

/// Which parts of a text may become the tokens that plain text never does, and how much of it is wanted.
struct encode_rules {
    bool parse_control = false;
    std::span<const marker> markers{};  // in order, and not overlapping
    std::span<const token> reserved{};  // sorted; like control tokens, these come only from markers
    std::size_t enough = std::numeric_limits<std::size_t>::max();  // past so many tokens, any may be left out
};

/// A vocabulary with its lookup tables. Immutable, so threads may share it.
class encoder {
public:
    /// Throws file_error or unsupported_error.
    explicit encoder(vocabulary source)
        : vocab_(checked(std::move(source))),
          index_(vocab_.pieces),
          bpe_(vocab_, index_),
          character_map_(vocab_.character_map, vocab_.source) {
        for (const auto& rule : vocab_.split_patterns) splitters_.emplace_back(rule, vocab_.source);
        vocabulary::piece_list raw;
        vocabulary::piece_list normalized;
        for (const auto& added : vocab_.added) {
            const std::string_view piece = piece_of(vocab_, added.id);
            raw.push_back(added.normalized ? "" : piece);
            // A piece with a score is spelled as normalised text already.
            std::string storage;
            const std::string_view sought = added.normalized ? piece : "";
            normalized.push_back(follows_sentencepiece(vocab_) ? sought : normalize(sought, storage));
        }
        raw_added_ = prefix_matcher(std::move(raw));
        normalized_added_ = prefix_matcher(std::move(normalized));
        if (vocab_.kind == scheme::wordpiece) wordpiece_.emplace(vocab_, index_);
        if (vocab_.kind == scheme::unigram) unigram_.emplace(vocab_);
        if (vocab_.kind != scheme::longest_match) return;
        vocabulary::piece_list plain;
        for (std::size_t id = 0; id < vocab_.pieces.size(); ++id)
            plain.push_back(vocab_.types[id] == token_type::normal ? vocab_.pieces[id] : "");
        plain_pieces_ = prefix_matcher(std::move(plain));
    }
    encoder(const encoder&) = delete;  // the tables point into the vocabulary
    encoder& operator=(const encoder&) = delete;

    [[nodiscard]] const vocabulary& vocab() const { return vocab_; }
    [[nodiscard]] const piece_index& index() const { return index_; }

    /// The added token with this spelling, or null.
    [[nodiscard]] const vocabulary::added_token* find_added(std::string_view piece) const {
        const auto found = std::find_if(vocab_.added.begin(), vocab_.added.end(),
                                        [&](const auto& added) { return piece_of(vocab_, added.id) == piece; });
        return found == vocab_.added.end() ? nullptr : &*found;
    }

    /// Where a text spells added tokens, control tokens among them.
    [[nodiscard]] std::vector<marker> added_ranges(std::string_view text) const {
        std::vector<marker> ranges;
        for (std::size_t at = 0; at < text.size();) {
            const std::size_t size = raw_added_.longest(text.substr(at)).size;
            if (size > 0) ranges.push_back({at, size});
            at += std::max<std::size_t>(size, 1);
        }
        return ranges;
    }

    /// Appends the tokens of `text`. Throws value_error.
    void encode(std::string_view text, const encode_rules& rules, std::vector<token>& out) const {
        if (text.size() > limits::text_bytes)
            fail<value_error>("encode: the text has ", text.size(), " bytes, but the limit is ", limits::text_bytes);
        require_utf8(text, "encode: the text");
        job work{rules, out, true, {}, {}, {}};
        const auto encode_part = [&](std::string_view part) {
            cut_added(part, raw_added_, work, [&](std::string_view stretch) { encode_stretch(stretch, work); });
        };
        std::size_t done = 0;
        for (const marker& range : rules.markers) {
            const std::string_view piece = text.substr(range.offset, range.size);
            if (const auto* added = find_added(piece))
                done = emit_added(text, done, range, *added, work, encode_part);
            else if (const token id = index_.find(piece); work.reserves(id))
                done = emit_added(text, done, range, {.id = id}, work, encode_part);
        }
        encode_part(text.substr(done));
    }

    /// The tokens as constraints need them, made when the first one does.
    struct lazy_trie {
        std::mutex turn;
        std::shared_ptr<const grammar::token_trie> made;
    };
    mutable lazy_trie trie;

private:
    using scheme = vocabulary::scheme;
    using space_prefix = vocabulary::space_prefix;

    struct job {
        const encode_rules& rules;
        std::vector<token>& out;
        bool at_start;
        splitter::workspace splitting;
        bpe::workspace merging;
        unigram::workspace paths;

        [[nodiscard]] bool reserves(token id) const {
            return std::binary_search(rules.reserved.begin(), rules.reserved.end(), id);
        }
    };

    static vocabulary checked(vocabulary vocab) {
        if (vocab.source.empty()) vocab.source = "vocabulary";
        check_vocabulary(vocab);
        return vocab;
    }

    /// Gives the text from `done` up to `range` to `encode_plain`, appends the token, and returns where text resumes.
    template <class Encode>
    static std::size_t emit_added(std::string_view text, std::size_t done, marker range,
                                  const vocabulary::added_token& added, job& work, Encode encode_plain) {
        std::string_view before = text.substr(done, std::max(range.offset, done) - done);
        if (added.strip_left) before = trim_end(before, is_space);
        if (!before.empty()) encode_plain(before);
        work.out.push_back(added.id);
        work.at_start = false;
        const std::string_view after = text.substr(range.offset + range.size);
        return text.size() - (added.strip_right ? trim_start(after, is_space) : after).size();
    }

    /// Finds added tokens, leftmost and then longest, and gives the text around them to `encode_plain`.
    template <class Encode>
    void cut_added(std::string_view text, const prefix_matcher& matcher, job& work, Encode encode_plain) const {
        std::size_t done = 0;
        for (std::size_t at = 0; at < text.size() && !matcher.empty();) {
            const auto [index, size] = matcher.longest(text.substr(at));
            const auto& added = vocab_.added[index];
            if (size > 0 && !work.reserves(added.id) &&
                (work.rules.parse_control || !is_control(type_of(vocab_, added.id))) &&
                !(added.single_word && touches_word(text, at, size)))
                at = done = emit_added(text, done, {at, size}, added, work, encode_plain);
            else
                at += std::max<std::size_t>(size, 1);
        }
        if (done < text.size()) encode_plain(text.substr(done));
    }

    [[nodiscard]] std::string_view space() const { return marks_spaces(vocab_) ? space_mark : " "; }

    /// A prefix that depends on the text is added, and spaces are marked, only after normalised tokens are cut out.
    [[nodiscard]] bool marks_spaces_late() const {
        return vocab_.prefix == space_prefix::if_missing || vocab_.prefix == space_prefix::first_if_missing ||
               vocab_.splits_at_white_space;
    }

    [[nodiscard]] std::string mark_spaces(std::string_view prefix, std::string_view text) const {
        const auto spaces = static_cast<std::size_t>(std::count(text.begin(), text.end(), ' '));
        std::string marked(prefix);
        marked.reserve(prefix.size() + text.size() + spaces * (space().size() - 1));
        append_replaced(marked, text, " ", space());
        return marked;
    }

    /// `text` itself if nothing changes it, and otherwise a view of `storage`.
    std::string_view normalize(std::string_view text, std::string& storage) const {
        if (vocab_.kind == scheme::wordpiece) return storage = wordpiece_normalizer::run(text, vocab_.wordpiece);
        if (vocab_.nfc) text = storage = to_nfc(text);
        for (const auto step : vocab_.text_steps) text = storage = apply_text_step(step, text, character_map_);
        if (follows_sentencepiece(vocab_) && !vocab_.character_map.empty()) {
            const auto own_symbol = [&](std::string_view rest) { return normalized_added_.longest(rest).size; };
            text = storage = character_map_.apply(text, own_symbol);
        }
        if (vocab_.collapse_spaces) text = storage = collapse_spaces(text);
        if (text.empty() || marks_spaces_late()) return text;
        const bool prefixed = vocab_.prefix == space_prefix::always;
        if (prefixed || marks_spaces(vocab_)) text = storage = mark_spaces(prefixed ? space() : "", text);
        return text;
    }

    /// Nothing in WordPiece but a normalised added token reaches across a space. So it can take text in small parts,
    /// which stay in the cache, and stop once there are enough tokens.
    void encode_stretch(std::string_view stretch, job& work) const {
        constexpr std::size_t part_bytes = 1024;
        const bool in_parts = wordpiece_ && normalized_added_.empty();
        while (!stretch.empty() && work.out.size() < work.rules.enough) {
            const std::string_view part = in_parts ? stretch.substr(0, stretch.find(' ', part_bytes)) : stretch;
            normalize_and_encode(part, work);
            stretch.remove_prefix(part.size());
        }
    }

    void normalize_and_encode(std::string_view stretch, job& work) const {
        std::string storage;
        cut_added(normalize(stretch, storage), normalized_added_, work, [&](std::string_view text) {
            if (!marks_spaces_late()) return encode_words(text, 0, work);
            if (!vocab_.splits_at_white_space) return mark_and_encode(text, work);
            for (text = trim_start(text, is_space); !text.empty() && work.out.size() < work.rules.enough;) {
                const std::string_view rest = trim_start(text, [](char32_t code) { return !is_space(code); });
                mark_and_encode(text.substr(0, text.size() - rest.size()), work);
                text = trim_start(rest, is_space);
            }
        });
    }

    void mark_and_encode(std::string_view text, job& work) const {
        const bool wanted = vocab_.prefix == space_prefix::if_missing ||
                            (vocab_.prefix == space_prefix::first_if_missing && work.at_start);
        const bool missing = !text.starts_with(' ') && !text.starts_with(space());
        encode_words(mark_spaces(wanted && missing ? space() : "", text), 0, work);
    }

    /// Splits `text` by the patterns from `level` on, and encodes each word.
    void encode_words(std::string_view text, std::size_t level, job& work) const {
        if (level < splitters_.size())
            splitters_[level].split(text, work.splitting,
                                    [&](std::string_view word) { encode_words(word, level + 1, work); });
        else if (wordpiece_)
            wordpiece_->encode(text, work.out);
        else if (unigram_)
            unigram_->encode(text, work.paths, work.out);
        else if (vocab_.kind == scheme::longest_match)
            encode_longest(text, work.out);
        else
            merge_word(text, work);
    }

    /// Where merges build a reserved token, its characters take its place.
    void merge_word(std::string_view word, job& work) const {
        std::vector<token>& out = work.out;
        const auto start = std::ssize(out);
        bpe_.encode(word, work.merging, out);
        const auto is_reserved = [&](token id) { return work.reserves(id); };
        if (work.rules.reserved.empty() || std::none_of(out.begin() + start, out.end(), is_reserved)) return;
        const std::vector<token> merged(out.begin() + start, out.end());
        out.erase(out.begin() + start, out.end());
        for (const token id : merged) {
            if (!is_reserved(id)) {
                out.push_back(id);
                continue;
            }
            for (std::string_view rest = piece_of(vocab_, id); !rest.empty(); rest.remove_prefix(first_char(rest).size))
                bpe_.encode(rest.substr(0, first_char(rest).size), work.merging, out);
        }
    }

    void encode_longest(std::string_view text, std::vector<token>& out) const {
        while (!text.empty()) {
            const auto [id, size] = plain_pieces_.longest(text);
            if (size == 0)
                fail<value_error>("encode: ", vocab_.source, " has no token for byte ", int{byte_at(text, 0)});
            out.push_back(static_cast<token>(id));
            text.remove_prefix(size);
        }
    }

    vocabulary vocab_;
    piece_index index_;
    bpe bpe_;
    character_map character_map_;
    std::optional<wordpiece> wordpiece_;
    std::optional<unigram> unigram_;
    std::vector<splitter> splitters_;
    prefix_matcher raw_added_, normalized_added_;  // indexed as vocab_.added
    prefix_matcher plain_pieces_;                  // indexed by id, for scheme::longest_match
};

}  // namespace weft::detail
