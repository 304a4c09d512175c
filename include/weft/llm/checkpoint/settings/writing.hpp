// Runs a family's table to make a config.json, or the keys of a GGUF file.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/llm/checkpoint/settings/written_rope.hpp>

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

    void rope(rope_config& member, const nn::rope_keys& keys) override { write_rope_json(member, keys, *this, config); }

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
    std::vector<setting_tensor> tensors;

    gguf_settings_writer(nn::dialect of, const nn::family_name& under, std::string refusal)
        : settings_writer(of, under, std::move(refusal)) {
        keys.set("general.architecture", under.gguf);
    }

    void rope(rope_config& rope, const nn::rope_keys& which) override {
        gguf_rope_writer(rope, which, *this, keys).write(tensors);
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
};

}  // namespace weft::detail::inline WEFT_ISA
