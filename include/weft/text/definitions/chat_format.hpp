// Defines `chat_format`: picks a model's layout, and writes conversations in it.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/file_format.hpp>
#include <weft/text/chat_format.hpp>
#include <weft/text/template/chat_detection.hpp>
#include <weft/text/template/chat_layouts.hpp>
#include <weft/text/template/chat_markers.hpp>
#include <weft/text/template/dates.hpp>
#include <weft/text/tokenizer.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

namespace detail {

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

inline void check_conversation(conversation messages, const chat_layout& layout) {
    if (messages.empty() || messages.back().role != "user")
        fail<value_error>("chat: the last message must have the role \"user\"");
    const std::size_t first_turn = messages.front().role == "system" ? 1 : 0;
    for (std::size_t i = 0; i < messages.size(); ++i) {
        const auto& [role, content] = messages[i];
        if (role != "system" && role != "user" && role != "assistant")
            fail<value_error>("chat: message ", i, " has the role ", excerpt(role),
                              ", but must have system, user or assistant");
        require_utf8(content, message("chat: message ", i));
        const std::string_view due = i % 2 == first_turn ? "user" : "assistant";
        if (layout.alternates && i >= first_turn && role != due)
            fail<value_error>("chat: message ", i, " has the role ", role, ", but the ", layout.name, " format needs ",
                              due, " there");
    }
}

/// A tokenizer with the layout that was chosen for it.
class chat_writer {
public:
    chat_writer(tokenizer source, chat_options options)
        : tokenizer_(std::move(source)),
          options_(std::move(options)),
          today_(options_.date.empty() ? today_in_english() : options_.date),
          reserved_(unflagged_markers(encoder_of(tokenizer_))) {
        require_utf8(options_.date, "chat: the date");
        style_ = options_.format.empty() ? detect() : choose();
        const vocabulary& vocab = vocabulary_of(tokenizer_);
        if (layout().bos == chat_layout::bos_use::always && (bos().text.empty() || eos().text.empty()))
            fail<unsupported_error>(vocab.source, ": has no ", bos().text.empty() ? "bos" : "eos", " token, which the ",
                                    layout().name, " chat format needs");
    }

    [[nodiscard]] const chat_layout& layout() const { return *style_.layout; }

    [[nodiscard]] prompt_text write(conversation messages) const {
        check_conversation(messages, layout());
        return style_.write(messages, {bos(), eos(), options_.date, today_, options_.thinking});
    }

    [[nodiscard]] std::vector<token> encode(const prompt_text& prompt) const {
        std::vector<token> ids;
        encoder_of(tokenizer_).encode(prompt.text, {.markers = prompt.markers, .reserved = reserved_}, ids);
        return ids;
    }

private:
    [[nodiscard]] mark spelling(std::optional<token> id) const { return {id ? tokenizer_.piece(*id) : ""}; }

    [[nodiscard]] mark bos() const {
        const vocabulary& vocab = vocabulary_of(tokenizer_);
        return spelling(vocab.template_bos ? vocab.template_bos : vocab.bos);
    }

    [[nodiscard]] mark eos() const {
        const vocabulary& vocab = vocabulary_of(tokenizer_);
        return spelling(vocab.template_eos ? vocab.template_eos : vocab.eos);
    }

    /// The first of `layouts` that the template writes. Otherwise `why_not` is set.
    std::optional<chat_style> match(std::span<const chat_layout> layouts, std::string& why_not) const {
        const vocabulary& vocab = vocabulary_of(tokenizer_);
        try {
            template_prober prober(vocab.chat_template, bos(), eos());
            for (const chat_layout& layout : layouts) {
                auto style = prober.match(layout, today_);
                if (!style) continue;
                // A default system message is plain text. One with control tokens is more of the template's structure.
                prompt_text system;
                write_own_system(system, style->default_system.value_or(""));
                if (valid_utf8_size(system.text) == system.text.size() &&
                    encode(system) == tokenizer_.encode(system.text, {.parse_control = true}))
                    return style;
            }
            why_not = "it writes conversations differently from each";
        } catch (const unsupported_error& failure) {
            why_not = failure.what();
        }
        return std::nullopt;
    }

    [[nodiscard]] chat_style usual_style(const chat_layout& layout) const {
        using use = chat_layout::bos_use;
        return {&layout, layout.bos == use::always || (layout.bos == use::optional && tokenizer_.adds_bos()),
                std::nullopt};
    }

    [[nodiscard]] chat_style detect() const {
        const vocabulary& vocab = vocabulary_of(tokenizer_);
        const bool world = vocab.chat_template.empty() && vocab.kind == vocabulary::scheme::longest_match;
        // GGUF files may hold a format's name in place of a template.
        if (const auto* named = find_chat_layout(world ? "rwkv-world" : vocab.chat_template))
            return usual_style(*named);
        std::string problem = "has no chat template";
        if (!vocab.chat_template.empty()) {
            if (auto style = match(chat_layouts, problem)) return *std::move(style);
            problem = "its chat template is not of a known format (" + problem + ")";
        }
        fail<unsupported_error>(vocab.source, ": ", problem,
                                "; name one with the chat `format` option: ", chat_layout_names());
    }

    /// A template that is of the named format still gives its default system message.
    [[nodiscard]] chat_style choose() const {
        const auto* layout = find_chat_layout(options_.format);
        if (layout == nullptr)
            fail<value_error>("the chat `format` option is ", excerpt(options_.format), ", but must be one of ",
                              chat_layout_names());
        std::string ignored;
        return match({layout, 1}, ignored).value_or(usual_style(*layout));
    }

    tokenizer tokenizer_;
    chat_options options_;
    std::string today_;
    std::vector<token> reserved_;
    chat_style style_;
};

}  // namespace detail

WEFT_API chat_format::chat_format(const tokenizer& source, chat_options options)
    : writer_(std::make_shared<const detail::chat_writer>(source, std::move(options))),
      stop_tokens_(source.stop_tokens()) {
    const auto& endings = writer_->layout().endings;
    for (const std::string_view ending : endings) {
        if (ending.empty()) continue;
        if (const auto* added = detail::encoder_of(source).find_added(ending))
            detail::add_stop_token(stop_tokens_, added->id);
        else if (ending == endings.front())
            stop_strings_.emplace_back(ending);
    }
    for (const std::string_view piece : writer_->layout().shown)
        if (const auto id = piece.empty() ? std::nullopt : source.find(piece)) shown_tokens_.push_back(*id);
}

WEFT_API std::vector<std::string_view> chat_format::names() {
    std::vector<std::string_view> all;
    all.reserve(detail::chat_layouts.size());
    for (const auto& layout : detail::chat_layouts) all.push_back(layout.name);
    return all;
}

WEFT_API std::string_view chat_format::name() const { return writer_->layout().name; }

WEFT_API std::vector<token> chat_format::encode(std::span<const chat_message> messages) const {
    return writer_->encode(writer_->write(messages));
}

WEFT_API std::string chat_format::render(std::span<const chat_message> messages) const {
    return writer_->write(messages).text;
}

}  // namespace weft
