// Writes a query and a document into the question that a decoder scores.
#pragma once

#include <weft/llm/checkpoint/embedding_settings.hpp>
#include <weft/text/template/chat_layouts.hpp>
#include <weft/text/template/chat_markers.hpp>
#include <weft/text/tokenizer.hpp>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// Only the question's own words become control tokens.
class pair_question {
public:
    pair_question(tokenizer words, const decoder_scoring& scoring)
        : words_(std::move(words)),
          plain_(scoring.question),
          prompted_(scoring.with_prompt()),
          reserved_(unflagged_markers(encoder_of(words_))) {}

    /// One that is too long loses the end of its texts, and keeps what follows them: the answer is read there.
    /// `most` is above the size for empty texts.
    [[nodiscard]] encoded_text encode(std::string_view prompt, std::string_view query, std::string_view document,
                                      std::size_t most) const {
        prompt_text whole;
        std::string_view ending;
        for_each_question_part(prompt.empty() ? plain_ : prompted_, [&](std::string_view part, bool is_slot) {
            ending = is_slot ? "" : part;
            if (is_slot)
                whole << (part == prompt_slot ? prompt : part == query_slot ? query : document);
            else
                append_own(whole, part);
        });
        encoded_text input{.tokens = tokens_of(whole), .types = {}};
        input.cut = input.tokens.size() > most;
        if (!input.cut) return input;
        prompt_text tail;
        append_own(tail, ending);
        std::vector<token> kept = tokens_of(tail);
        kept.resize(std::min(kept.size(), most));
        input.tokens.resize(most - kept.size());
        input.tokens.insert(input.tokens.end(), kept.begin(), kept.end());
        return input;
    }

private:
    void append_own(prompt_text& out, std::string_view text) const {
        for (const marker& found : encoder_of(words_).added_ranges(text))
            out.markers.push_back({out.text.size() + found.offset, found.size});
        out << text;
    }

    [[nodiscard]] std::vector<token> tokens_of(const prompt_text& prompt) const {
        std::vector<token> ids;
        encoder_of(words_).encode(prompt.text, {.markers = prompt.markers, .reserved = reserved_}, ids);
        return ids;
    }

    tokenizer words_;
    std::string plain_, prompted_;
    std::vector<token> reserved_;
};

}  // namespace weft::detail
