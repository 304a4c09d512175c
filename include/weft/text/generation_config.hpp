// Reads and writes a model's generation defaults, as generation_config.json and as GGUF keys.
#pragma once

#include <weft/core/error.hpp>
#include <weft/core/limits.hpp>
#include <weft/io/gguf.hpp>
#include <weft/io/gguf_writer.hpp>
#include <weft/io/json.hpp>
#include <weft/text/generation_defaults.hpp>
#include <weft/text/utf8.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// A setting of transformers that changes which tokens are chosen, and that weft lacks.
struct lacking_setting {
    std::string_view name;
    std::optional<double> off{};  // the number that does nothing; null, false and empty lists never do anything
    bool when_drawing = false;    // it does nothing either when the highest logit is taken
};

inline constexpr auto lacking_settings = std::to_array<lacking_setting>({
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"dola_layers"},
    {"guidance_scale", 1},
    {"sequence_bias"},
    {"force_words_ids"},
    {"constraints"},
    {"token_healing"},
    {"max_time"},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"forced_bos_token_id"},
    {"exponential_decay_length_penalty"},
    {"begin_suppress_tokens"},
    {"watermarking_config"},
    {"top_h", 1, true},
    {"typical_p", 1, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
});

/// Collects the settings. A bad one becomes the `refusal`, since it must not keep a model from opening.
class generation_defaults_reader {
public:
    generation_defaults result;

    explicit generation_defaults_reader(const json_field& config) {
        for (const auto step : {&self::read_drawing, &self::read_penalty, &self::read_ends, &self::read_bans})
            attempt([&] { (this->*step)(config); });
        for (const lacking_setting& setting : lacking_settings) {
            const json_field value = config[setting.name];
            const nlohmann::json& raw = value.raw();
            const bool off = raw.is_number() ? raw.get<double>() == setting.off : raw.empty() || raw == false;
            if (!off && !(setting.when_drawing && result.temperature == 0.0f)) lack(value);
        }
    }

    generation_defaults_reader(const gguf_metadata& keys, const std::string& path) {
        attempt([&] { read_gguf_numbers(keys, path); });
        attempt([&] { read_gguf_sequence(keys); });
        attempt([&] { ban(keys.find<std::vector<token>>("tokenizer.ggml.suppress_tokens").value_or(no_tokens())); });
    }

private:
    using self = generation_defaults_reader;

    static std::vector<token> no_tokens() { return {}; }

    /// Counts of 0 and below turn a setting off.
    static std::size_t count(float value) { return static_cast<std::size_t>(std::clamp(value, 0.0f, 0x1p30f)); }
    static std::size_t window(float value) { return value < 0 ? generation_defaults::whole_text : count(value); }

    void refuse(const std::string& why) {
        if (result.refusal.empty()) result.refusal = why;
    }

    void attempt(const auto& read) {
        try {
            read();
        } catch (const file_error& problem) {
            refuse(problem.what());
        }
    }

    void lack(const json_field& value) {
        const std::string text = value.raw().dump();
        result.unsupported[value.name()] = text;
        refuse(message(value.path(), ": ", value.name(), " is ", printable(text), ", which weft's sampler lacks"));
    }

    void ban(const std::vector<token>& ids) {
        std::vector<token>& banned = result.banned_tokens;
        banned.insert(banned.end(), ids.begin(), ids.end());
        std::erase_if(banned, [](token id) { return id < 0; });
        std::sort(banned.begin(), banned.end());
        banned.erase(std::unique(banned.begin(), banned.end()), banned.end());
    }

    static std::optional<float> at_least_zero(const json_field& value) {
        if (!value) return std::nullopt;
        if (value.as<float>() < 0) value.refuse("is ", value.as<float>(), ", but must be at least 0");
        return value.as<float>();
    }

    void read_drawing(const json_field& config) {
        result.temperature = config["do_sample"].value_or(true) ? at_least_zero(config["temperature"]) : 0.0f;
        if (const json_field top_k = config["top_k"]) result.top_k = count(top_k.as<float>());
        if (const auto top_p = at_least_zero(config["top_p"])) result.top_p = std::min(*top_p, 1.0f);
        if (const auto min_p = at_least_zero(config["min_p"])) result.min_p = std::min(*min_p, 1.0f);
    }

    /// `penalty_last_n` is the name that llama.cpp's converter looks for in this file.
    void read_penalty(const json_field& config) {
        const json_field penalty = config["repetition_penalty"];
        if (penalty && penalty.as<float>() <= 0) penalty.refuse("is ", penalty.as<float>(), ", but must be above 0");
        if (penalty) result.repeat_penalty = penalty.as<float>();
        if (const json_field last = config["penalty_last_n"])
            result.penalty_window = window(last.as<float>());
        else if (result.repeat_penalty.value_or(1) != 1)
            result.penalty_window = generation_defaults::whole_text;
    }

    void read_ends(const json_field& config) {
        if (const json_field most = config["max_new_tokens"]) result.max_tokens = most.as<std::size_t>();
        const json_field stops = config["stop_strings"];
        for (const json_field& stop : stops.raw().is_string() ? std::vector{stops} : stops.elements()) {
            const auto text = stop.as<std::string>();
            if (text.empty() || text.size() > limits::stop_string_bytes)
                stop.refuse("has ", text.size(), " bytes, but needs 1 to ", limits::stop_string_bytes);
            result.stop_strings.push_back(text);
        }
    }

