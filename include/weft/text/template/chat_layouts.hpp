// How each family of models lays out a conversation.
#pragma once

#include <weft/io/files/text_file.hpp>
#include <weft/text/chat_message.hpp>
#include <weft/text/tokenizer/encoder.hpp>
#include <weft/text/utf8.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

using conversation = std::span<const chat_message>;

/// Text that a format means as one token. Nothing else in a prompt can become a control token.
struct mark {
    std::string_view text;
};

/// The marks that open and close turns, in any layout.
inline constexpr auto chat_layout_marks = std::to_array<std::string_view>(
    {"<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
     "<|eom_id|>", "<|end_of_text|>", "[INST]", "[/INST]", "<<SYS>>", "<</SYS>>", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]",
     "<start_of_turn>", "<end_of_turn>", "<|start_of_role|>", "<|end_of_role|>"});

struct prompt_text {
    std::string text;
    std::vector<marker> markers;

    prompt_text& operator<<(std::string_view plain) {
        text += plain;
        return *this;
    }
    prompt_text& operator<<(mark control) {
        if (!control.text.empty()) markers.push_back({text.size(), control.text.size()});
        return *this << control.text;
    }
};

/// What a layout needs besides the messages.
struct prompt_settings {
    mark bos, eos;
    std::string_view date;  // if the user chose one
    std::string_view today;
    bool thinking = true;
};

/// The system message, if the conversation opens with one, which is then taken off it.
inline std::optional<std::string_view> take_system(conversation& messages) {
    if (messages.front().role != "system") return std::nullopt;
    const std::string_view system = messages.front().content;
    messages = messages.subspan(1);
    return system;
}

inline void write_chatml(prompt_text& out, conversation messages, const prompt_settings& settings) {
    out << settings.bos;
    for (const auto& [role, content] : messages)
        out << mark{"<|im_start|>"} << role << "\n" << content << mark{"<|im_end|>"} << "\n";
    out << mark{"<|im_start|>"} << "assistant\n";
}

/// ChatML in which replies lose their reasoning once the user has asked something new.
inline void write_qwen3(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const auto after_last = [](std::string_view text, std::string_view tag) {
        const std::size_t at = text.rfind(tag);
        return trim_start(text.substr(at == std::string_view::npos ? 0 : at + tag.size()),
                          [](char32_t c) { return c == '\n'; });
    };
    std::size_t last_question = messages.size();
    for (std::size_t i = 0; i < messages.size(); ++i) {
        const auto& [role, content] = messages[i];
        if (role == "user" && !(content.starts_with("<tool_response>") && content.ends_with("</tool_response>")))
            last_question = i;
    }
    std::vector<chat_message> shown(messages.begin(), messages.end());
    for (std::size_t i = 0; i < messages.size(); ++i) {
        const std::string_view content = messages[i].content;
        const std::size_t end = content.find("</think>");
        if (messages[i].role != "assistant" || end == std::string_view::npos) continue;
        const auto reasoning =
            trim_end(after_last(content.substr(0, end), "<think>"), [](char32_t c) { return c == '\n'; });
        shown[i].content =
            i > last_question && !reasoning.empty() ? message("<think>\n", reasoning, "\n</think>\n\n") : "";
        shown[i].content += after_last(content, "</think>");
    }
    write_chatml(out, shown, settings);
    if (!settings.thinking) out << mark{"<think>"} << "\n\n" << mark{"</think>"} << "\n\n";
}

inline void write_llama2(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const auto system = take_system(messages);
    for (const auto& [role, content] : messages) {
        if (role != "user") {
            out << " " << trim(content) << " " << settings.eos;
            continue;
        }
        out << settings.bos << mark{"[INST]"} << " ";
        if (system && &content == &messages.front().content)
            out << mark{"<<SYS>>"} << "\n"
                << *system << "\n"
                << mark{"<</SYS>>"} << trim_end(message("\n\n", content), is_python_space);
        else
            out << trim(content);
        out << " " << mark{"[/INST]"};
    }
}

