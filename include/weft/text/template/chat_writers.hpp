// How each named format lays out a conversation.
#pragma once

#include <weft/io/files/text_file.hpp>
#include <weft/text/template/prompt_text.hpp>
#include <weft/text/utf8.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

inline void write_chatml(prompt_text& out, conversation messages, const prompt_settings& settings) {
    out << settings.bos;
    for (const auto& [role, content] : messages)
        out << mark{"<|im_start|>"} << role << "\n" << content << mark{"<|im_end|>"} << "\n";
    out << mark{"<|im_start|>"} << "assistant\n";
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
    write_llama3_dated(out, messages, settings.bos, settings.today.format("%d %b %Y"));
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
    const plain_message& host = Style.system == mistral_style::place::last_turn ? messages.back() : messages.front();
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

inline bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// What follows the last `tag`, or all of a text that has none.
inline std::string_view after_last(std::string_view text, std::string_view tag) {
    return holds(text, tag) ? text.substr(text.rfind(tag) + tag.size()) : text;
}

/// The two parts of a reply such as `<think>why</think>what`. The first tag may have been the prompt's.
struct reasoned_reply {
    std::string_view reasoning, answer;

    explicit reasoned_reply(std::string_view reply) : answer(reply) {
        if (!holds(reply, "</think>")) return;
        const auto is_line_end = [](char32_t c) { return c == '\n'; };
        reasoning = after_last(reply.substr(0, reply.find("</think>")), "<think>");
        reasoning = trim_end(trim_start(reasoning, is_line_end), is_line_end);
        answer = trim_start(after_last(reply, "</think>"), is_line_end);
    }
};

/// The index of the user's last message that is not a tool's result, or the number of messages.
inline std::size_t last_question(conversation messages) {
    for (std::size_t i = messages.size(); i-- > 0;) {
        const auto& [role, content] = messages[i];
        if (role == "user" && !(content.starts_with("<tool_response>") && content.ends_with("</tool_response>")))
            return i;
    }
    return messages.size();
}

/// ChatML in which earlier replies lose their reasoning.
inline void write_qwen3(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const std::size_t question = last_question(messages);
    std::vector<plain_message> shown(messages.begin(), messages.end());
    for (std::size_t i = 0; i < messages.size(); ++i) {
        if (messages[i].role != "assistant") continue;
        const reasoned_reply reply(messages[i].content);
        const bool kept = i > question && !reply.reasoning.empty();
        shown[i].content = message(kept ? message("<think>\n", reply.reasoning, "\n</think>\n\n") : "", reply.answer);
    }
    write_chatml(out, shown, settings);
    if (!settings.thinking) out << mark{"<think>"} << "\n\n" << mark{"</think>"} << "\n\n";
}

}  // namespace weft::detail
