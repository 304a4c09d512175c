// Reads the config.json of a LLaMA-family model, as transformers 4 and 5 write it.
#pragma once

#include <weft/io/json.hpp>
#include <weft/nn/llama_config.hpp>

#include <algorithm>
#include <cmath>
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

/// Python takes 0 and null for "not given" in most of these, and a null `truncate` for false.
inline void read_yarn_json(const json_field& object, rope_config& rope) {
    if (const float beta = object["beta_fast"].value_or(0.0F); beta != 0) rope.beta_fast = beta;
    if (const float beta = object["beta_slow"].value_or(0.0F); beta != 0) rope.beta_slow = beta;
    rope.truncate = object["truncate"].value_or(!object["truncate"].exists());
    const double over = object["mscale"].value_or(0.0);
    const double under = object["mscale_all_dim"].value_or(0.0);
    if (object["attention_factor"]) {
        rope.attention_factor = object["attention_factor"].as<float>();
    } else if (over != 0 && under != 0 && rope.factor > 1) {
        const double slope = 0.1 * std::log(double{rope.factor});
        rope.attention_factor = static_cast<float>((1 + over * slope) / (1 + under * slope));
    }
}

/// A rope_scaling that has any member replaces all of rope_parameters.
inline rope_config read_rope_json(const json_field& json, std::size_t context) {
    const json_field object = json[json["rope_scaling"].raw().empty() ? "rope_parameters" : "rope_scaling"];
    for (const std::string_view kind : {"full_attention", "sliding_attention"})
        if (object[kind]) object[kind].refuse<unsupported_error>("is not supported: all layers must share one RoPE");
    const auto inner_or_outer = [&](std::string_view key) { return object[key] ? object[key] : json[key]; };
    rope_config rope;
    rope.scaling = read_rope_scaling(object[object["rope_type"] ? "rope_type" : "type"]);
    rope.theta = inner_or_outer("rope_theta").value_or(rope.theta);
    if (rope.scaling == rope_scaling::none) return rope;

    require_json(inner_or_outer("partial_rotary_factor"), 1);  // these families' plain RoPE does not read it
    constexpr std::string_view original = "original_max_position_embeddings";
    if (rope.scaling != rope_scaling::linear)
        rope.original_context = json_size(json[original] ? json[original] : object[original], most_context, context);
    const json_field factor = object["factor"];
    const bool implied = rope.scaling == rope_scaling::yarn && factor.exists() && !factor;
    rope.factor =
        implied ? static_cast<float>(context) / static_cast<float>(rope.original_context) : factor.as<float>();
    if (rope.scaling == rope_scaling::llama3) {
        rope.low_freq_factor = object["low_freq_factor"].as<float>();
        rope.high_freq_factor = object["high_freq_factor"].as<float>();
    } else if (rope.scaling == rope_scaling::yarn) {
        read_yarn_json(object, rope);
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
        if (kind == "full_attention" || kind == "attention")
            windows[layer] = 0;
        else if (kind != "sliding_attention")
            kinds.at(layer).refuse<unsupported_error>("is \"", printable(kind),
                                                      "\", but must be full_attention or sliding_attention");
    }
    return windows;
}

/// What a family's class in transformers has for the sizes that a config leaves out.
struct llama_json_defaults {
    std::size_t ffn, vocab, context;
    std::size_t kv_heads;  // 0 for as many as there are heads

    static llama_json_defaults of(std::string_view type) {
        if (type == "llama") return {.ffn = 11008, .vocab = 32000, .context = 2048, .kv_heads = 0};
        if (type.starts_with("qwen")) return {.ffn = 22016, .vocab = 151936, .context = 32768, .kv_heads = 32};
        return {.ffn = 14336, .vocab = 32000, .context = 131072, .kv_heads = 8};
    }
};

/// For a model_type of llama, mistral, ministral, qwen2 or qwen3. A field that transformers does not read for that
/// family is not read here.
inline llama_config read_llama_json(const json_field& json) {
    const auto type = json["model_type"].as<std::string_view>();
    if (json["hidden_act"].raw() != "swish") require_json(json["hidden_act"], "silu");
    require_json(json["is_causal"], true);
    if (!json["per_layer_config"].raw().empty())
        json["per_layer_config"].refuse<unsupported_error>("is not supported: all layers must have the same settings");

    const llama_json_defaults usual = llama_json_defaults::of(type);
    llama_config c;
    c.dim = json_size(json["hidden_size"], most_width, 4096);
    c.heads = json_size(json["num_attention_heads"], most_width, 32);
    const json_field kv_heads = json["num_key_value_heads"];
    const bool usual_kv_heads = !kv_heads.exists() && usual.kv_heads > 0 && c.heads % usual.kv_heads == 0;
    c.kv_heads = json_size(kv_heads, c.heads, usual_kv_heads ? usual.kv_heads : c.heads);
    c.head_size = json_size(json["head_dim"], most_width, type == "qwen3" ? 128 : c.dim / c.heads);
    c.ffn = json_size(json["intermediate_size"], most_width, usual.ffn);
    c.layers = json_size(json["num_hidden_layers"], most_layers, 32);
    c.vocab = json_size(json["vocab_size"], most_vocab, usual.vocab);
    c.context = json_size(json["max_position_embeddings"], most_context, usual.context);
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
