// Rewords the library's messages, which name its options, for someone who types flags.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace cli {

inline void replace_all(std::string& text, std::string_view old, std::string_view with) {
    for (std::size_t at = text.find(old); at != text.npos; at = text.find(old, at + with.size()))
        text.replace(at, old.size(), with);
}

/// Turns "the `kv` option" and "`kv` option" into "--kv", and so for each option that has a flag.
inline std::string with_flags(std::string text) {
    constexpr auto flags = std::to_array<std::pair<std::string_view, std::string_view>>({
        {"chat `format`", "--chat-format"},  // before the other format
        {"`format`", "--format"},
        {"`weights`", "--weights"},
        {"`embedding_weights`", "--embedding-weights"},
        {"`head_weights`", "--head-weights"},
        {"`tensor_weights`", "--tensor-weights"},
        {"`tokenizer`", "--tokenizer"},
        {"`adapter`", "--lora"},
        {"`preload`", "--preload"},
        {"`ranks`", "--ranks"},
        {"`force`", "--force"},
        {"`kv`", "--kv"},
        {"`context`", "--context"},
        {"`temperature`", "--temp"},
        {"`seed`", "--seed"},
        {"`prompt`", "--prompt"},
        {"`prompt_name`", "--prompt-name"},
        {"`pooling`", "--pooling"},
        {"`width`", "--width"},
        {"`label`", "--label"},
    });
    for (const auto& [name, flag] : flags) {
        const std::string option = std::string(name) + " option";
        replace_all(text, "the " + option, flag);
        replace_all(text, option, flag);
    }
    replace_all(text, "required_tool is", "the tool choice is");
    replace_all(text, "converting it with a calibration text", "weft convert --calibrate");
    return text;
}

}  // namespace cli
