// A tokenizer as plain data: what every loader fills in, and all that a writer needs.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/text/generation_defaults.hpp>
#include <weft/text/token.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Pieces, and the rules that cut text into them. A `tokenizer` checks one and makes it usable.
struct vocabulary {
    /// How pieces are spelled, and how a word is cut into them.
    enum class scheme : std::uint8_t {
        byte_level,     ///< BPE over bytes, each spelled as one printable character (a space is U+0120), as in GPT-2
        sentencepiece,  ///< BPE over characters, with U+2581 for a space and `<0xNN>` for a byte
        longest_match,  ///< raw bytes, and always the longest piece that fits, as in RWKV World
        wordpiece,      ///< the longest piece that fits, with a mark such as `##` before those that go on with a word
        unigram,        ///< the pieces with the highest sum of scores, spelled as for `sentencepiece`
    };

    /// What a token is for. The numbers are those of GGUF and SentencePiece.
    enum class token_type : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

    /// Where a space is put before text. A stretch is the text between two added tokens.
    enum class space_prefix : std::uint8_t {
        none,
        always,            ///< before every stretch
        if_missing,        ///< before every stretch that does not start with one
        first_if_missing,  ///< only at the very start, and only if the text does not start with one
    };

    /// A normaliser of a tokenizer.json for Unigram. A run is two or more spaces.
    enum class text_step : std::uint8_t {
        map_characters,
        compose,
        lower,
        strip_start,
        strip_end,
        runs_to_space,
        runs_to_mark
    };

    /// Strings stored end to end.
    class piece_list {
    public:
        [[nodiscard]] std::size_t size() const { return ends_.size(); }
        [[nodiscard]] std::string_view operator[](std::size_t i) const {
            const std::size_t start = i == 0 ? 0 : ends_[i - 1];
            return {bytes_.data() + start, ends_[i] - start};
        }
        /// Throws value_error once the list would pass 4 GiB.
        void push_back(std::string_view piece) {
            if (piece.size() > std::numeric_limits<std::uint32_t>::max() - bytes_.size())
                fail<value_error>("vocabulary: the pieces take more than 4 GiB");
            bytes_ += piece;
            ends_.push_back(static_cast<std::uint32_t>(bytes_.size()));
        }
        bool operator==(const piece_list&) const = default;

    private:
        std::string bytes_;
        std::vector<std::uint32_t> ends_;
    };

    /// Two neighbours that join into the piece with both their spellings.
    struct merge {
        token left = 0, right = 0;
        bool operator==(const merge&) const = default;
    };

    /// A token that is cut out of the text whole, before splitting. Its piece is its plain text.
    struct added_token {
        token id = 0;
        bool normalized = false;   ///< looked for after normalising, not before
        bool strip_left = false;   ///< swallows the white space before it
        bool strip_right = false;  ///< swallows the white space after it
        bool single_word = false;  ///< not found next to a letter, a digit or an underscore
        bool operator==(const added_token&) const = default;
    };

    /// A pattern cuts text into its matches and the gaps between them. Those that are kept are words.
    struct split_rule {
        enum class parts : std::uint8_t { all, matches, gaps };
        std::string pattern;
        parts kept = parts::all;
        bool operator==(const split_rule&) const = default;
    };

    /// The settings of scheme::wordpiece.
    struct wordpiece_rules {
        bool clean = true;             ///< control characters and U+FFFD go, and all white space becomes spaces
        bool space_ideographs = true;  ///< each Han character is a word
        bool lowercase = true;
        std::optional<bool> strip_accents;  ///< if not set, it goes with `lowercase`
        std::string continuation = "##";
        std::size_t longest_word = 100;              ///< in characters; a longer one is unknown
        std::size_t own_pieces = limits::tokens;     ///< ids from here on were added, and are never part of a word
        bool joins_punctuation = true;               ///< decoding puts no space before a full stop and the like
        std::string pad = "[PAD]", mask = "[MASK]";  ///< only other programs use these

        [[nodiscard]] bool strips_accents() const { return strip_accents.value_or(lowercase); }
        bool operator==(const wordpiece_rules&) const = default;
    };

    /// One part of a model's input, and the token type that it gets.
    struct input_part {
        enum class content : std::uint8_t { bos, eos, first_text, second_text };
        content is = content::first_text;
        token type = 0;

        [[nodiscard]] bool is_text() const { return is == content::first_text || is == content::second_text; }
        bool operator==(const input_part&) const = default;
    };

    std::string source;  ///< the file that this came from, for messages
    scheme kind = scheme::byte_level;
    piece_list pieces;               ///< by id
    std::vector<token_type> types;   ///< by id
    std::vector<float> scores;       ///< by id, for Unigram or if neighbours join highest score first; otherwise empty
    std::vector<merge> merges;       ///< in the order of joining, if there are no scores
    std::vector<added_token> added;  ///< control and unknown ones are found only on request

