// Finding a piece's id from its spelling, in one flat hash table.
#pragma once

#include <weft/text/tokenizer/vocabulary.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Borrows the pieces, and knows those that were there when it was made. Of equal pieces it finds the first.
class piece_index {
public:
    explicit piece_index(const vocabulary::piece_list& pieces)
        : pieces_(&pieces), slots_(std::bit_ceil(pieces.size() * 3 / 2 + 1)) {
        for (std::size_t id = 0; id < pieces.size(); ++id) {
            const std::size_t hash = std::hash<std::string_view>{}(pieces[id]);
            slot& place = slots_[locate(pieces[id], hash)];
            if (place.id == no_token) place = {static_cast<token>(id), check_of(hash)};
        }
    }

    /// The id, or no_token.
    [[nodiscard]] token find(std::string_view piece) const {
        return slots_[locate(piece, std::hash<std::string_view>{}(piece))].id;
    }

private:
    struct slot {
        token id = no_token;
        std::uint32_t check = 0;  // the hash's high half, which saves reading pieces that cannot be equal
    };

    static std::uint32_t check_of(std::size_t hash) { return static_cast<std::uint32_t>(hash >> 32); }

    [[nodiscard]] std::size_t locate(std::string_view piece, std::size_t hash) const {
        const std::size_t mask = slots_.size() - 1;
        for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
            const slot& place = slots_[at];
            if (place.id == no_token || (place.check == check_of(hash) && (*pieces_)[index_of(place.id)] == piece))
                return at;
        }
    }

    const vocabulary::piece_list* pieces_;
    std::vector<slot> slots_;
};

}  // namespace weft::detail
