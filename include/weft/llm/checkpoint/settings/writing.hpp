// Runs a family's table to make a config.json, or the keys of a GGUF file.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/llm/checkpoint/settings/gguf_rope.hpp>
#include <weft/llm/checkpoint/settings/json_rope.hpp>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

class settings_writer : public nn::setting_table {
public:
    std::vector<std::string> notes;

    void note(std::string_view sentence) override { notes.emplace_back(sentence); }
    void size(const nn::setting_key& key, std::size_t& member, std::size_t /*most*/) override { row(key, &member); }
    void sizes(const nn::setting_key& key, std::vector<std::size_t>& member, std::size_t /*layers*/,
               std::size_t /*most*/, std::size_t /*least*/) override {
        if (member.empty()) return;
        if (std::ranges::count(member, member.front()) == std::ssize(member))
            row(key, &member.front());
        else
            differing_sizes(key, member);
    }

protected:
    /// `refusal` is how the message starts if the files cannot hold the model.
    settings_writer(nn::dialect of, const nn::family_name& under, std::string refusal)
        : setting_table(task::write, of, under), refusal_(std::move(refusal)) {}

    virtual void differing_sizes(const nn::setting_key& key, std::vector<std::size_t>& member) { row(key, &member); }

    void identify(const nn::setting_key& key, const std::vector<float>& /*values*/) override {
        if ((in(nn::dialect::gguf) ? key.gguf : key.transformers).empty()) lacks(message("key for ", key.own()));
    }

    [[nodiscard]] std::string place_of(const nn::setting_key& key) const override {
        return key.own().empty() ? refusal_ : message(refusal_, key.own(), ' ');
    }

private:
    std::string refusal_;
};

class json_settings_writer final : public settings_writer {
public:
    nlohmann::json config;

    json_settings_writer(nn::dialect of, const nn::family_name& under, std::string refusal)
        : settings_writer(of, under, std::move(refusal)), config{{"model_type", under.transformers}} {
        if (!under.model_class.empty()) config["architectures"][0] = under.model_class;
    }

    /// In the spelling of transformers 4, which version 5 reads too, and by layer type as well if layers differ.
    void rope(rope_config& member, const nn::rope_keys& keys) override {
        rope_config rope = member;
        static_cast<void>(rope.frequencies(keys.size));  // which checks it
        if (std::ranges::any_of(rope.divisors, [](float divisor) { return divisor != 1; })) {
            const std::optional<rope_config> found = llama3_scaling_of(rope, keys.size);
            if (!found || rope.scale() != 1)
                lacks(message("setting that gives the frequencies of ", gguf_rope_divisors));
            rope = *found;
        }
        nlohmann::json scaling = rope_scaling_json(rope);
        config[std::string(keys.theta.transformers)] = rope.theta;
        if (keys.scaled && rope.scaling != rope_scaling::none) config["rope_scaling"] = scaling;
        scaling["rope_theta"] = rope.theta;
        if (!keys.layer_type.empty()) config["rope_parameters"][std::string(keys.layer_type)] = scaling;
    }

private:
    void row(const nn::setting_key& key, member_pointer member) override {
        if (key.transformers.empty()) return;
        std::visit([&](const auto* own) { member_at(config, key.transformers) = json_of(*own); }, member);
    }

    /// As transformers writes them: the first layer's, and the others' under numbers of one length.
    void differing_sizes(const nn::setting_key& key, std::vector<std::size_t>& member) override {
        if (key.transformers.empty()) return;
        row(key, &member.front());
        for (std::size_t layer = 0; layer < member.size(); ++layer) {
            if (member[layer] == member.front()) continue;
            std::string number = message(layer);
            number.insert(0, message(member.size() - 1).size() - number.size(), '0');
            config["per_layer_config"][number][std::string(key.transformers)] = member[layer];
        }
    }

    static nlohmann::json& member_at(nlohmann::json& object, std::string_view path) {
        const std::size_t dot = path.find('.');
        nlohmann::json& first = object[std::string(path.substr(0, dot))];
        return dot == path.npos ? first : member_at(first, path.substr(dot + 1));
    }

