// RoPE's settings in a config.json, as transformers 4 and 5 write them.
#pragma once

#include <weft/io/json.hpp>
#include <weft/nn/family/setting_table.hpp>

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

/// A rope_scaling that has any member replaces all of rope_parameters, unless those differ by layer type.
inline json_field rope_object(const json_field& json, const nn::rope_keys& keys) {
    json_field scaling = json["rope_scaling"];
    if (keys.layer_type.empty()) {
        json_field object = scaling.raw().empty() ? json["rope_parameters"] : scaling;
        for (const std::string_view kind : {"full_attention", "sliding_attention"})
            if (object[kind])
                object[kind].refuse<unsupported_error>("is not supported: all layers must share one RoPE");
        return object;
    }
    json_field own = json["rope_parameters"][keys.layer_type];
    if (!keys.scaled || scaling.raw().empty()) return own;
    if (!own || !own["rope_type"]) return scaling;
    nlohmann::json both = own.raw();
    if (scaling["rope_type"].exists() || scaling["type"].exists()) both.erase("rope_type");
    both.update(scaling.raw());
    return json_field({{"rope_scaling", std::move(both)}}, json.path())["rope_scaling"];
}

/// `theta` is the family's own, for a config that gives none.
inline rope_config read_rope_json(const json_field& json, const nn::rope_keys& keys, float theta) {
    const json_field object = rope_object(json, keys);
    rope_config rope;
    rope.scaling = read_rope_scaling(object[object["rope_type"] ? "rope_type" : "type"]);
    rope.theta = object["rope_theta"].value_or(json[keys.theta.transformers].value_or(theta));
    if (rope.scaling == rope_scaling::none) return rope;
    constexpr std::string_view partial = "partial_rotary_factor";  // a family's plain RoPE may not read it
    if (!keys.partial) require_json(object[partial] ? object[partial] : json[partial], 1);

    constexpr std::string_view original = "original_max_position_embeddings";
    const bool outer = json[original] && keys.layer_type.empty();
    if (rope.scaling != rope_scaling::linear)
        rope.original_context = json_size(outer ? json[original] : object[original], most_context, keys.context);
    const json_field factor = object["factor"];
    const bool implied = rope.scaling == rope_scaling::yarn && factor.exists() && !factor;
    rope.factor =
        implied ? static_cast<float>(keys.context) / static_cast<float>(rope.original_context) : factor.as<float>();
    if (rope.scaling == rope_scaling::llama3) {
        rope.low_freq_factor = object["low_freq_factor"].as<float>();
        rope.high_freq_factor = object["high_freq_factor"].as<float>();
    } else if (rope.scaling == rope_scaling::yarn) {
        read_yarn_json(object, rope);
    }
    return rope;
}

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

/// The value of `rope_scaling`.
inline nlohmann::json rope_scaling_json(const rope_config& rope) {
    constexpr std::array names{"default", "linear", "llama3", "yarn"};
    nlohmann::json scaling{{"rope_type", names.at(static_cast<std::size_t>(rope.scaling))}};
    if (rope.scaling == rope_scaling::none) return scaling;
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
    return scaling;
}

}  // namespace weft::detail