/// Llama 3.0 has no date. With one, there is always a system turn.
inline void write_llama3_dated(prompt_text& out, conversation messages, mark bos, std::string_view date) {
    const auto header = [&](std::string_view role) {
        out << mark{"<|start_header_id|>"} << role << mark{"<|end_header_id|>"} << "\n\n";
    };
    out << bos;
    if (!date.empty()) {
        header("system");
        out << "Cutting Knowledge Date: December 2023\nToday Date: " << date << "\n\n";
        out << trim(take_system(messages).value_or("")) << mark{"<|eot_id|>"};
    }
    for (const auto& [role, content] : messages) {
        header(role);
        out << trim(content) << mark{"<|eot_id|>"};
    }
    header("assistant");
}

inline void write_llama3(prompt_text& out, conversation messages, const prompt_settings& settings) {
    write_llama3_dated(out, messages, settings.bos, "");
}
inline void write_llama3_1(prompt_text& out, conversation messages, const prompt_settings& settings) {
    write_llama3_dated(out, messages, settings.bos, settings.date.empty() ? "26 Jul 2024" : settings.date);
}
inline void write_llama3_2(prompt_text& out, conversation messages, const prompt_settings& settings) {
    write_llama3_dated(out, messages, settings.bos, settings.date.empty() ? settings.today : settings.date);
}

/// Mistral's versions differ in where spaces go, and in where the system message does.
struct mistral_style {
    enum class place : std::uint8_t { first_turn, last_turn, own_turn };
    place system = place::first_turn;
    bool before_open = false, after_open = false, before_close = false, before_reply = false, after_reply = false;
    bool trims_reply = false;
};

template <mistral_style Style>
void write_mistral(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const auto space = [](bool wanted) { return wanted ? " " : ""; };
    const auto system = Style.system == mistral_style::place::own_turn ? std::nullopt : take_system(messages);
    const chat_message& host = Style.system == mistral_style::place::last_turn ? messages.back() : messages.front();
    out << settings.bos;
    for (const auto& [role, content] : messages) {
        if (role == "system") {
            out << mark{"[SYSTEM_PROMPT]"} << space(Style.after_open) << content << mark{"[/SYSTEM_PROMPT]"};
        } else if (role == "user") {
            out << space(Style.before_open) << mark{"[INST]"} << space(Style.after_open);
            if (system && &content == &host.content) out << *system << "\n\n";
            out << content << space(Style.before_close) << mark{"[/INST]"};
        } else {
            out << space(Style.before_reply) << (Style.trims_reply ? trim(content) : content) << settings.eos
                << space(Style.after_reply);
        }
    }
}

/// There is no system turn: its message opens the first of the user's.
inline void write_start_of_turn(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const auto system = take_system(messages);
    out << settings.bos;
    for (const auto& [role, content] : messages) {
        out << mark{"<start_of_turn>"} << (role == "user" ? "user\n" : "model\n");
        if (system && &content == &messages.front().content) out << *system << "\n\n";
        out << trim(content) << mark{"<end_of_turn>"} << "\n";
    }
    out << mark{"<start_of_turn>"} << "model\n";
}

inline void write_start_of_role(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const auto header = [&](std::string_view role) {
        out << mark{"<|start_of_role|>"} << role << mark{"<|end_of_role|>"};
    };
    out << settings.bos;
    for (const auto& [role, content] : messages) {
        header(role);
        out << content << mark{"<|end_of_text|>"} << "\n";
    }
    header("assistant");
}

/// A blank line ends a turn, so none may stand inside one.
inline void write_rwkv(prompt_text& out, conversation messages, std::string_view user, std::string_view assistant) {
    for (const auto& [role, content] : messages) {
        std::string lines(trim(content));
        normalize_newlines(lines);
        if (role == "system" && lines.empty()) continue;
        out << (role == "system" ? "System" : role == "user" ? user : assistant) << ": ";
        for (const char c : lines)
            if (c != '\n' || out.text.back() != '\n') out.text += c;
        out << "\n\n";
    }
    out << assistant << ":";
}

