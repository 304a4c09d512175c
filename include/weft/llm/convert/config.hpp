// Writes the config.json of a model that came without one.
#pragma once

#include <weft/io/json.hpp>
#include <weft/llm/convert/job.hpp>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The llama3 scaling that GGUF's divisors were made from, if its frequency factors are the usual 1 and 4.
inline std::optional<rope_config> llama3_scaling_of(const rope_config& divided, std::size_t head_size) {
    const std::vector<float> wanted = divided.frequencies(head_size);
    rope_config rope{.theta = divided.theta, .scaling = rope_scaling::llama3};
    rope.factor = std::round(divided.divisors.back() * 1024) / 1024;  // the slowest pair is divided by all of it
    for (rope.original_context = 1; rope.original_context <= most_context && rope.factor > 0;
         rope.original_context *= 2)
        if (std::ranges::equal(rope.frequencies(head_size), wanted,
                               [](float a, float b) { return std::abs(a - b) <= 1e-5F * b; }))
            return rope;
    return std::nullopt;
}

/// In the spelling of transformers 4, which version 5 reads too.
inline void add_rope_json(nlohmann::json& json, const conversion& job, const llama_config& c) {
    rope_config rope = c.rope;
    naming_file(job.model.file.path, [&] { return rope.frequencies(c.head_size); });
    if (std::ranges::any_of(rope.divisors, [](float divisor) { return divisor != 1; })) {
        const std::optional<rope_config> found = llama3_scaling_of(rope, c.head_size);
        if (!found || rope.scale() != 1)
            job.refuse("config.json has no setting that gives the frequencies of ", gguf_rope_divisors);
        rope = *found;
    }
    json["rope_theta"] = rope.theta;
    if (rope.scaling == rope_scaling::none) return;
    nlohmann::json& scaling = json["rope_scaling"];
    scaling["rope_type"] = rope.scaling == rope_scaling::linear ? "linear"
                           : rope.scaling == rope_scaling::yarn ? "yarn"
                                                                : "llama3";
    scaling["factor"] = rope.factor;
    if (rope.scaling != rope_scaling::linear) scaling["original_max_position_embeddings"] = rope.original_context;
    if (rope.scaling == rope_scaling::llama3) {
        scaling["low_freq_factor"] = rope.low_freq_factor;
        scaling["high_freq_factor"] = rope.high_freq_factor;
    } else if (rope.scaling == rope_scaling::yarn) {
        scaling["beta_fast"] = rope.beta_fast;
        scaling["beta_slow"] = rope.beta_slow;
        if (!rope.truncate) scaling["truncate"] = false;
        if (rope.attention_factor) scaling["attention_factor"] = *rope.attention_factor;
    }
}

/// The family is the one whose class in transformers has just these biases, norms and windows.
inline nlohmann::json llama_config_json(const conversion& job, const llama_config& c) {
    const bool windowed = !c.windows.empty();
    const bool paired_biases = c.qkv_bias == c.out_bias;
    const std::string family = c.qk_norm ? "Qwen3" : !paired_biases ? "Qwen2" : windowed ? "Mistral" : "Llama";
    const bool fits = family == "Llama" || (!c.ffn_bias && (family == "Qwen3"   ? paired_biases
                                                            : family == "Qwen2" ? c.qkv_bias && !windowed
                                                                                : !c.qkv_bias));
    if (!fits) job.refuse("no model in transformers has this mix of biases and sliding windows");
    nlohmann::json json{
        {"model_type", lower_case(family)},     {"hidden_act", "silu"},          {"hidden_size", c.dim},
        {"intermediate_size", c.ffn},           {"num_hidden_layers", c.layers}, {"num_attention_heads", c.heads},
        {"num_key_value_heads", c.kv_heads},    {"head_dim", c.head_size},       {"vocab_size", c.vocab},
        {"max_position_embeddings", c.context}, {"rms_norm_eps", c.eps}};
    json["architectures"][0] = family + "ForCausalLM";
    if (family == "Llama" || family == "Qwen3") json["attention_bias"] = c.out_bias;
    if (family == "Llama") json["mlp_bias"] = c.ffn_bias;
    if (windowed) json["sliding_window"] = c.windows.front();
    add_rope_json(json, job, c);
    return json;
}

inline nlohmann::json rwkv_config_json(const rwkv_config& c, std::string_view dtype) {
    const bool four = c.version == rwkv_version::v4;
    nlohmann::json json{{"model_type", four ? "rwkv" : message("rwkv", name_of(c.version).front())},
                        {"hidden_size", c.dim},
                        {"attention_hidden_size", c.dim},
                        {"intermediate_size", c.ffn},
                        {"num_hidden_layers", c.layers},
                        {"vocab_size", c.vocab},
                        {"layer_norm_epsilon", c.eps}};
    if (four) {
        json["architectures"][0] = "RwkvForCausalLM";
        json["rescale_every"] = dtype == "f16" ? 6 : 0;  // it keeps f16 in range, but moves the logits a little
    } else {
        json["head_size"] = c.head_size;
    }
    return json;
}

}  // namespace weft::detail::inline WEFT_ISA
