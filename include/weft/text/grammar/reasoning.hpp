// Finds out from a prompt whether its reply starts with reasoning, which no constraint applies to.
#pragma once

#include <weft/text/tokenizer.hpp>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weft::detail::grammar {

struct reasoning {
    bool open = false;
    std::optional<token> opener{};   // would open it, as the reply's first token
    std::string_view closing{};      // the text that ends it, with control tokens as they are spelled
    std::optional<token> lead_in{};  // must come between that and the answer
};

inline reasoning reasoning_after(const tokenizer& words, std::span<const token> prompt, bool may_open) {
    struct marks {
        std::string_view opening, closing;
    };
    static constexpr std::array<marks, 5> known{{{"<think>", "</think>"},
                                                 {"[THINK]", "[/THINK]"},
                                                 {"<|channel>", "<channel|>"},
                                                 {"<seed:think>", "</seed:think>"},
                                                 {"<|START_THINKING|>", "<|END_THINKING|>"}}};
    const vocabulary& vocab = vocabulary_of(words);
    const auto parts_turns = [&](token id) {
        if (!has_id(vocab, id)) return true;
        if (!is_control(type_of(vocab, id))) return false;
        for (const marks& pair : known)
            if (words.piece(id) == pair.opening || words.piece(id) == pair.closing) return false;
        return true;
    };
    std::size_t first = prompt.size();
    while (first > 0 && !parts_turns(prompt[first - 1])) --first;
    // Where roles are plain text, so may a mark be, in a user's message. Then only the prompt's very end counts.
    const bool is_own_turn = first > 0 && prompt[first - 1] != words.bos();
    const std::string text = words.decode(prompt.subspan(first), {.show_control = true});
    const std::string_view turn = trim(text);

    // Harmony's reply is a list of messages, of which the one in the final channel is the answer.
    if (const auto message = words.find("<|message|>"); message && words.find("<|channel|>") && turn == "assistant")
        return {.open = true, .closing = "<|channel|>final", .lead_in = message};
    for (const auto& [opening, closing] : known) {
        const std::size_t opened = turn.rfind(opening);
        if (turn.ends_with(opening) || (is_own_turn && opened != turn.npos && turn.find(closing, opened) == turn.npos))
            return {.open = true, .closing = closing};
        if (turn.ends_with(closing) || (is_own_turn && turn.find(closing) != turn.npos)) return {};
    }
    if (!may_open) return {};
    for (const auto& [opening, closing] : known) {
        // Models that never reason may share a vocabulary with those that do, but their templates have no marks.
        const bool reasons = vocab.chat_template.empty() || vocab.chat_template.find(closing) != std::string::npos;
        if (const auto opener = words.find(opening); opener && reasons) return {.opener = opener, .closing = closing};
    }
    return {};
}

}  // namespace weft::detail::grammar
