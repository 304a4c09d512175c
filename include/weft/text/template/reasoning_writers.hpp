// The layouts of models that may reason before they answer. Earlier replies usually lose their reasoning.
#pragma once

#include <weft/text/template/chat_writers.hpp>
#include <weft/text/template/dates.hpp>
#include <weft/text/template/prompt_text.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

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

inline void write_qwen3_turns(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const std::size_t question = last_question(messages);
    std::vector<plain_message> shown(messages.begin(), messages.end());
    for (std::size_t i = 0; i < messages.size(); ++i) {
        if (messages[i].role != "assistant") continue;
        const reasoned_reply reply(messages[i].content);
        const bool kept = i > question && !reply.reasoning.empty();
        shown[i].content = message(kept ? message("<think>\n", reply.reasoning, "\n</think>\n\n") : "", reply.answer);
    }
    write_chatml(out, shown, settings);
}

inline void write_qwen3(prompt_text& out, conversation messages, const prompt_settings& settings) {
    write_qwen3_turns(out, messages, settings);
    if (!settings.thinking) out << mark{"<think>"} << "\n\n" << mark{"</think>"} << "\n\n";
}

/// These models always reason.
inline void write_qwen3_thinking(prompt_text& out, conversation messages, const prompt_settings& settings) {
    write_qwen3_turns(out, messages, settings);
    out << mark{"<think>"} << "\n";
}

inline void write_qwen3_5(prompt_text& out, conversation messages, const prompt_settings& settings) {
    std::vector<plain_message> shown;
    for (const auto& [role, content] : messages) shown.push_back({role, std::string(trim(content))});
    const std::size_t question = last_question(shown);
    for (std::size_t i = 0; i < shown.size(); ++i) {
        if (shown[i].role != "assistant") continue;
        const reasoned_reply reply(shown[i].content);
        shown[i].content =
            message(i > question ? message("<think>\n", trim(reply.reasoning), "\n</think>\n\n") : "", reply.answer);
    }
    write_chatml(out, shown, settings);
    out << mark{"<think>"} << "\n";
    if (!settings.thinking) out << "\n" << mark{"</think>"} << "\n\n";
}

enum class kept_reasoning : std::uint8_t { all, last, none };

/// ChatML with no turn for an empty system message.
template <kept_reasoning Kept>
void write_lfm2(prompt_text& out, conversation messages, const prompt_settings& settings) {
    if (messages.front().role == "system" && messages.front().content.empty()) messages = messages.subspan(1);
    std::vector<plain_message> shown(messages.begin(), messages.end());
    bool keeps = Kept != kept_reasoning::none;
    for (std::size_t i = shown.size(); i-- > 0;) {
        if (shown[i].role != "assistant") continue;
        if (!keeps && holds(shown[i].content, "</think>"))
            shown[i].content = trim(after_last(messages[i].content, "</think>"));
        keeps = Kept == kept_reasoning::all;
    }
    write_chatml(out, shown, settings);
}

/// `/think` or `/no_think` in a message switches reasoning, and is taken out of it.
inline void write_nemotron2(prompt_text& out, conversation messages, const prompt_settings& settings) {
    bool thinks = true;
    const auto plain = [&](std::string text) {
        if (holds(text, "/think") || holds(text, "/no_think")) thinks = holds(text, "/think");
        for (const char* order : {"/think", "/no_think"}) append_replaced(text, std::exchange(text, {}), order, "");
        return std::string(trim(text));
    };
    out << settings.bos << mark{"<SPECIAL_10>"} << "System\n"
        << plain(std::string(take_system(messages).value_or(""))) << "\n\n";
    for (const auto& [role, content] : messages) {
        if (role == "user") {
            out << mark{"<SPECIAL_11>"} << "User\n" << plain(content) << "\n";
            continue;
        }
        constexpr std::string_view tag = "</think>";
        std::string_view answer = content;
        if (holds(answer, tag)) answer.remove_prefix(answer.find(tag) + tag.size());
        out << mark{"<SPECIAL_11>"} << "Assistant\n"
            << trim(answer.substr(0, answer.find(tag))) << "\n"
            << mark{"<SPECIAL_12>"} << "\n";
    }
    out << mark{"<SPECIAL_11>"} << "Assistant\n" << mark{"<think>"};
    if (thinks)
        out << "\n";
    else
        out << mark{"</think>"};
}

