// Turns a conversation into the prompt that a model was trained to answer.
#pragma once

#include <weft/core/error.hpp>
#include <weft/io/file_format.hpp>
#include <weft/text/chat_detection.hpp>
#include <weft/text/chat_layouts.hpp>
#include <weft/text/tokenizer.hpp>

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// Which chat format to use, and the settings that some formats have.
struct chat_options {
    /// One of chat_format::names(), in any letter case. If empty, the tokenizer's chat template decides.
    std::string format{};
    /// The date that Llama 3.1 and 3.2 are told, as in "26 Jul 2024". If empty, 3.2 gets the day the format was made.
    std::string date{};
    /// If false, Qwen3 is made to answer without reasoning first.
    bool thinking = true;
};

namespace detail {

/// The local date, as in "05 Jul 2024", whatever the locale.
inline std::string today_in_english() {
    const std::time_t now = std::time(nullptr);
    std::tm day{};
    ::localtime_r(&now, &day);
    const std::string_view months = "JanFebMarAprMayJunJulAugSepOctNovDec";
    return message(day.tm_mday < 10 ? "0" : "", day.tm_mday, ' ',
                   months.substr(3 * static_cast<std::size_t>(day.tm_mon), 3), ' ', day.tm_year + 1900);
}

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

}  // namespace detail

/// One model's way of writing conversations. Immutable, so threads may share it.
class chat_format {
public:
    /// Throws unsupported_error if no format is named and the template is missing or writes none that weft knows, and
    /// value_error for an unknown name.
    explicit chat_format(tokenizer source, chat_options options = {})
        : tokenizer_(std::move(source)), options_(std::move(options)), today_(detail::today_in_english()) {
        detail::require_utf8(options_.date, "chat: the date");
        style_ = options_.format.empty() ? detect() : choose();
        const detail::vocabulary& vocab = detail::vocabulary_of(tokenizer_);
        if (style_.layout->bos == detail::chat_layout::bos_use::always && !(vocab.bos && vocab.eos))
            detail::fail<unsupported_error>(vocab.source, ": has no ", vocab.bos ? "eos" : "bos", " token, which the ",
                                            name(), " chat format needs");
        stop_tokens_ = vocab.stop_tokens;
        for (const std::string_view ending : style_.layout->endings) {
            if (ending.empty()) continue;
            if (const auto* added = detail::encoder_of(tokenizer_).find_added(ending))
                detail::add_stop_token(stop_tokens_, added->id);
            else if (ending == style_.layout->endings.front())
                stop_strings_.emplace_back(ending);
        }
    }

    /// Every format's name.
    static std::vector<std::string_view> names() {
        std::vector<std::string_view> all;
        all.reserve(detail::chat_layouts.size());
        for (const auto& layout : detail::chat_layouts) all.push_back(layout.name);
        return all;
    }

    /// One of names(). The text is static.
    [[nodiscard]] std::string_view name() const { return style_.layout->name; }

    /// The prompt for the assistant's next reply, with its start token if the format has one. No message's text becomes
    /// a control token. Throws value_error unless the roles are in an order that the format allows, ending with "user".
    [[nodiscard]] std::vector<token> encode(std::span<const chat_message> messages) const {
        const detail::prompt_text prompt = write(messages);
        std::vector<token> ids;
        detail::encoder_of(tokenizer_).encode(prompt.text, detail::control_text::plain, prompt.markers, ids);
        return ids;
    }

    /// The same prompt as text, for showing. It cannot tell a control token from a message that spells one.
    [[nodiscard]] std::string render(std::span<const chat_message> messages) const { return write(messages).text; }

    /// A reply ends at any of these tokens: the vocabulary's and the format's own.
    [[nodiscard]] const std::vector<token>& stop_tokens() const { return stop_tokens_; }

    /// A reply also ends at any of these texts, which are for a stop_filter.
    [[nodiscard]] const std::vector<std::string>& stop_strings() const { return stop_strings_; }

private:
    [[nodiscard]] detail::mark spelling(std::optional<token> id) const { return {id ? tokenizer_.piece(*id) : ""}; }

    [[nodiscard]] detail::prompt_text write(detail::conversation messages) const {
        detail::check_conversation(messages, *style_.layout);
        const detail::vocabulary& vocab = detail::vocabulary_of(tokenizer_);
        return style_.write(messages,
                            {spelling(vocab.bos), spelling(vocab.eos), options_.date, today_, options_.thinking});
    }

    /// The first of `layouts` that the template writes. Otherwise `why_not` is set.
    std::optional<detail::chat_style> match(std::span<const detail::chat_layout> layouts, std::string& why_not) const {
        const detail::vocabulary& vocab = detail::vocabulary_of(tokenizer_);
        try {
            detail::template_prober prober(vocab.chat_template, spelling(vocab.bos), spelling(vocab.eos));
            for (const detail::chat_layout& layout : layouts) {
                auto style = prober.match(layout);
                if (!style) continue;
                // A default system message is plain text. One with control tokens is more of the template's structure.
                const std::string system = style->default_system.value_or("");
                if (detail::valid_utf8_size(system) == system.size() &&
                    tokenizer_.encode(system) == tokenizer_.encode(system, {.parse_control = true}))
                    return style;
            }
            why_not = "it writes conversations differently from each";
        } catch (const unsupported_error& failure) {
            why_not = failure.what();
        }
        return std::nullopt;
    }

    [[nodiscard]] detail::chat_style usual_style(const detail::chat_layout& layout) const {
        using use = detail::chat_layout::bos_use;
        return {&layout, layout.bos == use::always || (layout.bos == use::optional && tokenizer_.adds_bos()),
                std::nullopt};
    }

    [[nodiscard]] detail::chat_style detect() const {
        const detail::vocabulary& vocab = detail::vocabulary_of(tokenizer_);
        const bool world = vocab.chat_template.empty() && vocab.kind == detail::vocabulary::scheme::longest_match;
        // GGUF files may hold a format's name in place of a template.
        if (const auto* named = detail::find_chat_layout(world ? "rwkv-world" : vocab.chat_template))
            return usual_style(*named);
        std::string problem = "has no chat template";
        if (!vocab.chat_template.empty()) {
            if (auto style = match(detail::chat_layouts, problem)) return *std::move(style);
            problem = "its chat template is not of a known format (" + problem + ")";
        }
        detail::fail<unsupported_error>(vocab.source, ": ", problem,
                                        "; name a format with --chat-format: ", detail::chat_layout_names());
    }

    /// A template that is of the named format still gives its default system message.
    [[nodiscard]] detail::chat_style choose() const {
        const auto* layout = detail::find_chat_layout(options_.format);
        if (layout == nullptr)
            detail::fail<value_error>("--chat-format is ", detail::excerpt(options_.format), ", but must be one of ",
                                      detail::chat_layout_names());
        std::string ignored;
        return match({layout, 1}, ignored).value_or(usual_style(*layout));
    }

    tokenizer tokenizer_;
    chat_options options_;
    std::string today_;
    detail::chat_style style_;
    std::vector<token> stop_tokens_;
    std::vector<std::string> stop_strings_;
};

}  // namespace weft
