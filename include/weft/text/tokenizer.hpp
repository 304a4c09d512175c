// Text to tokens and back.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/linkage.hpp>
#include <weft/text/generation_defaults.hpp>
#include <weft/text/token.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

class tokenizer;

namespace detail {
class encoder;
inline const encoder& encoder_of(const tokenizer& words);
inline const vocabulary& vocabulary_of(const tokenizer& words);

/// Whether encoding puts a space before a text, which decoding then drops.
inline bool adds_first_space(const vocabulary& vocab) {
    return marks_spaces(vocab) && vocab.prefix != vocabulary::space_prefix::none;
}

/// Appends the bytes that a token stands for, in any scheme but WordPiece.
inline void append_token_bytes(std::string& bytes, const vocabulary& vocab, token id) {
    const std::string_view piece = piece_of(vocab, id);
    const token_type type = type_of(vocab, id);
    if (type == token_type::byte)
        bytes += static_cast<char>(byte_of_piece(piece).value_or(0));
    else if (marks_spaces(vocab) && !is_control(type))
        append_replaced(bytes, piece, space_mark, " ");
    else if (vocab.kind == vocabulary::scheme::byte_level && type == token_type::normal)
        append_byte_level_bytes(bytes, piece);
    else
        bytes += piece;
}
}  // namespace detail

/// How `tokenizer::encode` treats special tokens.
struct encode_options {
    /// Add the start and end tokens that the model expects around plain text. Neither is ever doubled.
    bool add_special = false;
    /// Let text that spells a control token, such as `<|im_end|>`, become it. Never set this for a user's text.
    bool parse_control = false;
};

/// How `tokenizer::decode` and `stream_decoder` write tokens.
struct decode_options {
    /// Write control tokens as they are spelled. Otherwise they give no text.
    bool show_control = false;
    /// The tokens follow earlier text, so a first space is real and not the one that encoding puts in front.
    bool continuation = false;
    /// Control tokens to write even without `show_control`, such as `chat_format::shown_tokens()`.
    std::vector<token> shown{};
};

/// The input of an encoder.
struct encoded_text {
    std::vector<token> tokens;
    /// For each token, the type that tells the model which text of a pair it belongs to.
    std::vector<token> types;
    /// Whether any of the text was left out.
    bool cut = false;
};

/// Made by `open_tokenizer`. Immutable: copies share their tables, and any number of threads may use one.
class tokenizer {
public:
    /// Internal. Throws file_error for a vocabulary that contradicts itself, or unsupported_error.
    WEFT_API explicit tokenizer(detail::vocabulary vocab);

    /// One more than the highest id in use. Ids from here on are padding, even those that the vocabulary lists.
    [[nodiscard]] std::size_t size() const { return size_; }

    /// The token that starts a text, and the one that ends it, if there are such.
    [[nodiscard]] std::optional<token> bos() const { return vocab_->bos; }
    [[nodiscard]] std::optional<token> eos() const { return vocab_->eos; }

    /// Whether the model expects plain text to start with bos().
    [[nodiscard]] bool adds_bos() const { return vocab_->add_bos; }

    /// Every id that ends a text, eos() among them.
    [[nodiscard]] const std::vector<token>& stop_tokens() const { return vocab_->stop_tokens; }

    /// The model's own settings for generating text.
    [[nodiscard]] const generation_defaults& defaults() const { return vocab_->defaults; }

    /// A token as its vocabulary spells it: "Ġthe" or "▁the" for " the", and raw bytes in RWKV World. The view lasts as
    /// long as the tokenizer. Throws value_error for an id outside the vocabulary.
    [[nodiscard]] std::string_view piece(token id) const {
        const detail::vocabulary& vocab = *vocab_;
        if (!detail::has_id(vocab, id))
            detail::fail<value_error>("there is no token ", id, "; ids run from 0 to ", vocab.pieces.size() - 1);
        return detail::piece_of(vocab, id);
    }

    /// The bytes that a token stands for, which may be part of a character: " the" for "Ġthe". A control token gives
    /// its spelling, and so does WordPiece. Throws as piece() does.
    [[nodiscard]] std::string bytes(token id) const {
        static_cast<void>(piece(id));
        std::string text;
        detail::append_token_bytes(text, *vocab_, id);
        return text;
    }

    /// The reverse of piece(), if a token has that spelling.
    [[nodiscard]] WEFT_API std::optional<token> find(std::string_view piece) const;

