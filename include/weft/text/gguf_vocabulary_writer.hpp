// Writes a vocabulary as a GGUF file's `tokenizer.*` keys.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/text/gguf_vocabulary.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// Every way to cut a normal piece into two others, as SentencePiece may join them.
inline std::vector<vocabulary::merge> possible_merges(const vocabulary& vocab, const piece_index& index, token id) {
    std::vector<vocabulary::merge> merges;
    const std::string_view piece = piece_of(vocab, id);
    for (std::size_t cut = 1; cut < piece.size() && type_of(vocab, id) == token_type::normal; ++cut) {
        const token left = index.find(piece.substr(0, cut));
        const token right = left == no_token ? no_token : index.find(piece.substr(cut));
        if (right != no_token) merges.push_back({left, right});
    }
    return merges;
}

/// The vocabulary must be sound. Throws unsupported_error for rules that GGUF has no way to state.
class gguf_vocabulary_writer {
public:
    /// A sentence for each rule that GGUF holds only nearly.
    std::vector<std::string> notes;

    /// Pads the vocabulary to `size` tokens, the model's number.
    gguf_vocabulary_writer(const vocabulary& vocab, std::size_t size, gguf_keys& keys)
        : vocab_(vocab), size_(size), keys_(keys) {
        using enum vocabulary::scheme;
        keys.set("tokenizer.ggml.model", vocab.kind == byte_level      ? "gpt2"
                                         : vocab.kind == sentencepiece ? "llama"
                                                                       : "rwkv");
        write_pieces();
        if (vocab.kind == byte_level) write_splitting(), write_merges();
        if (vocab.kind == sentencepiece) write_sentencepiece();
        write_roles();
        for (const std::string& name : write_generation_defaults(vocab.defaults, keys))
            note(message("there is no key for the generation setting ", name));
        if (std::ranges::any_of(vocab.added, [](const auto& one) { return one.strip_left || one.strip_right; }))
            note("its added tokens will no longer swallow the white space beside them");
        if (!vocab.chat_template.empty())
            keys.set("tokenizer.chat_template", vocab.chat_template);
        else if (vocab.kind == longest_match)
            keys.set("tokenizer.chat_template", "rwkv-world");
    }

private:
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<unsupported_error>(vocab_.source, ": GGUF cannot hold this tokenizer: ", parts...);
    }
    void note(std::string_view change) { notes.push_back(message(vocab_.source, ": in GGUF, ", change)); }

    void write_pieces() {
        std::vector<std::string> pieces(size_);
        std::vector<std::int32_t> types(size_, static_cast<std::int32_t>(token_type::unused));
        std::set<std::string_view> seen;
        for (std::size_t id = 0; id < size_; ++id) {
            const std::string_view piece = id < vocab_.pieces.size() ? vocab_.pieces[id] : "";
            pieces[id] = piece.empty()                                      ? message("[PAD", id, ']')
                         : vocab_.kind == vocabulary::scheme::longest_match ? escape_python_bytes(piece)
                                                                            : std::string(piece);
            if (!piece.empty()) types[id] = static_cast<std::int32_t>(vocab_.types[id]);
            if (!seen.insert(pieces[id]).second)
                refuse("token ", id, " repeats ", excerpt(pieces[id]), ", which llama.cpp does not allow");
        }
        keys_.set("tokenizer.ggml.tokens", pieces);
        keys_.set("tokenizer.ggml.token_type", types);
    }

    void write_splitting() {
        if (vocab_.prefix != vocabulary::space_prefix::none) refuse("it is byte-level, and puts a space before text");
        const gguf_splitting* best = nullptr;
        for (const gguf_splitting& rules : gguf_splittings) {
            std::vector<std::string> patterns{std::string(rules.pattern)};
            if (rules.digits_first) patterns.emplace(patterns.begin(), digit_pattern);
            if (patterns == vocab_.split_patterns && (best == nullptr || rules.nfc == vocab_.nfc)) best = &rules;
        }
        if (best == nullptr) refuse("GGUF has only names for the ways to split text, and none is known for this one");
        if (best->nfc != vocab_.nfc) note(best->nfc ? "text will be put in NFC" : "text will not be put in NFC");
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

    /// A tokenizer.json lists merges in place of scores. A piece scores the higher, the sooner a merge makes it.
    std::vector<float> scores_from_merges() {
        const piece_index index(vocab_.pieces);
        const auto unmerged = -static_cast<float>(vocab_.merges.size());
        std::vector<float> scores(vocab_.pieces.size(), unmerged);
        std::set<std::pair<token, token>> listed;
        for (std::size_t rank = vocab_.merges.size(); rank-- > 0;) {
            const auto [left, right] = vocab_.merges[rank];
            const token id = index.find(message(piece_of(vocab_, left), piece_of(vocab_, right)));
            if (id != no_token) scores[index_of(id)] = -static_cast<float>(rank);
            listed.emplace(left, right);
        }
        std::size_t unlisted = 0;
        for (token id = 0; has_id(vocab_, id); ++id)
            for (const auto& [left, right] : possible_merges(vocab_, index, id))
                unlisted += !listed.contains({left, right});
        if (unlisted > 0)
            note(message("any two pieces that spell a third will join, which adds ", unlisted, " merges"));
        return scores;
    }

    void write_sentencepiece() {
        using enum vocabulary::space_prefix;
        if (vocab_.nfc || !vocab_.split_patterns.empty() || vocab_.ignore_merges)
            refuse("it is SentencePiece's kind, but with NFC, splitting or ignore_merges");
        if (vocab_.prefix != none && vocab_.prefix != always)
            note("a space will be put before all text, also where it starts with one or follows an added token");
        const auto is_sought_late = [&](const vocabulary::added_token& one) {
            return one.normalized && !is_control(type_of(vocab_, one.id));
        };
        if (vocab_.prefix == always && std::ranges::any_of(vocab_.added, is_sought_late))
            note("its user-defined tokens will be found before spaces are marked, which changes the ids beside them");
        std::vector<float> scores = vocab_.scores.empty() ? scores_from_merges() : vocab_.scores;
        scores.resize(size_);
        keys_.set("tokenizer.ggml.pre", "default");
        keys_.set("tokenizer.ggml.scores", scores);
        keys_.set("tokenizer.ggml.add_space_prefix", vocab_.prefix != none);
        if (vocab_.collapse_spaces) keys_.set("tokenizer.ggml.remove_extra_whitespaces", true);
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
        if (others.size() > 2)
            note(message("only 3 of its ", vocab_.stop_tokens.size(), " stop tokens will end a text"));
        others.resize(2, no_token);
        write_role("eot", others[0]);
        write_role("eom", others[1]);
    }

    const vocabulary& vocab_;
    std::size_t size_;
    gguf_keys& keys_;
};

}  // namespace weft::detail
