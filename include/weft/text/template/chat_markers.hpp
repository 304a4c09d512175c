// Finds the tokens that give a conversation its structure, which no message may spell.
#pragma once

#include <weft/text/template/chat_layouts.hpp>
#include <weft/text/tokenizer/encoder.hpp>
#include <weft/text/tokenizer/spelling.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The markers that plain text could become, since the vocabulary does not flag them as control tokens. Sorted.
/// They are the start and stop tokens, those of every layout, and any added token that is spelled <|like this|>.
inline std::vector<token> unflagged_markers(const encoder& words) {
    const vocabulary& vocab = words.vocab();
    std::vector<token> ids = vocab.stop_tokens;
    for (const auto& role : {vocab.bos, vocab.eos, vocab.template_bos})
        if (role) ids.push_back(*role);
    for (const std::string_view piece : chat_layout_marks)
        if (const token id = words.index().find(piece); id != no_token) ids.push_back(id);
    for (const auto& added : vocab.added)
        if (is_barred_marker(piece_of(vocab, added.id))) ids.push_back(added.id);
    const auto is_unflagged_marker = [&](token id) {
        const std::string_view piece = piece_of(vocab, id);
        if (is_control(type_of(vocab, id)) || !is_bracketed(piece) || valid_utf8_size(piece) != piece.size())
            return false;
        if (type_of(vocab, id) == token_type::user_defined) return true;
        std::vector<token> spelled;
        words.encode(piece, {}, spelled);
        return !spelled.empty() && spelled.back() == id;
    };
    std::erase_if(ids, [&](token id) { return !is_unflagged_marker(id); });
    std::sort(ids.begin(), ids.end());
    return ids;
}

}  // namespace weft::detail
