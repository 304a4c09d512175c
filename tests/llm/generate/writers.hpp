// Small models that generate, and options under which their texts are easy to compare.
#pragma once

#include "llm/small_model.hpp"
#include "support/slotted_model.hpp"

#include <weft/llm/generate/generation_options.hpp>
#include <weft/text/chat_format.hpp>

#include <limits>
#include <span>

namespace weft::test {

inline const chat_options chatml{.format = "chatml"};

/// 320 rows of embeddings, and 258 tokens.
inline any_model small_llama() {
    const temp_dir folder;
    write_byte_tokenizer(folder);
    small_model model;
    model.config["eos_token_id"] = 1;
    folder.write("generation_config.json", R"({"eos_token_id": [1, 7]})");
    return open(model.write(folder));
}

/// Leaves only lower-case letters, so that a reply neither stops nor changes when it is encoded again.
inline void letters_only(std::span<float> logits, std::span<const token> /*tokens*/) {
    for (std::size_t id = 0; id < logits.size(); ++id)
        if (id < 'a' || id > 'z') logits[id] = -std::numeric_limits<float>::infinity();
}

inline generation_options letters(std::size_t count) {
    return {.sampling = {.temperature = 2, .seed = 5}, .max_tokens = count, .edit_logits = letters_only};
}

/// `model`, with a token for each byte and ChatML's two.
inline any_model with_bytes(slotted_model model) {
    return any_model(std::move(model), tokenizer(byte_vocabulary({"<|im_start|>", "<|im_end|>"})));
}

/// One with a KV cache, one with a window, and one with recurrent values too.
inline std::vector<any_model> every_kind_of_state() {
    return {small_llama(), with_bytes(slotted_model({{.causal = true, .window = 20}, {.causal = true}})),
            with_bytes(slotted_model({{.causal = true}}, true))};
}

}  // namespace weft::test
