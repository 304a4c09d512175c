// Reads the config.json of a LLaMA-family model, as transformers 4 and 5 write it.
#pragma once

#include <weft/io/json.hpp>
#include <weft/nn/llama_config.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// A size from 1 to `most`. A `fallback` of 0 means that the field must be there.
inline std::size_t json_size(const json_field& field, std::size_t most, std::size_t fallback = 0) {
    if (!field && fallback > 0) return fallback;
    const auto size = field.as<std::size_t>();
    if (size < 1 || size > most) field.refuse("is ", size, ", but must be from 1 to ", most);
    return size;
}

/// Refuses a setting that is there with another value than the only one that weft runs.
inline void require_json(const json_field& field, const nlohmann::json& only) {
    if (field && field.raw() != only)
        field.refuse<unsupported_error>("is ", printable(field.raw().dump()), ", but only ", only.dump(),
                                        " is supported");
}

inline rope_scaling read_rope_scaling(const json_field& type) {
    const auto name = type.value_or<std::string_view>("default");
    if (name == "default") return rope_scaling::none;
    if (name == "linear") return rope_scaling::linear;
    if (name == "llama3") return rope_scaling::llama3;
    if (name == "yarn") return rope_scaling::yarn;
    type.refuse<unsupported_error>("is \"", printable(name), "\", but must be default, linear, llama3 or yarn");
}

inline rope_config read_rope_json(const json_field& json, std::size_t context) {
    const json_field object = json[json["rope_scaling"] ? "rope_scaling" : "rope_parameters"];
    const auto inner_or_outer = [&](std::string_view key) { return object[key] ? object[key] : json[key]; };
    rope_config rope;
    rope.scaling = read_rope_scaling(object[object["rope_type"] ? "rope_type" : "type"]);
    constexpr auto known = std::to_array<std::string_view>({"rope_type", "type", "rope_theta", "factor",
                                                            "original_max_position_embeddings", "low_freq_factor",
                                                            "high_freq_factor", "beta_fast", "beta_slow", "truncate",
                                                            "attention_factor", "partial_rotary_factor", "finetuned"});
    for (const auto& [key, value] : object.members())
        if (value && std::find(known.begin(), known.end(), key) == known.end())
            value.refuse<unsupported_error>("is not supported");
    require_json(inner_or_outer("partial_rotary_factor"), 1);
    rope.theta = inner_or_outer("rope_theta").value_or(rope.theta);
    if (rope.scaling == rope_scaling::none) return rope;

    rope.factor = object["factor"].as<float>();
    rope.original_context = json_size(inner_or_outer("original_max_position_embeddings"), most_context, context);
    if (rope.scaling == rope_scaling::llama3) {
        rope.low_freq_factor = object["low_freq_factor"].as<float>();
        rope.high_freq_factor = object["high_freq_factor"].as<float>();
    } else if (rope.scaling == rope_scaling::yarn) {
        rope.beta_fast = object["beta_fast"].value_or(rope.beta_fast);
        rope.beta_slow = object["beta_slow"].value_or(rope.beta_slow);
        rope.truncate = object["truncate"].value_or(rope.truncate);
        if (object["attention_factor"]) rope.attention_factor = object["attention_factor"].as<float>();
    }
    return rope;
}

inline std::vector<std::size_t> read_windows_json(const json_field& json, std::string_view type, std::size_t layers) {
    const bool qwen = type.starts_with("qwen");
    const json_field size = json["sliding_window"];
    if (type == "llama" || (qwen && !json["use_sliding_window"].value_or(false)) || (size.exists() && !size)) return {};
    std::vector<std::size_t> windows(layers, json_size(size, most_context, 4096));
    const json_field kinds = json["layer_types"];
    if (!kinds) {
        if (qwen)
            std::fill_n(windows.begin(), std::min(layers, json["max_window_layers"].value_or<std::size_t>(28)), 0);
        return windows;
    }
    if (kinds.size() != layers) kinds.refuse("has ", kinds.size(), " entries for ", layers, " layers");
    for (std::size_t layer = 0; layer < layers; ++layer) {
        const auto kind = kinds.at(layer).as<std::string_view>();
        if (kind == "full_attention")
            windows[layer] = 0;
        else if (kind != "sliding_attention")
            kinds.at(layer).refuse<unsupported_error>("is \"", printable(kind),
                                                      "\", but must be full_attention or sliding_attention");
    }
    return windows;
}

/// For a model_type of llama, mistral, qwen2 or qwen3. An absent field has that family's default in transformers.
inline llama_config read_llama_json(const json_field& json) {
    const auto type = json["model_type"].as<std::string_view>();
    if (json["hidden_act"].raw() != "swish") require_json(json["hidden_act"], "silu");
    require_json(json["rope_interleaved"], false);
    require_json(json["is_causal"], true);
    require_json(json["use_bidirectional_attention"], false);

    llama_config c;
    c.dim = json_size(json["hidden_size"], most_width);
    c.heads = json_size(json["num_attention_heads"], most_width);
    const bool eight_kv_heads = type == "mistral" && !json["num_key_value_heads"].exists();
    c.kv_heads = json_size(json["num_key_value_heads"], c.heads, eight_kv_heads ? 8 : c.heads);
    c.head_size = json_size(json["head_dim"], most_width, type == "qwen3" ? 128 : c.dim / c.heads);
    c.ffn = json_size(json["intermediate_size"], most_width);
    c.layers = json_size(json["num_hidden_layers"], most_layers);
    c.vocab = json_size(json["vocab_size"], most_vocab);
    c.context = json_size(json["max_position_embeddings"], most_context,
                          type == "llama" ? 2048 : (type == "mistral" ? 131072 : 32768));
    c.eps = json["rms_norm_eps"].value_or(1e-6F);
    c.tied_embeddings = json["tie_word_embeddings"].value_or(false);
    c.out_bias = (type == "llama" || type == "qwen3") && json["attention_bias"].value_or(false);
    c.qkv_bias = c.out_bias || type == "qwen2";
    c.ffn_bias = type == "llama" && json["mlp_bias"].value_or(false);
    c.qk_norm = type == "qwen3";
    c.windows = read_windows_json(json, type, c.layers);
    c.rope = read_rope_json(json, c.context);
    return c;
}

}  // namespace weft::detail
