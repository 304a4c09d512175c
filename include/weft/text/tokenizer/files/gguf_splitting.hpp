// The names that GGUF gives, in `tokenizer.ggml.pre`, to the ways of splitting text. It stores no patterns.
#pragma once

#include <weft/text/tokenizer/split_patterns.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A pattern with one spelling for each of the parts that models' files spell in several ways.
inline std::string in_usual_spelling(std::string pattern) {
    constexpr auto spellings = std::to_array<std::array<std::string_view, 2>>({
        {"\r", R"(\r)"},
        {"\n", R"(\n)"},
        {R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~])", R"([!-/:-@\[-`{-~])"},
        {R"('(?i:[sdmt]|ll|ve|re))", R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"},
        {R"(|\s*[\r\n]|)", R"(|\s*[\r\n]+|)"},
    });
    for (const auto& [other, usual] : spellings) append_replaced(pattern, std::exchange(pattern, {}), other, usual);
    if (pattern.ends_with(R"(|\s+(?!\S)|\s)")) pattern += '+';
    return pattern;
}

struct gguf_splitting {
    std::array<std::string_view, 16> names;    // the first is the one to write
    std::array<std::string_view, 6> patterns;  // applied in turn
    bool nfc = false;                          // unless the file says: these models' tokenizer.json has it
    bool ignore_merges = false;
    bool add_bos = false;  // unless the file says

    [[nodiscard]] bool is_called(std::string_view name) const {
        return !name.empty() && std::find(names.begin(), names.end(), name) != names.end();
    }

    [[nodiscard]] std::vector<vocabulary::split_rule> rules() const {
        std::vector<vocabulary::split_rule> all;
        for (const std::string_view pattern : patterns)
            if (!pattern.empty()) all.push_back({std::string(pattern)});
        return all;
    }

    /// Whether these rules give the same words. A lone pattern that ends by taking white space leaves no gaps to drop.
    [[nodiscard]] bool splits_as(std::vector<vocabulary::split_rule> other) const {
        using enum vocabulary::split_rule::parts;
        for (vocabulary::split_rule& rule : other) rule.pattern = in_usual_spelling(rule.pattern);
        if (other.size() == 1 && other[0].kept == matches && other[0].pattern.ends_with(R"(|\s+)")) other[0].kept = all;
        return other == rules();
    }
};

inline constexpr auto gguf_splittings = std::to_array<gguf_splitting>({
    {.names = {"gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "jais", "trillion", "granite-docling",
               "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "modern-bert"},
     .patterns = {gpt2_pattern}},
    {.names = {"olmo", "mpt"}, .patterns = {gpt2_pattern}, .nfc = true},  // the 20B NeoX tokenizer
    {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
     .patterns = {digit_pattern, gpt2_pattern}},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2"},
     .patterns = {llama3_pattern},
     .ignore_merges = true,
     .add_bos = true},
    {.names = {"smaug-bpe", "dbrx", "chatglm-bpe"}, .patterns = {llama3_pattern}},
    {.names = {"glm4", "glm5"}, .patterns = {llama3_pattern}, .ignore_merges = true},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {qwen2_pattern}, .nfc = true},
    {.names = {"stablelm2", "hunyuan", "solar-open", "grok-2", "megrez", "kormo", "f2llmv2", "domyn-edge"},
     .patterns = {qwen2_pattern}},
    {.names = {"qwen35"}, .patterns = {qwen35_pattern}},
    {.names = {"seed-coder"}, .patterns = {seed_coder_pattern}},
    {.names = {"tekken", "pixtral"}, .patterns = {tekken_pattern}, .ignore_merges = true, .add_bos = true},
    {.names = {"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"}, .patterns = {o200k_pattern}},
    {.names = {"granite-embed-multi-97m", "inkling2"}, .patterns = {o200k_pattern}, .ignore_merges = true},
    {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"},
     .patterns = {R"(\p{N}{1,3})", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", deepseek3_pattern}},
    {.names = {"deepseek-coder"},
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
                  digit_pattern}},
    {.names = {"deepseek-llm"},
     .patterns = {R"([\r\n])", deepseek_letters_pattern,
                  "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+", R"(\s+$)",
                  "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", digit_pattern}},
    {.names = {"minicpm5"}, .patterns = {R"(\p{N}{1,3})", minicpm5_pattern}, .ignore_merges = true},
    {.names = {"falcon"}, .patterns = {R"([\p{P}$+<=>^~|`]+)", gpt2_pattern, "[0-9]{3}"}},
    {.names = {"default"}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2_pattern, digits_pattern, "[0-9]{3}"}},
    {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {bloom_pattern}},
    {.names = {"viking"}, .patterns = {bloom_pattern, digit_pattern}},
});

}  // namespace weft::detail
