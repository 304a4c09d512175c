// Runs a family's table over a checkpoint's settings: a config.json, or the keys of a GGUF file.
#pragma once

#include <weft/io/rwkv_bin.hpp>
#include <weft/llm/checkpoint/settings/gguf_rope.hpp>
#include <weft/llm/checkpoint/settings/gguf_settings.hpp>
#include <weft/llm/checkpoint/settings/json_rope.hpp>
#include <weft/llm/checkpoint/tensor_finder.hpp>

#include <charconv>
#include <memory>
#include <set>
#include <string>

namespace weft::detail::inline WEFT_ISA {

class settings_reader : public nn::setting_table {
public:
    /// Refuses what the files' owner obeys in every family, if the table did not read it.
    virtual void finish(bool is_encoder) const = 0;

    /// The tensors that held settings.
    std::set<std::string, std::less<>> tensors_read;
    std::vector<std::string> unread;  // the starts of names, without their wrappers
    std::vector<std::string> notes;

    void note(std::string_view sentence) override { notes.emplace_back(sentence); }
    void leave_unread(const nn::tensor_name& start) override {
        for (const nn::stored_form& form : finder_.forms_of(start))
            if (!form.name.empty()) unread.emplace_back(finder_.core(form.name));
    }

    [[nodiscard]] std::optional<std::vector<std::size_t>> shape_of(const nn::tensor_name& tensor) const override {
        const std::optional<stored_tensor> found = finder_.tensor(tensor);
        if (!found) return std::nullopt;
        return found->shape;
    }

    [[nodiscard]] std::size_t extent_of(const nn::tensor_name& tensor, std::size_t rank, std::size_t axis,
                                        std::size_t most) const override {
        const std::optional<stored_tensor> found = finder_.tensor(tensor);
        if (!found) finder_.refuse_missing(tensor);
        const std::size_t extent = axis < found->shape.size() ? found->shape[axis] : 1;
        if ((rank > 0 && found->shape.size() != rank) || extent < 1 || extent > most)
            fail<file_error>(found->path(), ": ", tensor_field(found->name), " has the shape ", found->shape,
                             ", but must have ", rank > 0 ? message(rank, " axes, with ") : "", "axis ", axis,
                             " from 1 to ", most);
        return extent;
    }

protected:
    settings_reader(const tensor_finder& finder, nn::dialect of, const nn::family_name& under)
        : setting_table(task::read, of, under), finder_(finder) {}

    /// Makes one size stand for every layer, and checks them all.
    void complete_sizes(const nn::setting_key& key, std::vector<std::size_t>& sizes, std::size_t layers,
                        std::size_t most, std::size_t least) const {
        if (sizes.empty() && !is_list(key)) reject(key, "is missing");
        if (sizes.size() == 1 && !is_list(key)) sizes.resize(layers, std::size_t{sizes.front()});
        if (sizes.size() != layers) reject(key, message("has ", sizes.size(), " entries for ", layers, " layers"));
        for (const std::size_t size : sizes)
            if (size < least || size > most)
                reject(key, message("is ", size, ", but must be from ", least, " to ", most));
    }

    const tensor_finder& finder_;
    std::set<std::string, std::less<>> keys_read_;
};

class json_settings_reader final : public settings_reader {
public:
    json_settings_reader(const tensor_finder& finder, nn::dialect of, const nn::family_name& under, json_field config)
        : settings_reader(finder, of, under),
          outer_(std::move(config)),
          json_(under.section.empty() ? outer_ : outer_[under.section]) {}

