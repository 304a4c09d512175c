// The table of named formats, for models that have no template.
#pragma once

#include <weft/text/template/chat_writers.hpp>

#include <array>
#include <cstdint>
#include <string_view>

namespace weft::detail {

/// The marks that open and close turns, in any layout.
inline constexpr auto chat_layout_marks = std::to_array<std::string_view>({"<|im_start|>",
                                                                           "<|im_end|>",
                                                                           "<|endoftext|>",
                                                                           "<|start_header_id|>",
                                                                           "<|end_header_id|>",
                                                                           "<|eot_id|>",
                                                                           "<|eom_id|>",
                                                                           "<|end_of_text|>",
                                                                           "[INST]",
                                                                           "[/INST]",
                                                                           "<<SYS>>",
                                                                           "<</SYS>>",
                                                                           "[SYSTEM_PROMPT]",
                                                                           "[/SYSTEM_PROMPT]",
                                                                           "<start_of_turn>",
                                                                           "<end_of_turn>",
                                                                           "<|start_of_role|>",
                                                                           "<|end_of_role|>",
                                                                           "<|im_sep|>",
                                                                           "<|system|>",
                                                                           "<|user|>",
                                                                           "<|assistant|>",
                                                                           "<|end|>",
                                                                           "<|start|>",
                                                                           "<|message|>",
                                                                           "<|channel|>",
                                                                           "<|turn>",
                                                                           "<turn|>",
                                                                           "<|think|>",
                                                                           "<|channel>",
                                                                           "<channel|>",
                                                                           "[gMASK]",
                                                                           "<sop>",
                                                                           "<SPECIAL_10>",
                                                                           "<SPECIAL_11>",
                                                                           "<SPECIAL_12>"});

struct chat_layout {
    enum class bos_use : std::uint8_t { always, optional, never };
    std::string_view name;
    void (*write)(prompt_text&, conversation, const prompt_settings&);
    std::array<std::string_view, 3> endings{};  // the first is a stop string where it is no token
    bos_use bos = bos_use::always;
    bool alternates = false;  // user and assistant take turns, after one system message at most
};

inline constexpr auto chat_layouts = [] {
    using use = chat_layout::bos_use;
    using place = mistral_style::place;
    constexpr std::array<std::string_view, 3> chatml_endings{"<|im_end|>", "<|endoftext|>"};
    constexpr std::array<std::string_view, 3> llama3_endings{"<|eot_id|>", "<|end_of_text|>", "<|eom_id|>"};
    const auto like_chatml = [&](std::string_view name, decltype(chat_layout::write) write) {
        return chat_layout{.name = name, .write = write, .endings = chatml_endings, .bos = use::optional};
    };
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
        like_chatml("chatml", write_chatml),
        like_chatml("qwen3", write_qwen3),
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
        {.name = "rwkv-world", .write = write_rwkv_world, .endings = {"\n\n"}, .bos = use::never},
        {.name = "rwkv-raven", .write = write_rwkv_raven, .endings = {"\n\n"}, .bos = use::never},
    });
}();

}  // namespace weft::detail
