// Tells which tokens give a template's prompts their structure, and where the template itself wrote them.
#pragma once

#include <weft/text/template/chat_markers.hpp>
#include <weft/text/template/jinja/marked_text.hpp>
#include <weft/text/tokenizer/prefix_matcher.hpp>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// Whether an added token that a template writes is taken for a marker. Words and white space are not. Nor are the tags
/// of reasoning and of calls, which a model writes within a reply, and must read again as it wrote them.
inline bool may_mark_turn(std::string_view piece) {
    const auto has = [&](std::string_view part) { return piece.find(part) != piece.npos; };
    return piece.size() > 2 && piece.find_first_of("<>[]{}|#:=") != piece.npos && !has("think") && !has("tool_call");
}

class template_markers {
public:
    /// `words` outlives this.
    template_markers(const encoder& words, std::string_view source)
        : words_(words), reserved_(unflagged_markers(words)) {
        const vocabulary& vocab = words.vocab();
        for (const auto& added : vocab.added) ids_.push_back(added.id);
        for (const auto& role : {vocab.bos, vocab.eos, vocab.template_bos, vocab.template_eos})
            if (role && is_control(type_of(vocab, *role))) reserve(reserved_, *role);
        ids_.insert(ids_.end(), reserved_.begin(), reserved_.end());
        vocabulary::piece_list pieces;
        for (const token id : ids_) pieces.push_back(piece_of(vocab, id));
        matcher_ = prefix_matcher(std::move(pieces));
        static_cast<void>(find(jinja::marked_text(source), reserved_));
    }

    [[nodiscard]] std::vector<token> encode(const jinja::marked_text& prompt) const {
        std::vector<token> reserved = reserved_;
        const std::vector<marker> markers = find(prompt, reserved);
        std::vector<token> ids;
        words_.encode(prompt.view(), {.markers = markers, .reserved = reserved}, ids);
        return ids;
    }

    /// The markers in a text that the template wrote.
    [[nodiscard]] std::vector<token> tokens_in(std::string_view text) const {
        std::vector<token> reserved = reserved_;
        std::vector<token> ids;
        for (const marker& found : find(jinja::marked_text(text), reserved))
            ids.push_back(ids_[matcher_.longest(text.substr(found.offset, found.size)).index]);
        return ids;
    }

private:
    static void reserve(std::vector<token>& reserved, token id) {
        const auto place = std::lower_bound(reserved.begin(), reserved.end(), id);
        if (place == reserved.end() || *place != id) reserved.insert(place, id);
    }

    /// The markers that lie wholly in the template's own text. Those that the vocabulary does not flag join `reserved`.
    [[nodiscard]] std::vector<marker> find(const jinja::marked_text& prompt, std::vector<token>& reserved) const {
        std::vector<marker> markers;
        for (std::size_t at = 0; at < prompt.size();) {
            const std::size_t end = prompt.end_of_stretch(at);
            if (prompt.origin_at(at) == jinja::origin::foreign) at = end;
            while (at < end) {
                const auto [index, size] = matcher_.longest(prompt.view().substr(at, end - at));
                if (size > 0) {
                    const token id = ids_[index];
                    const bool control = is_control(type_of(words_.vocab(), id));
                    if (!control && may_mark_turn(prompt.view().substr(at, size))) reserve(reserved, id);
                    if (control || std::binary_search(reserved.begin(), reserved.end(), id))
                        markers.push_back({at, size});
                }
                at += std::max<std::size_t>(size, 1);
            }
        }
        return markers;
    }

    const encoder& words_;
    std::vector<token> reserved_;  // sorted
    std::vector<token> ids_;       // of the matcher's pieces
    prefix_matcher matcher_;
};

}  // namespace weft::detail
