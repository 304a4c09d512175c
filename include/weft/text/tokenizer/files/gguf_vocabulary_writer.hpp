// Writes a vocabulary as a GGUF file's `tokenizer.*` keys.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary.hpp>
#include <weft/text/tokenizer/files/merge_order.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// The vocabulary must be sound. Throws unsupported_error for rules that GGUF has no way to state.
class gguf_vocabulary_writer {
public:
    /// A sentence for each rule that GGUF holds only nearly.
    std::vector<std::string> notes;

    /// Pads the vocabulary to `size` tokens, the model's number.
    gguf_vocabulary_writer(const vocabulary& vocab, std::size_t size, gguf_keys& keys)
        : vocab_(vocab), size_(size), keys_(keys) {
        using enum vocabulary::scheme;
        keys.set("tokenizer.ggml.model", gguf_scheme_names[static_cast<std::size_t>(vocab.kind)]);
        write_pieces();
        if (vocab.kind == byte_level) {
            write_splitting();
            write_merges();
        }
        if (vocab.kind == sentencepiece) write_sentencepiece();
        if (vocab.kind == vocabulary::scheme::unigram) write_unigram();
        if (vocab.kind == vocabulary::scheme::wordpiece) write_wordpiece();
        write_roles();
        for (const std::string& name : write_generation_defaults(vocab.defaults, keys))
            note(message("there is no key for the generation setting ", name));
        write_stripping();
        if (vocab.max_length) keys.set(gguf_max_length_key, static_cast<std::uint32_t>(*vocab.max_length));
        if (std::ranges::any_of(vocab.added, &vocabulary::added_token::single_word))
            note("its added tokens will be found inside words too");
        if (vocab.template_bos || vocab.template_eos)
            note("the chat template's start and end tokens will be those that go around plain text");
        if (!vocab.chat_template.empty())
            keys.set("tokenizer.chat_template", vocab.chat_template);
        else if (vocab.kind == longest_match)
            keys.set("tokenizer.chat_template", "rwkv-world");
        if (!vocab.tool_template.empty()) keys.set("tokenizer.chat_template.tool_use", vocab.tool_template);
    }

private:
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<unsupported_error>(vocab_.source, ": GGUF cannot hold this tokenizer: ", parts...);
    }
    void note(std::string_view change) { notes.push_back(message(vocab_.source, ": in GGUF, ", change)); }

    [[nodiscard]] std::string spelling(std::size_t id) const {
        const std::string_view piece = vocab_.pieces[id];
        if (vocab_.kind == vocabulary::scheme::wordpiece)
            return to_gguf_wordpiece(piece, vocab_.types[id], vocab_.wordpiece.continuation);
        return vocab_.kind == vocabulary::scheme::longest_match ? escape_python_bytes(piece) : std::string(piece);
    }

    void write_pieces() {
        std::vector<std::string> pieces(size_);
        std::vector<std::int32_t> types(size_, static_cast<std::int32_t>(token_type::unused));
        std::set<std::string_view> seen;
        for (std::size_t id = 0; id < size_; ++id) {
            const std::string_view piece = id < vocab_.pieces.size() ? vocab_.pieces[id] : "";
            pieces[id] = piece.empty() ? message("[PAD", id, ']') : spelling(id);
            if (!piece.empty()) types[id] = static_cast<std::int32_t>(vocab_.types[id]);
            if (!seen.insert(pieces[id]).second)
                refuse("token ", id, " repeats ", excerpt(pieces[id]), ", which llama.cpp does not allow");
        }
        keys_.set("tokenizer.ggml.tokens", pieces);
        keys_.set("tokenizer.ggml.token_type", types);
    }

    void write_splitting() {
        if (vocab_.prefix != vocabulary::space_prefix::none) refuse("it is byte-level, and puts a space before text");
        const auto likeness = [&](const gguf_splitting& rules) {
            return std::pair{rules.ignore_merges == vocab_.ignore_merges, rules.nfc == vocab_.nfc};
        };
        const gguf_splitting* best = nullptr;
        for (const gguf_splitting& rules : gguf_splittings)
            if (rules.splits_as(vocab_.split_patterns) && (best == nullptr || likeness(rules) > likeness(*best)))
                best = &rules;
        if (best == nullptr) refuse("GGUF has only names for the ways to split text, and none is known for this one");
        if (best->nfc != vocab_.nfc) keys_.set("tokenizer.ggml.normalizer.nfc", vocab_.nfc);
        if (best->ignore_merges != vocab_.ignore_merges)
            note(best->ignore_merges ? "ignore_merges will be on" : "ignore_merges will be off");
        keys_.set("tokenizer.ggml.pre", best->names[0]);
    }

    void write_merges() {
        std::vector<std::string> merges;
        merges.reserve(vocab_.merges.size());
        for (const auto& [left, right] : vocab_.merges) {
            merges.push_back(message(piece_of(vocab_, left), ' ', piece_of(vocab_, right)));
            if (!split_merge(merges.back())) refuse("the merge ", excerpt(merges.back()), " has a space in a piece");
        }
        keys_.set("tokenizer.ggml.merges", merges);
    }

    void note_unlisted_merges() {
        const piece_index index(vocab_.pieces);
        std::set<std::pair<token, token>> listed;
        for (const auto& [left, right] : vocab_.merges) listed.emplace(left, right);
        std::size_t unlisted = 0;
        for (token id = 0; has_id(vocab_, id); ++id)
            for (const auto& [left, right] : possible_merges(vocab_, index, id))
                unlisted += !listed.contains({left, right});
        if (unlisted > 0)
            note(message("any two pieces that spell a third will join, which adds ", unlisted, " merges"));
    }

    void write_sentencepiece() {
        using enum vocabulary::space_prefix;
        if (vocab_.nfc || !vocab_.character_map.empty() || !vocab_.split_patterns.empty() || vocab_.ignore_merges)
            refuse("it is SentencePiece's kind, but with NFC, a character map, splitting or ignore_merges");
        // Older releases of llama.cpp lack the model that has merges, so only the vocabulary that it is for gets it.
        if (vocab_.scores.empty() && vocab_.prefix == none && search_pieces(vocab_, "<|turn>")) return write_merged();
        if (vocab_.prefix != none && vocab_.prefix != always)
            note("a space will be put before all text, also where it starts with one or follows an added token");
        const auto is_sought_late = [&](const vocabulary::added_token& one) {
            return one.normalized && !is_control(type_of(vocab_, one.id));
        };
        if (vocab_.prefix == always && std::ranges::any_of(vocab_.added, is_sought_late))
            note("its user-defined tokens will be found before spaces are marked, which changes the ids beside them");
        if (vocab_.scores.empty()) note_unlisted_merges();
        std::vector<float> scores = vocab_.scores.empty() ? scores_from_merges(vocab_) : vocab_.scores;
        scores.resize(size_);
        keys_.set("tokenizer.ggml.pre", "default");
        keys_.set("tokenizer.ggml.scores", scores);
        keys_.set("tokenizer.ggml.add_space_prefix", vocab_.prefix != none);
        if (vocab_.collapse_spaces) keys_.set("tokenizer.ggml.remove_extra_whitespaces", true);
    }

    void write_merged() {
        keys_.set("tokenizer.ggml.model", gguf_merged_scheme);
        keys_.set("tokenizer.ggml.add_space_prefix", false);
        write_merges();
        if (vocab_.bos && !vocab_.add_bos) note("plain text will get a start token");
    }

    void write_unigram() {
        using enum vocabulary::text_step;
        const auto has = [&](vocabulary::text_step step) { return std::ranges::count(vocab_.text_steps, step) > 0; };
        const bool collapses =
            vocab_.collapse_spaces || vocab_.splits_at_white_space || has(runs_to_space) || has(runs_to_mark);
        const bool prefixed = vocab_.prefix != vocabulary::space_prefix::none;
        if (has(lower)) refuse("it is Unigram, and puts text in lower case");
        if (collapses && !prefixed) refuse("it is Unigram, and collapses spaces but puts none before text");
        if (vocab_.from_tokenizer_json && !vocab_.splits_at_white_space &&
            (has(strip_start) != collapses || has(strip_end) != collapses))
            note(collapses ? "spaces at both ends of a text will be dropped" : "white space will not be stripped");
        std::vector<float> scores = vocab_.scores;
        scores.resize(size_);
        keys_.set("tokenizer.ggml.pre", "default");
        keys_.set("tokenizer.ggml.scores", scores);
        keys_.set("tokenizer.ggml.add_space_prefix", prefixed);
        keys_.set("tokenizer.ggml.remove_extra_whitespaces", collapses);
        if (vocab_.nfc || has(compose)) keys_.set("tokenizer.ggml.normalizer.nfc", true);
        if (const std::string& map = vocab_.character_map; !map.empty())
            keys_.set(gguf_character_map_key, std::vector<std::uint8_t>(map.begin(), map.end()));
        if (vocab_.cuts_start) note("a text that is too long will lose its end, not its start");
        if (!vocab_.pair_layout.empty() && vocab_.pair_layout != doubly_separated_pair())
            note("a pair will be joined as <s> first </s> second </s>, with one token type");
        keys_.set("tokenizer.ggml.add_sep_token", vocab_.pair_layout == doubly_separated_pair());
        write_role("seperator", vocab_.eos.value_or(no_token));
        write_role("padding", search_pieces(vocab_, "<pad>").value_or(no_token));
    }

    /// Where each word gets one space anyway, it is the same whether a token swallows those beside it.
    void write_stripping() {
        if (vocab_.splits_at_white_space) return;
        std::vector<token> ids;
        for (const vocabulary::added_token& one : vocab_.added)
            if (one.strip_right) ids.push_back(one.id);
        if (!ids.empty()) keys_.set(gguf_stripping_key, ids);
        if (std::ranges::any_of(vocab_.added, &vocabulary::added_token::strip_left))
            note("its added tokens will no longer swallow the white space before them");
        else if (!ids.empty())
            note("llama.cpp will not let its added tokens swallow the white space after them, as weft does");
    }

    void write_wordpiece() {
        const vocabulary::wordpiece_rules& rules = vocab_.wordpiece;
        const vocabulary::wordpiece_rules usual;
        if (!vocab_.add_bos || !vocab_.add_eos) refuse("it is WordPiece with no token on each side of a text");
        if (rules.continuation.empty()) refuse("it is WordPiece with no mark for the pieces that go on with a word");
        if (!rules.clean) note("control characters will be dropped");
        if (!rules.space_ideographs) note("each Han character will be a word");
        if (rules.longest_word != usual.longest_word)
            note(message("a word will be unknown past ", usual.longest_word, " characters, not ", rules.longest_word));
        if (vocab_.cuts_start) note("a text that is too long will lose its end, not its start");
        keys_.set("tokenizer.ggml.add_sep_token", false);  // or llama.cpp puts two separators between a pair
        if (vocab_.pair_layout != separated_pair()) note("a pair will be joined as [CLS] first [SEP] second [SEP]");
        if (std::ranges::count(vocab_.types, token_type::user_defined) > 0)
            note("its added tokens will be sought in normalised text, and by llama.cpp only where a word starts");
        keys_.set("tokenizer.ggml.pre", "default");
        keys_.set("tokenizer.ggml.normalizer.lowercase", rules.lowercase);
        keys_.set("tokenizer.ggml.normalizer.strip_accents", rules.strips_accents());
        write_role("seperator", vocab_.eos.value_or(no_token));
        // Without these keys llama.cpp assumes ids, which may be those of words or past the end.
        const token stand_in = vocab_.unknown.value_or(no_token);
        write_role("padding", search_pieces(vocab_, rules.pad).value_or(stand_in));
        write_role("mask", search_pieces(vocab_, rules.mask).value_or(stand_in));
    }

    void write_role(std::string_view role, token id) {
        if (id != no_token) keys_.set(message("tokenizer.ggml.", role, "_token_id"), static_cast<std::uint32_t>(id));
    }

    void write_roles() {
        write_role("bos", vocab_.bos.value_or(no_token));
        write_role("eos", vocab_.eos.value_or(no_token));
        write_role("unknown", vocab_.unknown.value_or(no_token));
        keys_.set("tokenizer.ggml.add_bos_token", vocab_.add_bos);
        keys_.set("tokenizer.ggml.add_eos_token", vocab_.add_eos);
        std::vector<token> others = vocab_.stop_tokens;
        std::erase(others, vocab_.eos.value_or(no_token));
        if (vocab_.kind == vocabulary::scheme::longest_match) others = {piece_index(vocab_.pieces).find("\n\n")};
        // There are two more keys. Tokens that are known by their spelling need none.
        const std::vector<token> spelled = spelled_ends(vocab_).without_keys();
        const auto needs_key = [&](token id) { return std::ranges::count(spelled, id) == 0; };
        const auto needed = std::stable_partition(others.begin(), others.end(), needs_key) - others.begin();
        if (needed > 2)
            note(message(needed - 2, " of its ", vocab_.stop_tokens.size(), " stop tokens will not end a text"));
        others.resize(2, no_token);
        write_role("eot", others[0]);
        write_role("eom", others[1]);
    }

    const vocabulary& vocab_;
    std::size_t size_;
    gguf_keys& keys_;
};

}  // namespace weft::detail
