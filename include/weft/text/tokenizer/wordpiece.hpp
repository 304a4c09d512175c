// WordPiece: text is cleaned, cut at white space and punctuation, and each word into the longest pieces that fit.
#pragma once

#include <weft/text/tokenizer/normalize.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/prefix_matcher.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

inline utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

/// The blocks of Han characters, as `tokenizers` has them: it lacks the first 256 of Extension E, and all later ones.
inline bool is_ideograph(char32_t c) {
    const auto within = [c](char32_t first, char32_t last) { return c >= first && c <= last; };
    return within(0x4e00, 0x9fff) || within(0x3400, 0x4dbf) || within(0xf900, 0xfaff) || within(0x20000, 0x2a6df) ||
           within(0x2a700, 0x2b81f) || within(0x2b920, 0x2ceaf) || within(0x2f800, 0x2fa1f);
}

/// Unicode's punctuation, and every visible ASCII character that is no letter or digit.
inline bool is_punctuation(char32_t c) {
    if (c < 0x80) return (c > ' ' && c < '0') || (c > '9' && c < 'A') || (c > 'Z' && c < 'a') || (c > 'z' && c < 0x7f);
    const utf8proc_category_t kind = category_of(c);
    return kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO;
}

/// Cleans text, spaces out ideographs, strips accents and lowers case: in that order, but in one pass.
class wordpiece_normalizer {
public:
    /// `text` is valid UTF-8.
    static std::string run(std::string_view text, const vocabulary::wordpiece_rules& rules) {
        wordpiece_normalizer pass(rules);
        pass.out_.reserve(text.size());
        while (!text.empty()) {
            text.remove_prefix(pass.add_visible_ascii(text));
            if (text.empty()) break;
            const utf8_char next = first_char(text);
            pass.add(next.code);
            text.remove_prefix(next.size);
        }
        pass.flush_marks();
        return std::move(pass.out_);
    }

private:
    explicit wordpiece_normalizer(const vocabulary::wordpiece_rules& rules) : rules_(rules) {}

    static bool is_noise(char32_t code) {
        if (code == '\t' || code == '\n' || code == '\r') return false;
        const utf8proc_category_t kind = category_of(code);
        return code == 0xfffd || kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
               kind == UTF8PROC_CATEGORY_CO;
    }

    /// Takes the run that `text` starts with, which needs none of Unicode's tables, and returns its size.
    std::size_t add_visible_ascii(std::string_view text) {
        std::size_t size = 0;
        while (size < text.size() && byte_at(text, size) >= ' ' && byte_at(text, size) < 0x7f) ++size;
        if (size == 0) return 0;
        flush_marks();
        out_.append(text.data(), size);
        if (!rules_.lowercase) return size;
        char* const run = out_.data() + out_.size() - size;
        for (std::size_t i = 0; i < size; ++i)
            run[i] = run[i] >= 'A' && run[i] <= 'Z' ? static_cast<char>(run[i] - 'A' + 'a') : run[i];
        return size;
    }

    void add(char32_t code) {
        if (rules_.clean && is_noise(code)) return;
        if (rules_.clean && is_space(code)) code = ' ';
        const bool spaced = rules_.space_ideographs && is_ideograph(code);
        if (spaced) add_visible_ascii(" ");
        if (rules_.strips_accents())
            add_without_accents(static_cast<utf8proc_int32_t>(code));
        else
            put(static_cast<utf8proc_int32_t>(code));
        if (spaced) out_ += ' ';
    }

    /// Normal form D, less the marks that take no space.
    void add_without_accents(utf8proc_int32_t code) {
        std::array<utf8proc_int32_t, 4> parts{};  // no canonical decomposition is longer
        const auto count = utf8proc_decompose_char(code, parts.data(), std::ssize(parts), UTF8PROC_DECOMPOSE, nullptr);
        for (std::size_t i = 0; i < parts.size() && std::cmp_less(i, count); ++i) {
            const utf8proc_property_t& about = *utf8proc_get_property(parts[i]);
            if (about.combining_class == 0) flush_marks();
            if (about.category == UTF8PROC_CATEGORY_MN) continue;
            if (about.combining_class == 0)
                put(parts[i]);
            else
                marks_.push_back(parts[i]);
        }
    }

    void flush_marks() {
        if (marks_.empty()) return;
        order_marks(marks_.begin(), marks_.end());
        for (const utf8proc_int32_t mark : marks_) put(mark);
        marks_.clear();
    }

    void put(utf8proc_int32_t code) {
        if (rules_.lowercase)
            append_lower_case(out_, code);
        else
            append_code_point(out_, static_cast<char32_t>(code));
    }

    const vocabulary::wordpiece_rules& rules_;
    std::string out_;
    code_points marks_;  // the few that combine and yet take space, until their run ends and they are put in order
};

/// Borrows a checked vocabulary and its index. No word comes out as a control token, other than the unknown one.
class wordpiece {
public:
    wordpiece(const vocabulary& vocab, const piece_index& index)
        : vocab_(&vocab), index_(&index), unknown_(vocab.unknown.value_or(no_token)) {
        const std::string& mark = vocab.wordpiece.continuation;
        vocabulary::piece_list first;
        vocabulary::piece_list later;
        for (token id = 0; has_id(vocab, id); ++id) {
            const std::string_view piece = is_for_words(id) ? piece_of(vocab, id) : "";
            first.push_back(piece);
            later.push_back(piece.starts_with(mark) ? piece.substr(mark.size()) : "");
        }
        first_ = prefix_matcher(std::move(first));
        later_ = prefix_matcher(std::move(later));
    }

    /// Appends the tokens of normalised text.
    void encode(std::string_view text, std::vector<token>& out) const {
        std::size_t start = 0;
        std::size_t characters = 0;
        for (std::size_t at = 0; at < text.size();) {
            if (text[at] >= 'a' && text[at] <= 'z') {  // most bytes
                ++at;
                ++characters;
                continue;
            }
            const utf8_char next = first_char(text.substr(at));
            const bool space = is_space(next.code);
            if (space || is_punctuation(next.code)) {
                encode_word(text.substr(start, at - start), characters, out);
                if (!space) encode_word(text.substr(at, next.size), 1, out);
                start = at + next.size;
                characters = 0;
            } else {
                ++characters;
            }
            at += next.size;
        }
        encode_word(text.substr(start), characters, out);
    }

private:
    [[nodiscard]] bool is_for_words(token id) const {
        const token_type type = type_of(*vocab_, id);
        return index_of(id) < vocab_->wordpiece.own_pieces &&
               (type == token_type::normal || type == token_type::user_defined);
    }

    /// A word that is too long, or has a part that no piece fits, is one unknown token.
    void encode_word(std::string_view word, std::size_t characters, std::vector<token>& out) const {
        if (word.empty()) return;
        if (characters > vocab_->wordpiece.longest_word) return out.push_back(unknown_);
        if (const token whole = index_->find(word); whole != no_token && is_for_words(whole))
            return out.push_back(whole);
        const std::size_t start = out.size();
        for (const prefix_matcher* pieces = &first_; !word.empty(); pieces = &later_) {
            const auto [id, size] = pieces->longest(word);
            if (size == 0) {
                out.resize(start);
                return out.push_back(unknown_);
            }
            out.push_back(static_cast<token>(id));
            word.remove_prefix(size);
        }
    }

    const vocabulary* vocab_;
    const piece_index* index_;
    token unknown_;
    prefix_matcher first_, later_;  // by id: the pieces that start a word, and those that go on, without their mark
};

}  // namespace weft::detail