    void size(const nn::setting_key& key, std::size_t& member, std::size_t most) override {
        if (!key.transformers.empty()) member = json_size(field(key), most, member);
    }
    void sizes(const nn::setting_key& key, std::vector<std::size_t>& member, std::size_t layers, std::size_t most,
               std::size_t least) override {
        if (key.transformers.empty()) return;
        if (has(key))
            member =
                is_list(key) ? field(key).as<std::vector<std::size_t>>() : std::vector{field(key).as<std::size_t>()};
        complete_sizes(key, member, layers, most, least);
        by_layer_.emplace(key.transformers);
        for (const auto& [number, own] : json_["per_layer_config"].members()) {
            std::size_t layer = layers;
            const char* end = number.data() + number.size();
            if (std::from_chars(number.data(), end, layer).ptr != end || layer >= layers)
                own.refuse("names none of the ", layers, " layers");
            member[layer] = json_size(own[key.transformers], most, member[layer]);
        }
    }
    void rope(rope_config& member, const nn::rope_keys& keys) override { member = read_rope_json(json_, keys, member); }
    [[nodiscard]] bool has(const nn::setting_key& key) const override {
        return !key.transformers.empty() && static_cast<bool>(field(key));
    }
    [[nodiscard]] bool is_null(const nn::setting_key& key) const override { return field(key).exists() && !field(key); }
    [[nodiscard]] bool is_list(const nn::setting_key& key) const override { return field(key).raw().is_array(); }

    void finish(bool is_encoder) const override {
        if (!is_encoder && !keys_read_.contains("is_causal")) require_json(json_["is_causal"], true);
        for (const auto& layer : json_["per_layer_config"].members())
            for (const auto& [key, value] : layer.second.members())
                if (!by_layer_.contains(key))
                    value.refuse<unsupported_error>("is not supported: all layers must have the same ", printable(key));
    }

private:
    [[nodiscard]] json_field field(const nn::setting_key& key) const {
        if (key.outer && member_at(outer_, key.transformers)) return member_at(outer_, key.transformers);
        return member_at(json_, key.transformers);
    }

    static json_field member_at(const json_field& object, std::string_view path) {
        const std::size_t dot = path.find('.');
        return dot == path.npos ? object[path] : member_at(object[path.substr(0, dot)], path.substr(dot + 1));
    }

    void row(const nn::setting_key& key, member_pointer member) override {
        if (!has(key)) return;
        keys_read_.emplace(key.transformers);
        std::visit([found = field(key)](auto* own) { read(found, *own); }, member);
    }

    template <class T>
    static void read(const json_field& from, T& own) {
        own = from.as<T>();
    }
    static void read(const json_field& /*from*/, std::nullptr_t& /*own*/) {}
    /// A list may hold an open limit, as Python or as transformers 5 writes infinity.
    static void read(const json_field& from, std::vector<float>& own) {
        constexpr float endless = std::numeric_limits<float>::infinity();
        own.clear();
        for (const json_field& entry : from.elements()) {
            const bool spelled = entry.raw().is_object() && entry["__float__"].raw() == "Infinity";
            const bool bare =
                entry.raw().is_number_float() && entry.raw().get<double>() == std::numeric_limits<double>::infinity();
            own.push_back(spelled || bare ? endless : entry.as<float>());
        }
    }
    static void read(const json_field& from, nn::label_names& own) {
        for (std::size_t i = 0; i < own.names.size(); ++i) own.names[i] = from[message(i)].value_or(own.names[i]);
    }

    [[nodiscard]] std::string place_of(const nn::setting_key& key) const override {
        if (key.transformers.empty()) return finder_.file().tensors.path() + ": ";
        return message(json_.path(), ": ", field(key).name(), ' ');
    }

    json_field outer_, json_;
    std::set<std::string, std::less<>> by_layer_;  // the keys that were looked for under per_layer_config
};

class gguf_settings_reader final : public settings_reader {
public:
    gguf_settings_reader(const tensor_finder& finder, const nn::family_name& under, const gguf_metadata& all)
        : settings_reader(finder, nn::dialect::gguf, under), all_(all), keys_(finder.file()) {}

