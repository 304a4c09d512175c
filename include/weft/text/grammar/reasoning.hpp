// Finds out from a prompt whether its reply starts with reasoning, which no constraint applies to.
#pragma once

#include <weft/text/reply/formats.hpp>
#include <weft/text/reply/marks.hpp>
#include <weft/text/tokenizer.hpp>

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weft::detail::grammar {

struct reasoning {
    bool open = false;
    std::optional<token> opener{};   // would open it, as the reply's first token
    std::string closing{};           // the mark that ends it, as_written
    std::optional<token> lead_in{};  // must come between that and the answer
};

inline reasoning reasoning_after(const tokenizer& words, std::span<const token> prompt, bool may_open) {
    const vocabulary& vocab = vocabulary_of(words);
    const auto parts_turns = [&](token id) {
        if (!has_id(vocab, id) || words.piece(id) == "<tool_response|>") return true;  // Gemma 4 goes on in its turn
        if (!is_control(type_of(vocab, id))) return false;
        for (const reasoning_marks& pair : reasoning_formats)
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
    const bool opens_message = turn == "assistant" && first > 0 && prompt[first - 1] == words.find(harmony.start);
    if (const auto message = words.find(harmony.message); message && opens_message)
        return {.open = true, .closing = as_written(words, harmony.channel) + "final", .lead_in = message};
    for (const auto& [opening, closing, label] : reasoning_formats) {
        // Some formats' turns have no control token between them, so a mark in one may yet be the user's.
        const bool counts = is_own_turn && (!may_open || as_written(words, opening) != opening);
        const std::size_t opened = turn.rfind(opening);
        const std::string_view after = opened == turn.npos ? "" : turn.substr(opened + opening.size());
        if (opened != turn.npos &&
            (after.empty() || after == trim(label) || (counts && after.find(closing) == after.npos)))
            return {.open = true, .closing = as_written(words, closing)};
        if (turn.ends_with(closing) || (counts && turn.find(closing) != turn.npos)) return {};
    }
    if (!may_open) return {};
    for (const auto& [opening, closing, label] : reasoning_formats) {
        // Models that never reason may share a vocabulary with those that do, but their templates have no marks.
        const bool reasons = vocab.chat_template.empty() || vocab.chat_template.find(closing) != std::string::npos;
        if (const auto opener = words.find(opening); opener && reasons)
            return {.opener = opener, .closing = as_written(words, closing)};
    }
    return {};
}

}  // namespace weft::detail::grammar