    static nlohmann::json json_of(const auto& value) { return value; }
    static nlohmann::json json_of(const nn::label_names& labels) {
        nlohmann::json by_number;
        for (std::size_t i = 0; i < labels.names.size(); ++i) by_number[message(i)] = labels.names[i];
        return by_number;
    }
};

class gguf_settings_writer final : public settings_writer {
public:
    gguf_keys keys;
    std::vector<float> divisors;  // for the tensor of that name, if there are any

    gguf_settings_writer(nn::dialect of, const nn::family_name& under, std::string refusal)
        : settings_writer(of, under, std::move(refusal)) {
        keys.set("general.architecture", under.gguf);
    }

    void rope(rope_config& rope, const nn::rope_keys& which) override {
        const std::vector<float> stretched = rope.frequencies(which.size);
        set(which.theta.gguf, rope.theta);
        if (!which.scaled) {
            if (rope != rope_config{.theta = rope.theta}) lacks(message("scaling of RoPE for ", which.layer_type));
            return;
        }
        set("rope.dimension_count", which.size);
        divisors = rope.divisors;
        if (rope.scaling == rope_scaling::llama3) {
            set_divisors(rope_config{.theta = rope.theta}.frequencies(which.size), stretched);
        } else if (rope.scaling != rope_scaling::none) {
            set("rope.scaling.type", rope.scaling == rope_scaling::yarn ? "yarn" : "linear");
            set("rope.scaling.factor", rope.factor);
            if (rope.scaling == rope_scaling::yarn) set_yarn(rope, which);
        }
        if (!divisors.empty() && !which.gguf_divisors) lacks("llama3 scaling of RoPE");
    }

private:
    void row(const nn::setting_key& key, member_pointer member) override {
        if (!key.gguf.empty()) std::visit([&](const auto* own) { set(key.gguf, *own); }, member);
    }

    template <class T>
    void set(std::string_view key, const T& value) {
        keys.set(gguf_key_under(name.gguf, key), value);
    }
    void set(std::string_view key, std::size_t value) {
        if (value > std::numeric_limits<std::uint32_t>::max()) lacks(message("room for a ", key, " of ", value));
        set(key, static_cast<std::uint32_t>(value));
    }
    void set(std::string_view key, const std::vector<std::size_t>& values) {
        std::vector<std::int32_t> narrow;  // as llama.cpp's converter writes a list
        for (const std::size_t value : values) {
            if (!std::in_range<std::int32_t>(value)) lacks(message("room for a ", key, " of ", value));
            narrow.push_back(static_cast<std::int32_t>(value));
        }
        set(key, narrow);
    }
    void set(std::string_view key, const nn::label_names& labels) { set(key, labels.names); }
    void set(std::string_view /*key*/, std::nullptr_t /*value*/) {}

    void set_divisors(std::vector<float> usual, const std::vector<float>& wanted) {
        divisors = std::move(usual);
        for (std::size_t i = 0; i < divisors.size(); ++i) divisors[i] /= wanted[i];
    }

    /// llama.cpp multiplies its own scale by attn_factor, and reads no key for the ramp.
    void set_yarn(const rope_config& rope, const nn::rope_keys& which) {
        set("rope.scaling.original_context_length", rope.original_context);
        const rope_config usual{.theta = rope.theta,
                                .scaling = rope_scaling::yarn,
                                .factor = rope.factor,
                                .original_context = rope.original_context};
        if (rope.scale() != usual.scale()) set("rope.scaling.attn_factor", rope.scale() / usual.scale());
        const std::vector<float> wanted = rope.frequencies(which.size);
        if (wanted == usual.frequencies(which.size)) return;
        if (!which.gguf_divisors)
            refuse({},
                   message("llama.cpp's ", name.gguf, " runs YaRN only with beta_fast 32, beta_slow 1 and truncate"));
        set_divisors(usual.frequencies(which.size), wanted);
        if (!rope.divisors.empty()) return;
        keys.set(gguf_ramp_beta_fast, rope.beta_fast);
        keys.set(gguf_ramp_beta_slow, rope.beta_slow);
        keys.set(gguf_ramp_truncate, rope.truncate);
    }
};

}  // namespace weft::detail::inline WEFT_ISA