/// ChatML that always has a system turn, and empty reasoning in each earlier reply.
inline void write_nemotron3(prompt_text& out, conversation messages, const prompt_settings& settings) {
    std::vector<plain_message> shown{{"system", std::string(take_system(messages).value_or(""))}};
    for (const auto& [role, content] : messages) {
        shown.push_back({role, content});
        if (role != "assistant") continue;
        const bool balanced = holds(content, "<think>") == holds(content, "</think>");
        shown.back().content = trim(balanced ? message("<think></think>", after_last(content, "</think>")) : content);
    }
    write_chatml(out, shown, settings);
    out << mark{"<think>"};
    if (settings.thinking)
        out << "\n";
    else
        out << mark{"</think>"};
}

inline void write_glm4_7(prompt_text& out, conversation messages, const prompt_settings& settings) {
    out << mark{"[gMASK]"} << mark{"<sop>"};
    for (const auto& [role, content] : messages) {
        if (role == "assistant")
            out << mark{"<|assistant|>"} << mark{"</think>"} << trim(reasoned_reply(content).answer);
        else
            out << mark{role == "user" ? "<|user|>" : "<|system|>"} << content;
    }
    out << mark{"<|assistant|>"} << mark{settings.thinking ? "<think>" : "</think>"};
}

/// Without what stands between `<|channel>` and `<channel|>`.
inline std::string without_channels(std::string_view reply) {
    constexpr std::string_view closing = "<channel|>";
    std::string kept;
    while (!reply.empty()) {
        const std::string_view part = reply.substr(0, reply.find(closing));
        kept += part.substr(0, part.find("<|channel>"));
        reply.remove_prefix(std::min(reply.size(), part.size() + closing.size()));
    }
    return kept;
}

struct gemma4_style {
    bool empty_thought = true;     // the larger models are given one when they are not to reason
    bool line_after_think = true;  // the first templates had none
};

template <gemma4_style Style>
void write_gemma4(prompt_text& out, conversation messages, const prompt_settings& settings) {
    out << settings.bos;
    if (const auto system = take_system(messages); system || settings.thinking) {
        out << mark{"<|turn>"} << "system\n";
        if (settings.thinking) out << mark{"<|think|>"} << (Style.line_after_think ? "\n" : "");
        out << trim(system.value_or("")) << mark{"<turn|>"} << "\n";
    }
    for (const auto& [role, content] : messages) {
        const bool asks = role == "user";
        out << mark{"<|turn>"} << (asks ? "user\n" : "model\n") << trim(asks ? content : without_channels(content))
            << mark{"<turn|>"} << "\n";
    }
    out << mark{"<|turn>"} << "model\n";
    if (Style.empty_thought && !settings.thinking) out << mark{"<|channel>"} << "thought\n" << mark{"<channel|>"};
}

/// The system turn is fixed, and a system message is the developer's. Of a reply only the final channel is kept.
inline void write_harmony(prompt_text& out, conversation messages, const prompt_settings& settings) {
    const auto turn = [&](std::string_view role, std::string_view text) {
        out << mark{"<|start|>"} << role;
        if (role == "assistant") out << mark{"<|channel|>"} << "final";
        out << mark{"<|message|>"} << text << mark{"<|end|>"};
    };
    turn("system", message("You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n",
                           "Current date: ", settings.today.format("%Y-%m-%d"),
                           "\n\nReasoning: medium\n\n# Valid channels: analysis, commentary, final. ",
                           "Channel must be included for every message."));
    if (const std::string_view system = take_system(messages).value_or(""); !system.empty())
        turn("developer", message("# Instructions\n\n", system, "\n\n"));
    for (const auto& [role, content] : messages)
        turn(role, role == "user" ? content : after_last(content, "<|channel|>final<|message|>"));
    out << mark{"<|start|>"} << "assistant";
}

}  // namespace weft::detail