    void size(const nn::setting_key& key, std::size_t& member, std::size_t most) override {
        if (key.gguf.empty()) return;
        keys_read_.emplace(key.gguf);
        member = keys_.size_of_layers(key.gguf, most, key.optional ? member : 0);
    }
    void sizes(const nn::setting_key& key, std::vector<std::size_t>& member, std::size_t layers, std::size_t most,
               std::size_t least) override {
        if (key.gguf.empty()) return;
        keys_read_.emplace(key.gguf);
        if (is_list(key))
            member = keys_.get<std::vector<std::size_t>>(key.gguf);
        else if (has(key) || !key.optional)
            member = {keys_.get<std::size_t>(key.gguf)};
        complete_sizes(key, member, layers, most, least);
    }
    void rope(rope_config& member, const nn::rope_keys& keys) override {
        member = read_rope_gguf(finder_.file(), keys, tensors_read);
    }
    [[nodiscard]] bool has(const nn::setting_key& key) const override { return all_.contains(keys_.full(key.gguf)); }
    [[nodiscard]] bool is_list(const nn::setting_key& key) const override {
        return all_.is_array(keys_.full(key.gguf));
    }

    void finish(bool is_encoder) const override {
        if (!keys_read_.contains("attention.causal")) keys_.require("attention.causal", !is_encoder);
        for (const char* key : {"expert_count", "expert_used_count", "nextn_predict_layers"})
            if (!keys_read_.contains(key)) keys_.require(key, std::size_t{0});
        for (const std::string_view key : all_.keys())
            if (key.starts_with("prism.hadamard."))
                fail<unsupported_error>(place_of({}), "key ", printable(key),
                                        " shows weights in a rotated basis, which is not supported");
    }

private:
    void row(const nn::setting_key& key, member_pointer member) override {
        if (key.gguf.empty() || (key.optional && !has(key))) return;
        keys_read_.emplace(key.gguf);
        std::visit([&](auto* own) { read(key, *own); }, member);
    }

    template <class T>
    void read(const nn::setting_key& key, T& own) const {
        own = keys_.get<T>(key.gguf);
        if constexpr (std::same_as<T, float>)
            if (!std::isfinite(own)) reject(key, message("is ", own, ", but must be finite"));
    }
    void read(const nn::setting_key& /*key*/, std::nullptr_t& /*own*/) const {}
    void read(const nn::setting_key& key, nn::label_names& own) const {
        const auto found = keys_.get<std::vector<std::string>>(key.gguf);
        std::copy_n(found.begin(), std::min(found.size(), own.names.size()), own.names.begin());
    }

    [[nodiscard]] std::string place_of(const nn::setting_key& key) const override {
        const std::string path = finder_.file().settings_path();
        return key.gguf.empty() ? path + ": " : message(path, ": key ", printable(keys_.full(key.gguf)), ' ');
    }

    const gguf_metadata& all_;
    gguf_settings keys_;
};

/// A format with settings of its own presents them as a config.json would.
inline std::unique_ptr<settings_reader> reader_for(const tensor_finder& finder, const family_choice& choice) {
    const checkpoint& file = finder.file();
    if (file.gguf) return std::make_unique<gguf_settings_reader>(finder, choice.name, *file.gguf);
    nlohmann::json settings = nlohmann::json::object();
    if (file.turbomind) settings = turbomind_as_config(*file.turbomind);
    if (file.format == file_format::rwkv_bin) {
        const rwkv_bin_header header = read_rwkv_bin(file.tensors.path()).header;
        settings = {{"vocab_size", header.vocab}, {"hidden_size", header.dim}, {"num_hidden_layers", header.layers}};
    }
    const bool own = choice.by_config && file.config;
    return std::make_unique<json_settings_reader>(finder, file.turbomind ? nn::dialect::transformers : file.dialect(),
                                                  choice.name,
                                                  own ? *file.config : json_field(settings, file.settings_path()));
}

}  // namespace weft::detail::inline WEFT_ISA
