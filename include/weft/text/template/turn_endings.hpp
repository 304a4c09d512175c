// Finds what ends a reply, from what a template writes after one. Many models' files do not list it as a stop token.
#pragma once

#include <weft/text/template/chat_layouts.hpp>
#include <weft/text/template/template_markers.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Where no token ends a turn: the tag that does, or the line that opens the next.
inline std::string_view ending_text(std::string_view between) {
    const std::size_t start = between.size() - trim_start(between, is_python_space).size();
    const std::string_view line = between.substr(start, between.find('\n', start) - start);
    const std::size_t close = line.starts_with('<')   ? line.find('>')
                              : line.starts_with('[') ? line.find(']')
                                                      : line.npos;
    if (close != line.npos) return line.substr(0, close + 1);
    return trim_end(between.substr(0, start + line.size()), is_python_space);
}

/// What a template writes around the text of a reply.
struct reply_frame {
    std::string within;   // between its reasoning and it
    std::string at_end;   // after it, if it is the last message
    std::string between;  // between it and the user's next text
};

/// Nothing if the vocabulary's stop tokens are all that can be relied on.
inline std::string_view turn_ending(const vocabulary& vocab, const template_markers& markers,
                                    const reply_frame& frame) {
    const auto& [within, at_end, between] = frame;
    const auto differs = std::mismatch(at_end.begin(), at_end.end(), between.begin(), between.end()).first;
    for (const token id : markers.tokens_in(std::string_view(at_end.begin(), differs)))
        if (std::ranges::find(vocab.stop_tokens, id) != vocab.stop_tokens.end()) return piece_of(vocab, id);
    // What closes reasoning as well would end a reply before its answer.
    for (const std::string& tail : {at_end, between}) {
        const std::vector<token> ids = markers.tokens_in(tail);
        for (const token id : ids)
            if (!holds(within, piece_of(vocab, id))) return piece_of(vocab, id);
        if (!ids.empty()) return "";
    }
    if (vocab.kind == vocabulary::scheme::longest_match && between.starts_with("\n\n")) return "\n\n";  // RWKV's rule
    return holds(within, ending_text(between)) ? "" : ending_text(between);
}

/// An ending with those that go with it, such as the one after a tool call.
inline std::vector<std::string> with_other_endings(std::string_view ending) {
    if (ending == "<|return|>") return {"<|return|>", "<|call|>"};                      // gpt-oss
    if (ending == "<turn|>") return {"<turn|>", "<|tool_response>"};                    // Gemma 4
    if (ending == "<|user|>") return {"<|user|>", "<|observation|>", "<|endoftext|>"};  // GLM
    if (ending == "<|end|>") return {"<|end|>", "<|endoftext|>"};                       // Phi
    for (const chat_layout& layout : chat_layouts)
        if (layout.endings.front() == ending) return {layout.endings.begin(), layout.endings.end()};
    return {std::string(ending)};
}

}  // namespace weft::detail