    bool nfc = false;              ///< text is first put in Unicode normal form C
    std::string character_map;     ///< SentencePiece's precompiled one, or empty
    bool collapse_spaces = false;  ///< runs of spaces shrink to one, and those at the ends go
    space_prefix prefix = space_prefix::none;
    std::vector<split_rule> split_patterns;  ///< applied in turn
    bool ignore_merges = false;              ///< a word that is a piece is one token, whatever the merges say
    bool fuse_unknown = false;               ///< a run of unknown characters gives one unknown token
    wordpiece_rules wordpiece;

    bool from_tokenizer_json = false;    ///< of Unigram: it is run as the `tokenizers` library does, by these two
    std::vector<text_step> text_steps;   ///< applied in turn
    bool splits_at_white_space = false;  ///< all white space goes, and each word is a stretch

    std::vector<input_part> pair_layout;    ///< how two texts make one input, or empty if the files do not say
    std::optional<std::size_t> max_length;  ///< the most tokens that an input should have
    bool cuts_start = false;                ///< a text that is too long loses its start, and not its end

    std::optional<token> bos, eos;
    std::optional<token> template_bos, template_eos;  ///< what a chat template means by those, where that differs
    std::optional<token> unknown;  ///< stands for a character with no piece; without it, such a character is dropped
    bool add_bos = false, add_eos = false;  ///< whether the model expects plain text to start and end with them
    bool has_post_processor = false;        ///< a tokenizer.json has settled those two, and no config changes them
    std::vector<token> stop_tokens;         ///< every id that ends a text, `eos` among them
    std::string chat_template;              ///< Jinja source, or empty
    std::string tool_template;              ///< the one named "tool_use", for a conversation with tools, or empty
    generation_defaults defaults;

    bool operator==(const vocabulary&) const = default;
};

using token_type = vocabulary::token_type;

// The largest vocabularies in use have about 260,000 tokens, 900,000 merges and pieces of 1 KiB.

inline std::size_t index_of(token id) { return static_cast<std::size_t>(id); }
inline std::string_view piece_of(const vocabulary& vocab, token id) { return vocab.pieces[index_of(id)]; }
inline token_type type_of(const vocabulary& vocab, token id) { return vocab.types[index_of(id)]; }
inline bool has_id(const vocabulary& vocab, token id) { return id >= 0 && index_of(id) < vocab.pieces.size(); }

/// Whether pieces spell a space as U+2581.
inline bool marks_spaces(const vocabulary& vocab) {
    return vocab.kind == vocabulary::scheme::sentencepiece || vocab.kind == vocabulary::scheme::unigram;
}

/// Whether its rules are SentencePiece's own, and not those of the `tokenizers` library.
inline bool follows_sentencepiece(const vocabulary& vocab) {
    return !vocab.scores.empty() && !vocab.from_tokenizer_json;
}

/// The first token with this spelling, by a pass over all.
inline std::optional<token> search_pieces(const vocabulary& vocab, std::string_view piece) {
    for (std::size_t id = 0; id < vocab.pieces.size() && !piece.empty(); ++id)
        if (vocab.pieces[id] == piece) return static_cast<token>(id);
    return std::nullopt;
}

/// One text, and the tokens that go around it.
inline std::vector<vocabulary::input_part> single_layout(const vocabulary& vocab) {
    using enum vocabulary::input_part::content;
    std::vector<vocabulary::input_part> parts;
    if (vocab.add_bos) parts.push_back({bos});
    parts.push_back({first_text});
    if (vocab.add_eos) parts.push_back({eos});
    return parts;
}

/// `[CLS] first [SEP] second [SEP]`, in which the last two have type 1.
inline std::vector<vocabulary::input_part> separated_pair() {
    using enum vocabulary::input_part::content;
    return {{bos, 0}, {first_text, 0}, {eos, 0}, {second_text, 1}, {eos, 1}};
}

/// `<s> first </s> </s> second </s>`, as RoBERTa has it, in which all have type 0.
inline std::vector<vocabulary::input_part> doubly_separated_pair() {
    using enum vocabulary::input_part::content;
    return {{bos}, {first_text}, {eos}, {eos}, {second_text}, {eos}};
}

/// The number of tokens before those that only pad the vocabulary. It is at least 1 unless there are none.
inline std::size_t used_tokens(const vocabulary& vocab) {
    std::size_t count = vocab.types.size();
    while (count > 1 && vocab.types[count - 1] == token_type::unused) --count;
    return count;
}

/// Whether plain text must never spell a token of this type.
inline bool is_control(token_type type) { return type == token_type::control || type == token_type::unknown; }

/// The type of a token that its file calls special. One character is not protected, since text would lose it.
inline token_type special_type(std::string_view piece) {
    return piece.size() == 1 ? token_type::user_defined : token_type::control;
}

inline void add_stop_token(std::vector<token>& stops, token id) {
    for (const token stop : stops)
        if (stop == id) return;
    stops.push_back(id);
}

}  // namespace weft::detail
