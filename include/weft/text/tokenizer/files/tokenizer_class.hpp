// The classes of transformers that know rules which a tokenizer's files leave out, and which of them opens a folder.
#pragma once

#include <weft/io/json.hpp>
#include <weft/text/tokenizer/split_patterns.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <algorithm>
#include <array>
#include <string_view>

namespace weft::detail {

struct tokenizer_class {
    std::string_view name;
    vocabulary::scheme kind;
    std::string_view bos, eos;   // where no config has the key
    std::string_view pattern{};  // this and `nfc` are for a vocab.json
    bool nfc = false;
};

/// The class that a vocab.txt is for, unless its configs name another.
inline constexpr std::string_view usual_wordpiece_class = "BertTokenizer";

inline constexpr auto tokenizer_classes = std::to_array<tokenizer_class>({
    {"LlamaTokenizer", vocabulary::scheme::sentencepiece, "<s>", "</s>"},
    {"GPT2Tokenizer", vocabulary::scheme::byte_level, "<|endoftext|>", "<|endoftext|>", gpt2_pattern},
    {"GPTNeoXTokenizer", vocabulary::scheme::byte_level, "<|endoftext|>", "<|endoftext|>", gpt2_pattern, true},
    {"Qwen2Tokenizer", vocabulary::scheme::byte_level, "", "<|endoftext|>", qwen2_pattern, true},
    {"Qwen3_5Tokenizer", vocabulary::scheme::byte_level, "", "<|endoftext|>", qwen35_pattern, true},
    {"XLMRobertaTokenizer", vocabulary::scheme::unigram, "<s>", "</s>"},
    {usual_wordpiece_class, vocabulary::scheme::wordpiece, "", ""},
    {"ElectraTokenizer", vocabulary::scheme::wordpiece, "", ""},
});

inline bool is_mistral(const json_field& model) {
    const auto type = model["model_type"].value_or<std::string_view>("");
    return type == "mistral" || type == "ministral" || type == "mistral3" || type == "ministral3";
}

/// The name of the class that AutoTokenizer picks, from tokenizer_config.json and config.json. It may be empty.
inline std::string_view tokenizer_class_name(const json_field& config, const json_field& model) {
    const auto type = model["model_type"].value_or<std::string_view>("");
    // For these types, the class that is named is not trusted.
    if (type == "qwen2") return "Qwen2Tokenizer";
    if (type.starts_with("qwen3_5")) return "Qwen3_5Tokenizer";
    if (is_mistral(model) || type == "phi3") return "";
    const std::string_view usual = type.starts_with("qwen3") ? "Qwen2Tokenizer"
                                   : type == "xlm-roberta"   ? "XLMRobertaTokenizer"
                                   : type == "gpt2"          ? "GPT2Tokenizer"
                                   : type == "rwkv"          ? "GPTNeoXTokenizer"
                                                             : "";
    std::string_view name = config["tokenizer_class"].value_or(model["tokenizer_class"].value_or(usual));
    if (name.ends_with("Fast")) name.remove_suffix(4);
    return name;
}

/// That class, if it is for this kind of vocabulary. Null stands for the class that takes a tokenizer.json as it is.
inline const tokenizer_class* find_tokenizer_class(std::string_view name, vocabulary::scheme kind) {
    for (const std::string_view variant : {"Distil", "Mobile", "Squeeze", "Conv"})  // these only rename that class
        if (name.starts_with(variant) && name.substr(variant.size()) == usual_wordpiece_class)
            name = usual_wordpiece_class;
    const auto found = std::find_if(tokenizer_classes.begin(), tokenizer_classes.end(),
                                    [&](const tokenizer_class& one) { return one.name == name && one.kind == kind; });
    return found == tokenizer_classes.end() ? nullptr : &*found;
}

}  // namespace weft::detail
