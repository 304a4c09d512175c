// Adds, renames and flags a vocabulary's tokens, as the configs beside a tokenizer do.
#pragma once

#include <weft/text/tokenizer/files/loading.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

/// Types and flags change at once, and spellings at finish(). Most configs only repeat their tokenizer's added tokens,
/// which costs no pass over the pieces.
class token_editor {
public:
    explicit token_editor(vocabulary& vocab) : vocab_(vocab) {
        for (std::size_t place = 0; place < vocab.added.size(); ++place) {
            const token id = vocab.added[place].id;
            places_[id] = place;
            ids_.emplace(piece_of(vocab, id), id);
        }
    }

    [[nodiscard]] std::optional<token> find(std::string_view piece) {
        if (const auto found = ids_.find(piece); found != ids_.end()) return found->second;
        if (!index_) index_.emplace(vocab_.pieces);
        const token id = index_->find(piece);
        if (piece.empty() || id == no_token || spellings_.contains(id)) return std::nullopt;
        return id;
    }

    /// Whether no token has the id yet.
    [[nodiscard]] bool is_free(token id) const {
        return index_of(id) >= vocab_.types.size() || type_of(vocab_, id) == token_type::unused;
    }

    /// How the token is matched, or null if it is not an added one. The pointer lasts until the next mark().
    [[nodiscard]] const vocabulary::added_token* matching(token id) const {
        const auto found = places_.find(id);
        return found == places_.end() ? nullptr : &vocab_.added[found->second];
    }

    /// Gives an id a spelling that no token has, in place of any that it had.
    void spell(token id, std::string_view piece) {
        if (const auto earlier = spellings_.find(id); earlier != spellings_.end()) ids_.erase(earlier->second);
        if (has_id(vocab_, id)) ids_.erase(std::string(piece_of(vocab_, id)));
        if (index_of(id) >= vocab_.types.size()) vocab_.types.resize(index_of(id) + 1, token_type::unused);
        vocab_.types[index_of(id)] = token_type::normal;
        spellings_[id] = piece;
        ids_.emplace(piece, id);
    }

    /// The same for the id after the last.
    token append(std::string_view piece) {
        const auto id = static_cast<token>(vocab_.types.size());
        spell(id, piece);
        return id;
    }

    /// Makes a token an added one. A control token stays one, and a byte stays a byte.
    void mark(const vocabulary::added_token& added, token_type type) {
        token_type& held = vocab_.types[index_of(added.id)];
        if (held == token_type::byte) return;
        if (!is_control(held)) held = type;
        const auto [place, is_new] = places_.emplace(added.id, vocab_.added.size());
        if (is_new) vocab_.added.emplace_back();
        vocab_.added[place->second] = added;
    }

    /// Throws file_error if a few tokens claim a huge vocabulary. The editor is of no use afterwards.
    void finish() {
        if (spellings_.empty()) return;
        piece_draft pieces;
        for (std::size_t id = 0; id < vocab_.pieces.size(); ++id) pieces.set(id, vocab_.pieces[id], vocab_.types[id]);
        for (const auto& [id, piece] : spellings_) pieces.set(index_of(id), piece, type_of(vocab_, id));
        pieces.store(vocab_);
    }

private:
    vocabulary& vocab_;
    std::map<std::string, token, std::less<>> ids_;  // of the tokens that were added from the start, or spelled since
    std::map<token, std::size_t> places_;            // in vocab_.added
    std::map<token, std::string> spellings_;         // the new ones
    std::optional<piece_index> index_;
};

}  // namespace weft::detail