    /// Takes time linear in the text's length. Throws value_error unless the text is valid UTF-8 of at most 1 GiB.
    [[nodiscard]] WEFT_API std::vector<token> encode(std::string_view text, const encode_options& options = {}) const;

    /// A text between its start and end tokens, cut so that there are at most `most` in all. Text never becomes a
    /// control token. Throws as encode does, and value_error if `most` leaves no room for the start and end tokens.
    [[nodiscard]] WEFT_API encoded_text encode_cut(std::string_view text, std::size_t most) const;

    /// The same for two texts that make one input, such as a query and a document. The longer one is cut first. Also
    /// throws unsupported_error if the tokenizer's files do not say how a pair is joined.
    [[nodiscard]] WEFT_API encoded_text encode_pair(std::string_view first, std::string_view second,
                                                    std::size_t most) const;

    /// The most tokens that the tokenizer's files allow an input, if they set a limit. Only the caller applies it.
    [[nodiscard]] std::optional<std::size_t> max_length() const { return vocab_->max_length; }

    /// Valid UTF-8, with U+FFFD for bytes that form no character. Throws value_error for an id outside the vocabulary.
    [[nodiscard]] std::string decode(std::span<const token> ids, const decode_options& options = {}) const;

private:
    friend const detail::encoder& detail::encoder_of(const tokenizer& words);
    friend const detail::vocabulary& detail::vocabulary_of(const tokenizer& words);
    std::shared_ptr<const detail::encoder> encoder_;
    const detail::vocabulary* vocab_;  // the encoder's
    std::size_t size_;
};

inline const detail::encoder& detail::encoder_of(const tokenizer& words) { return *words.encoder_; }
inline const detail::vocabulary& detail::vocabulary_of(const tokenizer& words) { return *words.vocab_; }

/// Decodes a token at a time, and never splits a character. All its results, joined, equal tokenizer::decode's.
class stream_decoder {
public:
    explicit stream_decoder(tokenizer source, const decode_options& options = {})
        : tokenizer_(std::move(source)),
          shown_(options.shown),
          show_control_(options.show_control),
          follows_text_(options.continuation),
          drops_space_(!options.continuation && detail::adds_first_space(vocab())) {}

    /// The characters that this token completes, which may be none. The view lasts until the next call.
    /// Throws value_error for an id outside the vocabulary.
    std::string_view push(token id) {
        append_bytes(id);
        if (drops_space_ && !pending_.empty()) {
            if (pending_.front() == ' ') pending_.erase(0, 1);
            drops_space_ = pending_.empty() && vocab().collapse_spaces;
        }
        text_.clear();
        pending_.erase(0, detail::append_repaired(text_, pending_));
        return text_;
    }

    /// Ends the text: U+FFFD if it stopped inside a character, and otherwise nothing.
    std::string_view finish() {
        const bool cut_short = !pending_.empty();
        pending_.clear();
        return cut_short ? detail::replacement_char : std::string_view();
    }

private:
    using scheme = detail::vocabulary::scheme;

    [[nodiscard]] const detail::vocabulary& vocab() const { return detail::vocabulary_of(tokenizer_); }

    void append_bytes(token id) {
        const std::string_view piece = tokenizer_.piece(id);
        const auto type = detail::type_of(vocab(), id);
        if (type == detail::token_type::unused) return;
        if (detail::is_control(type) && !show_control_ && std::ranges::find(shown_, id) == shown_.end()) return;
        if (vocab().kind == scheme::wordpiece)
            append_word_part(piece);
        else
            detail::append_token_bytes(pending_, vocab(), id);
    }

    /// WordPiece keeps no white space, so one space goes between words. A first piece is written as it is spelled.
    void append_word_part(std::string_view piece) {
        const detail::vocabulary::wordpiece_rules& rules = vocab().wordpiece;
        if (std::exchange(follows_text_, true)) {
            if (piece.starts_with(rules.continuation))
                piece.remove_prefix(rules.continuation.size());
            else if (!rules.joins_punctuation || !detail::clings_to_word(piece))
                pending_ += ' ';
        }
        pending_ += piece;
    }

    tokenizer tokenizer_;
    std::vector<token> shown_;
    bool show_control_, follows_text_, drops_space_;
    std::string pending_;  // between calls, the first bytes of an unfinished character
    std::string text_;
};

inline std::string tokenizer::decode(std::span<const token> ids, const decode_options& options) const {
    stream_decoder stream(*this, options);
    std::string text;
    for (const token id : ids) text += stream.push(id);
    text += stream.finish();
    return text;
}

}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/text/definitions/tokenizer.hpp>
#endif
