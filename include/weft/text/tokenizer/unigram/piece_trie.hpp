// Finding every piece that a text starts with.
#pragma once

#include <weft/text/token.hpp>
#include <weft/text/utf8.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A trie of characters, whose edges are all in one flat hash table.
class piece_trie {
public:
    /// Of equal pieces the first counts. One that is not valid UTF-8 is left out, since no text has it.
    void insert(std::string_view piece, token id) {
        if (valid_utf8_size(piece) != piece.size()) return;
        for (std::uint32_t node = 0; !piece.empty();) {
            if (nodes_ * std::size_t{3} > edges_.size() * 2) grow();
            const utf8_char next = first_char(piece);
            edge& place = edges_[locate(node, next.code)];
            if (place.child == 0) place = {node, next.code, nodes_++, no_token};
            node = place.child;
            piece.remove_prefix(next.size);
            if (piece.empty() && place.id == no_token) place.id = id;
        }
    }

    /// Calls visit(id, size) for each piece that valid UTF-8 starts with, from the shortest up.
    template <class Visit>
    void for_each_prefix(std::string_view text, Visit visit) const {
        std::uint32_t node = 0;
        for (std::size_t size = 0; size < text.size();) {
            const utf8_char next = first_char(text.substr(size));
            const edge& found = edges_[locate(node, next.code)];
            if (found.child == 0) return;
            node = found.child;
            size += next.size;
            if (found.id != no_token) visit(found.id, size);
        }
    }

private:
    struct edge {
        std::uint32_t parent = 0;
        char32_t letter = 0;
        std::uint32_t child = 0;  // 0, the root's number, marks a free place
        token id = no_token;      // of the piece that ends at the child
    };

    [[nodiscard]] std::size_t locate(std::uint32_t parent, char32_t letter) const {
        const std::uint64_t mixed = (std::uint64_t{parent} << 21 | letter) * 0x9e3779b97f4a7c15U;
        const std::size_t mask = edges_.size() - 1;
        std::size_t at = mixed >> std::countl_zero(std::uint64_t{mask});
        while (edges_[at].child != 0 && (edges_[at].parent != parent || edges_[at].letter != letter))
            at = (at + 1) & mask;
        return at;
    }

    void grow() {
        const std::vector<edge> old = std::exchange(edges_, std::vector<edge>(edges_.size() * 2));
        for (const edge& one : old)
            if (one.child != 0) edges_[locate(one.parent, one.letter)] = one;
    }

    std::vector<edge> edges_ = std::vector<edge>(16);
    std::uint32_t nodes_ = 1;
};

}  // namespace weft::detail