inline void write_rwkv_world(prompt_text& out, conversation messages, const prompt_settings& /*settings*/) {
    write_rwkv(out, messages, "User", "Assistant");
}
inline void write_rwkv_raven(prompt_text& out, conversation messages, const prompt_settings& /*settings*/) {
    write_rwkv(out, messages, "Bob", "Alice");
}

struct chat_layout {
    enum class bos_use : std::uint8_t { always, optional, never };
    std::string_view name;
    void (*write)(prompt_text&, conversation, const prompt_settings&);
    std::array<std::string_view, 3> endings{};  // the first is a stop string where it is no token
    bos_use bos = bos_use::always;
    bool alternates = false;  // user and assistant take turns, after one system message at most
    bool tidies = false;      // it cleans messages as the model's authors ask, though templates for it do not
};

inline constexpr auto chat_layouts = [] {
    using use = chat_layout::bos_use;
    using place = mistral_style::place;
    constexpr std::array<std::string_view, 3> chatml_endings{"<|im_end|>", "<|endoftext|>"};
    constexpr std::array<std::string_view, 3> llama3_endings{"<|eot_id|>", "<|end_of_text|>", "<|eom_id|>"};
    constexpr mistral_style v01{.after_open = true, .before_close = true, .after_reply = true};
    constexpr mistral_style v02{.after_open = true, .before_close = true};
    constexpr mistral_style revised{
        .before_open = true, .after_open = true, .before_close = true, .before_reply = true};
    constexpr mistral_style v03{
        .system = place::last_turn, .after_open = true, .before_reply = true, .trims_reply = true};
    constexpr mistral_style nemo{.system = place::last_turn};
    constexpr mistral_style large{.system = place::own_turn, .after_open = true, .before_reply = true};
    constexpr mistral_style small{.system = place::own_turn};
    return std::to_array<chat_layout>({
        {.name = "chatml", .write = write_chatml, .endings = chatml_endings, .bos = use::optional},
        {.name = "qwen3", .write = write_qwen3, .endings = chatml_endings, .bos = use::optional},
        {.name = "llama2", .write = write_llama2, .alternates = true},
        {.name = "llama3", .write = write_llama3, .endings = llama3_endings},
        {.name = "llama3.1", .write = write_llama3_1, .endings = llama3_endings},
        {.name = "llama3.2", .write = write_llama3_2, .endings = llama3_endings},
        {.name = "mistral-v0.1", .write = write_mistral<v01>, .alternates = true},
        {.name = "mistral-v0.2", .write = write_mistral<v02>, .alternates = true},
        {.name = "mistral-v0.2-revised", .write = write_mistral<revised>, .alternates = true},
        {.name = "mistral-v0.3", .write = write_mistral<v03>, .alternates = true},
        {.name = "mistral-nemo", .write = write_mistral<nemo>, .alternates = true},
        {.name = "mistral-large", .write = write_mistral<large>},
        {.name = "mistral-small", .write = write_mistral<small>},
        {.name = "start-of-turn", .write = write_start_of_turn, .endings = {"<end_of_turn>"}, .alternates = true},
        {.name = "start-of-role", .write = write_start_of_role, .endings = {"<|end_of_text|>"}, .bos = use::optional},
        {.name = "rwkv-world", .write = write_rwkv_world, .endings = {"\n\n"}, .bos = use::never, .tidies = true},
        {.name = "rwkv-raven", .write = write_rwkv_raven, .endings = {"\n\n"}, .bos = use::never, .tidies = true},
    });
}();

/// A layout with the choices that differ from model to model.
struct chat_style {
    const chat_layout* layout = nullptr;
    bool bos = false;
    std::optional<std::string> default_system;

    /// `messages` ends with a user's, and has the order that the layout needs.
    [[nodiscard]] prompt_text write(conversation messages, prompt_settings settings) const {
        std::vector<chat_message> all;
        if (default_system && messages.front().role != "system") all.push_back({"system", *default_system});
        all.insert(all.end(), messages.begin(), messages.end());
        if (!bos) settings.bos = {};
        prompt_text out;
        layout->write(out, all, settings);
        return out;
    }
};

}  // namespace weft::detail
