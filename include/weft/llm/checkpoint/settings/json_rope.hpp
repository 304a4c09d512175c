// Reads RoPE's settings from a config.json, as transformers 4 and 5 write them.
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

inline rope_scaling read_rope_scaling(const json_field& type, const nn::rope_extras& also) {
    const auto name = type.value_or<std::string_view>("default");
    if (name == "default" || (name == "mrope" && also.sections)) return rope_scaling::none;
    if (also.longrope) {
        if (name == "longrope" || name == "su" || name == "yarn") return rope_scaling::longrope;
        type.refuse<unsupported_error>("is \"", printable(name), "\", but must be default or longrope");
    }
    if (name == "linear") return rope_scaling::linear;
    if (name == "llama3") return rope_scaling::llama3;
    if (name == "yarn") return rope_scaling::yarn;
    type.refuse<unsupported_error>("is \"", printable(name),
                                   "\", but must be default, linear, llama3, yarn or proportional");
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

inline constexpr std::string_view json_original_context = "original_max_position_embeddings";

/// The elements of a head that a `partial_rotary_factor` stands for, rounded down as in Python.
inline std::size_t share_of_head(const json_field& field, double fallback, std::size_t head_size) {
    const double share = field.value_or(fallback);
    if (share < 0 || share > 1) field.refuse("is ", share, ", but must be from 0 to 1");
    return static_cast<std::size_t>(share * static_cast<double>(head_size));
}

/// The class in transformers has an original context of its own, which beats the one in `object`.
inline void read_longrope_json(const json_field& json, const json_field& object, const nn::rope_keys& keys,
                               rope_config& rope) {
    rope.original_context = json_size(json[json_original_context], most_context, 4096);
    const auto factors = [pairs = rope.rotated_of(keys.size) / 2](const json_field& list) {
        if (list.size() != pairs) list.refuse("has ", list.size(), " entries for ", pairs, " frequencies");
        return list.as<std::vector<float>>();
    };
    rope.divisors = factors(object["short_factor"]);
    rope.long_divisors = factors(object["long_factor"]);
    const auto original = static_cast<double>(rope.original_context);
    const double factor = object["factor"].value_or(static_cast<double>(keys.context) / original);
    const double usual = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
    rope.attention_factor = object["attention_factor"].value_or(static_cast<float>(usual));
}

/// Linear, llama3 and yarn.
inline void read_stretching_json(const json_field& object, const json_field& original, const nn::rope_keys& keys,
                                 rope_config& rope) {
    if (rope.scaling != rope_scaling::linear) rope.original_context = json_size(original, most_context, keys.context);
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
    if (keys.also.score_factor || keys.also.query_beta) rope.mscale_all_dim = object["mscale_all_dim"].value_or(0.0F);
}

/// `usual` is the family's own, for a config that gives none. One that gives any takes only its theta from there.
inline rope_config read_rope_json(const json_field& json, const nn::rope_keys& keys, const rope_config& usual) {
    const json_field object = rope_object(json, keys);
    const json_field type = object[object["rope_type"] ? "rope_type" : "type"];
    const json_field partial = (object["partial_rotary_factor"] ? object : json)["partial_rotary_factor"];
    rope_config rope = object ? rope_config{} : usual;
    rope.theta = object["rope_theta"].value_or(json[keys.theta.transformers].value_or(usual.theta));
    if (keys.also.sections) rope.sections = object["mrope_section"].value_or(usual.sections);
    if (type.value_or<std::string_view>("") == "proportional" && keys.also.rotated_share == 0) {
        rope.still_pairs = keys.size / 2 - share_of_head(partial, 1, keys.size) / 2;
        rope.factor = object["factor"].value_or(1.0F);
        rope.scaling = rope.factor == 1 ? rope_scaling::none : rope_scaling::linear;
        return rope;
    }
    if (keys.also.rotated_share > 0) {
        const std::size_t size = share_of_head(partial, keys.also.rotated_share, keys.size);
        if (size == 0 || size % 2 != 0)
            partial.refuse("turns ", size, " elements of a head, but that must be even and above 0");
        rope.rotated = size == keys.size ? 0 : size;
    }
    if (!object) return rope;

    rope.scaling = read_rope_scaling(type, keys.also);
    const bool outer = json[json_original_context] && keys.layer_type.empty();
    const json_field original = (outer ? json : object)[json_original_context];
    if (keys.also.query_beta) rope.query_beta = object["llama_4_scaling_beta"].value_or(0.0F);
    if (rope.query_beta != 0) rope.original_context = json_size(original, most_context, keys.context);
    if (rope.scaling == rope_scaling::none) return rope;
    if (!keys.partial && keys.also.rotated_share == 0) require_json(partial, 1);  // plain RoPE may not read it
    if (rope.scaling == rope_scaling::longrope)
        read_longrope_json(json, object, keys, rope);
    else
        read_stretching_json(object, original, keys, rope);
    return rope;
}

}  // namespace weft::detail
