// Writes conversations in one of the named formats.
#pragma once

#include <weft/io/file_format.hpp>
#include <weft/text/template/chat_layouts.hpp>
#include <weft/text/template/chat_markers.hpp>
#include <weft/text/template/chat_writer.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

inline std::string chat_layout_names() {
    std::string names;
    for (const chat_layout& layout : chat_layouts) names += message(names.empty() ? "" : ", ", layout.name);
    return names;
}

inline const chat_layout* find_chat_layout(std::string_view given) {
    const std::string name = lower_case(given);
    for (const chat_layout& layout : chat_layouts)
        if (layout.name == name) return &layout;
    return nullptr;
}

/// What a prompt spells for the start token, or "".
inline std::string_view bos_spelling(const vocabulary& vocab) {
    const auto id = vocab.template_bos ? vocab.template_bos : vocab.bos;
    return id ? piece_of(vocab, *id) : "";
}

inline std::string_view eos_spelling(const vocabulary& vocab) {
    const auto id = vocab.template_eos ? vocab.template_eos : vocab.eos;
    return id ? piece_of(vocab, *id) : "";
}

class named_format final : public chat_writer {
public:
    named_format(tokenizer source, const chat_layout& layout, const chat_options& options)
        : words_(std::move(source)),
          layout_(layout),
          options_(options),
          today_(options.date),
          reserved_(unflagged_markers(encoder_of(words_))) {
        const vocabulary& vocab = vocabulary_of(words_);
        if (layout.bos == chat_layout::bos_use::always && (bos_spelling(vocab).empty() || eos_spelling(vocab).empty()))
            fail<unsupported_error>(vocab.source, ": has no ", bos_spelling(vocab).empty() ? "bos" : "eos",
                                    " token, which the ", layout.name, " chat format needs");
        if (options.ending == prompt_ending::closed) lacks("a prompt that opens no reply");
    }

    [[noreturn]] void lacks(std::string_view what) const {
        fail<unsupported_error>("chat: only a model's own template can write ", what, ", and the ", layout_.name,
                                " format is in use");
    }

    [[nodiscard]] std::string_view name() const override { return layout_.name; }

    [[nodiscard]] chat_prompt write(std::span<const chat_message> messages, wanted_prompt wanted) const override {
        const bool prefilled = is_prefilled(messages, options_.ending);
        std::vector<plain_message> talk = checked(messages);
        if (prefilled && talk.back().role == "assistant") talk.pop_back();
        if (talk.empty() || talk.back().role != "user" || (prefilled && talk.size() == messages.size()))
            fail<value_error>("chat: the last message must have the role \"user\", or be the start of a reply to one");
        using use = chat_layout::bos_use;
        const vocabulary& vocab = vocabulary_of(words_);
        const bool bos = layout_.bos == use::always || (layout_.bos == use::optional && words_.adds_bos());
        prompt_text out;
        layout_.write(
            out, talk,
            {{bos ? bos_spelling(vocab) : ""}, {eos_spelling(vocab)}, options_.date, today_, options_.thinking});
        if (prefilled && !messages.back().content.empty())
            out << space_before_reply(out.text) << messages.back().content;
        std::vector<token> ids;
        if (wanted == wanted_prompt::text_and_tokens)
            encoder_of(words_).encode(out.text, {.markers = out.markers, .reserved = reserved_}, ids);
        return {std::move(ids), std::move(out.text), prefilled};
    }

    [[nodiscard]] std::vector<std::string> endings() const override {
        return {layout_.endings.begin(), layout_.endings.end()};
    }

    [[nodiscard]] std::string_view source() const override { return ""; }

private:
    /// In these formats a model writes the space that opens its reply.
    [[nodiscard]] std::string_view space_before_reply(std::string_view prompt) const {
        const std::string_view format = layout_.name;
        const bool spaced = format == "llama2" || format == "mistral-v0.2-revised" || format == "mistral-v0.3" ||
                            format == "mistral-large";
        return spaced || prompt.ends_with(':') ? " " : "";
    }

    [[nodiscard]] std::vector<plain_message> checked(std::span<const chat_message> messages) const {
        std::vector<plain_message> talk;
        const std::size_t first_turn = messages.front().role == "system" ? 1 : 0;
        for (std::size_t i = 0; i < messages.size(); ++i) {
            const std::string& role = messages[i].role;
            if (!messages[i].tool_calls.empty()) lacks("tool calls");
            if (role != "system" && role != "user" && role != "assistant")
                fail<value_error>("chat: message ", i, " has the role ", excerpt(role), ", but the ", layout_.name,
                                  " format has only system, user and assistant");
            require_utf8(messages[i].content, message("chat: message ", i));
            const std::string_view due = i % 2 == first_turn ? "user" : "assistant";
            if (layout_.alternates && i >= first_turn && role != due)
                fail<value_error>("chat: message ", i, " has the role ", role, ", but the ", layout_.name,
                                  " format needs ", due, " there");
            talk.push_back({role, messages[i].content});
        }
        return talk;
    }

    tokenizer words_;
    const chat_layout& layout_;
    chat_options options_;
    prompt_date today_;
    std::vector<token> reserved_;
};

}  // namespace weft::detail