    /// transformers never bans an end token as a bad word.
    void read_bans(const json_field& config) {
        std::vector<token> ids = config["suppress_tokens"].value_or(no_tokens());
        const nlohmann::json ends = config["eos_token_id"].raw();
        const json_field words = config["bad_words_ids"];
        bool has_phrase = false;
        for (const json_field& word : words.elements()) {
            has_phrase = has_phrase || word.size() != 1;
            if (word.size() == 1 && std::find(ends.begin(), ends.end(), word.at(0).raw()) == ends.end())
                ids.push_back(word.at(0).as<token>());
        }
        if (has_phrase) lack(words);
        ban(ids);
    }

    void read_gguf_numbers(const gguf_metadata& keys, const std::string& path) {
        const auto number = [&](std::string_view name) {
            const std::string key = message("general.sampling.", name);
            const auto value = keys.find<float>(key);
            if (value && !std::isfinite(*value)) fail<file_error>(path, ": key ", key, " is not a finite number");
            return value;
        };
        if (const auto temperature = number("temp")) result.temperature = std::max(*temperature, 0.0f);
        if (const auto top_k = number("top_k")) result.top_k = count(*top_k);
        if (const auto top_p = number("top_p")) result.top_p = std::clamp(*top_p, 0.0f, 1.0f);
        if (const auto min_p = number("min_p")) result.min_p = std::clamp(*min_p, 0.0f, 1.0f);
        if (const auto last = number("penalty_last_n")) result.penalty_window = window(*last);
        if (const auto penalty = number("penalty_repeat")) {
            if (*penalty <= 0)
                fail<file_error>(path, ": key general.sampling.penalty_repeat is ", *penalty, ", but must be above 0");
            result.repeat_penalty = penalty;
            result.penalty_window = result.penalty_window.value_or(64);  // llama.cpp's
        }
        for (const std::string_view name : {"mirostat", "xtc_probability"}) {
            const float value = number(name).value_or(0);
            const bool off = value <= 0 || (name != "mirostat" && number("xtc_threshold").value_or(0) > 0.5f);
            if (off) continue;
            result.unsupported[std::string(name)] = message(value);
            refuse(message(path, ": key general.sampling.", name, " is ", value, ", which weft's sampler lacks"));
        }
    }

    /// llama.cpp runs only the steps that the sequence names, each of which has several spellings.
    void read_gguf_sequence(const gguf_metadata& keys) {
        std::string steps = keys.find<std::string>("general.sampling.sequence").value_or("");
        if (steps.empty()) return;
        std::erase_if(steps, [](char c) { return c == '_' || c == '-'; });
        const auto lacks = [&](std::string_view name) { return steps.find(name) == std::string::npos; };
        if (lacks("temp")) result.temperature = 1.0f;
        if (lacks("topk")) result.top_k = 0;
        if (lacks("topp") && lacks("nucleus")) result.top_p = 1.0f;
        if (lacks("minp")) result.min_p = 0.0f;
        if (lacks("penalties")) result.repeat_penalty = 1.0f;
    }
};

/// From generation_config.json, or from config.json where there is none.
inline generation_defaults read_generation_defaults(const json_field& config) {
    return generation_defaults_reader(config).result;
}

inline generation_defaults read_generation_defaults(const gguf_metadata& keys, const std::string& path) {
    return generation_defaults_reader(keys, path).result;
}

/// The members of a generation_config.json, which are none if the model says nothing.
inline nlohmann::json generation_config_json(const generation_defaults& own) {
    auto config = nlohmann::json::object();
    const auto set = [&](const char* name, const auto& value) {
        if (value) config[name] = nlohmann::json::parse(message(*value));  // 0.6, not the double that is nearest 0.6f
    };
    const bool greedy = own.temperature == 0.0f;
    if (own.temperature || own.top_k || own.top_p || own.min_p) config["do_sample"] = !greedy;
    if (!greedy) set("temperature", own.temperature);
    set("top_k", own.top_k);
    set("top_p", own.top_p);
    set("min_p", own.min_p);
    set("repetition_penalty", own.repeat_penalty);
    if (own.penalty_window != generation_defaults::whole_text) set("penalty_last_n", own.penalty_window);
    set("max_new_tokens", own.max_tokens);
    if (!own.stop_strings.empty()) config["stop_strings"] = own.stop_strings;
    if (!own.banned_tokens.empty()) config["suppress_tokens"] = own.banned_tokens;
    for (const auto& [name, value] : own.unsupported) config[name] = nlohmann::json::parse(value);
    return config;
}

/// Sets the keys, and gives the names of the settings that GGUF has no key for.
inline std::vector<std::string> write_generation_defaults(const generation_defaults& own, gguf_keys& keys) {
    if (own.temperature) keys.set("general.sampling.temp", *own.temperature);
    if (own.top_k) keys.set("general.sampling.top_k", static_cast<std::int32_t>(*own.top_k));
    if (own.top_p) keys.set("general.sampling.top_p", *own.top_p);
    if (own.min_p) keys.set("general.sampling.min_p", *own.min_p);
    if (own.repeat_penalty) keys.set("general.sampling.penalty_repeat", *own.repeat_penalty);
    if (own.penalty_window) keys.set("general.sampling.penalty_last_n", static_cast<std::int32_t>(*own.penalty_window));
    if (!own.banned_tokens.empty()) keys.set("tokenizer.ggml.suppress_tokens", own.banned_tokens);
    std::vector<std::string> lost;
    if (own.max_tokens) lost.emplace_back("max_new_tokens");
    if (!own.stop_strings.empty()) lost.emplace_back("stop_strings");
    for (const auto& setting : own.unsupported)
        if (setting.first != "mirostat" && setting.first != "xtc_probability") lost.push_back(setting.first);
    return lost;
}

}  // namespace weft::detail
