// SentencePiece's scores and a list of merges are two ways to say which neighbours join first. Each gives the other.
#pragma once

#include <weft/core/error.hpp>
#include <weft/text/tokenizer/piece_index.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace weft::detail {

/// Every way to cut a piece into two others, as SentencePiece may join them. A user-defined piece is cut out of the
/// text before that, unless it holds a space mark, which the text spells as a space.
inline std::vector<vocabulary::merge> possible_merges(const vocabulary& vocab, const piece_index& index, token id) {
    std::vector<vocabulary::merge> merges;
    const std::string_view piece = piece_of(vocab, id);
    const token_type type = type_of(vocab, id);
    const bool joinable = type == token_type::normal ||
                          (type == token_type::user_defined && piece.find(space_mark) != std::string_view::npos);
    for (std::size_t cut = 1; cut < piece.size() && joinable; ++cut) {
        const token left = index.find(piece.substr(0, cut));
        const token right = left == no_token ? no_token : index.find(piece.substr(cut));
        if (right != no_token) merges.push_back({left, right});
    }
    return merges;
}

/// SentencePiece joins the pair that makes the highest score, and on a tie the leftmost, which is the longest so far.
inline std::vector<vocabulary::merge> merges_from_scores(const vocabulary& vocab) {
    const piece_index index(vocab.pieces);
    std::multimap<std::tuple<float, std::size_t, std::size_t>, vocabulary::merge, std::greater<>> ranked;
    for (token id = 0; has_id(vocab, id); ++id)
        for (const auto& pair : possible_merges(vocab, index, id))
            ranked.insert(
                {{vocab.scores[index_of(id)], piece_of(vocab, pair.left).size(), piece_of(vocab, pair.right).size()},
                 pair});
    std::vector<vocabulary::merge> merges;
    merges.reserve(ranked.size());
    for (const auto& entry : ranked) merges.push_back(entry.second);
    return merges;
}

/// A piece scores the higher, the sooner a merge makes it.
inline std::vector<float> scores_from_merges(const vocabulary& vocab) {
    const piece_index index(vocab.pieces);
    std::vector<float> scores(vocab.pieces.size(), -static_cast<float>(vocab.merges.size()));
    for (std::size_t rank = vocab.merges.size(); rank-- > 0;) {
        const auto [left, right] = vocab.merges[rank];
        const token id = index.find(message(piece_of(vocab, left), piece_of(vocab, right)));
        if (id != no_token) scores[index_of(id)] = -static_cast<float>(rank);
    }
    return scores;
}

/// Whether all ordinary pieces have one score, which then says nothing of their order.
inline bool has_flat_scores(const vocabulary& vocab) {
    std::optional<float> first;
    for (std::size_t id = 0; id < vocab.scores.size(); ++id) {
        if (vocab.types[id] != token_type::normal) continue;
        first = first.value_or(vocab.scores[id]);
        if (vocab.scores[id] != *first) return false;
    }
    return true;
}

/// SentencePiece numbers its pieces in the order that they join. Llama's and Mistral's runs of spaces join last.
inline std::vector<float> scores_from_ids(const vocabulary& vocab) {
    std::vector<float> scores(vocab.pieces.size());
    for (std::size_t id = 0; id < scores.size(); ++id) {
        std::string_view rest = vocab.pieces[id];
        while (rest.starts_with(space_mark)) rest.remove_prefix(space_mark.size());
        scores[id] = -static_cast<float>(rest.empty() ? scores.size() : id);
    }
    return scores;
}

}  // namespace weft::detail
