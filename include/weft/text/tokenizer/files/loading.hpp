// What the loaders share: collecting pieces that come in any order, and reading merges.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// Pieces by id. Ids that are never given become unused tokens.
class piece_draft {
public:
    /// One more than the highest id so far.
    [[nodiscard]] std::size_t size() const { return places_.size(); }

    /// The piece that has this id so far.
    [[nodiscard]] std::optional<std::string_view> at(std::size_t id) const {
        if (id >= places_.size() || places_[id].type == token_type::unused) return std::nullopt;
        return given_[places_[id].index];
    }

    /// `id` is under limits::tokens.
    void set(std::size_t id, std::string_view piece, token_type type) {
        if (id >= places_.size()) places_.resize(id + 1);
        places_[id] = {static_cast<std::uint32_t>(given_.size()), type};
        given_.push_back(piece);
    }

    /// Replaces the vocabulary's pieces and types. Throws file_error if a few pieces claim a huge vocabulary.
    void store(vocabulary& vocab) const {
        if (places_.size() > given_.size() + limits::skipped_ids)
            fail<file_error>(vocab.source, ": has ", given_.size(), " tokens with ids up to ", places_.size() - 1,
                             ", but may skip at most ", limits::skipped_ids, " ids");
        vocab.pieces = {};
        vocab.types.clear();
        for (std::size_t id = 0; id < places_.size(); ++id) {
            vocab.pieces.push_back(at(id).value_or(""));
            vocab.types.push_back(places_[id].type);
        }
        if (!vocab.scores.empty()) vocab.scores.resize(places_.size());
    }

private:
    struct place {
        std::uint32_t index = 0;  // in given_
        token_type type = token_type::unused;
    };
    vocabulary::piece_list given_;
    std::vector<place> places_;
};

/// The two sides of a merge that is written "left right".
inline std::optional<std::pair<std::string_view, std::string_view>> split_merge(std::string_view both) {
    const std::size_t space = both.find(' ');
    if (space == std::string_view::npos || space != both.rfind(' ')) return std::nullopt;
    return std::pair{both.substr(0, space), both.substr(space + 1)};
}

/// Appends a merge of two pieces, from the list that the file calls `field`. Throws file_error if either is missing.
inline void add_merge(vocabulary& vocab, const piece_index& index, std::string_view left, std::string_view right,
                      std::string_view field) {
    const auto id_of = [&](std::string_view piece) {
        const token id = index.find(piece);
        if (id == no_token)
            fail<file_error>(vocab.source, ": ", field, '[', vocab.merges.size(), "] uses ", excerpt(piece),
                             ", which is not a token");
        return id;
    };
    vocab.merges.push_back({id_of(left), id_of(right)});
}

}  // namespace weft::detail
