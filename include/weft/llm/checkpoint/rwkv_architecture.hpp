// Joins RWKV checkpoints to `rwkv`.
#pragma once

#include <weft/llm/checkpoint/architecture.hpp>
#include <weft/llm/checkpoint/rwkv_parameters.hpp>
#include <weft/llm/checkpoint/rwkv_settings.hpp>
#include <weft/llm/checkpoint/rwkv_tokenizer.hpp>
#include <weft/models/rwkv.hpp>

#include <array>
#include <string>
#include <string_view>

namespace weft::detail {

/// As in transformers, a tied head may be absent, and tensors outside the model are left out.
inline void follow_transformers(const checkpoint& file, const rwkv_tensors& tensors, load_plan<rwkv_config>& plan) {
    const std::size_t layers = plan.config.layers;
    plan.parameters.ignore = [layers](std::string_view name) { return rwkv_folder_names.is_outside(name, layers); };
    plan.notes = rwkv_folder_names.notes(file.tensors, layers);
    if (tensors.has("head.weight") || !(*file.config)["tie_word_embeddings"].value_or(false)) return;
    plan.parameters.find = [find = plan.parameters.find](const tensor_file& from, std::string_view name) {
        return find(from, name == "head.weight" ? "emb.weight" : name);
    };
}

inline load_plan<rwkv_config> plan_rwkv(const checkpoint& file) {
    const rwkv_tensors tensors{&file.tensors, rwkv_dialect_of(file).value_or(rwkv_dialect::authors)};
    const rwkv_config read = read_rwkv_config(file, tensors);
    const rwkv_config c = naming_file(file.settings_path(), [&] { return read.checked(); });
    // The layers' vectors are allocated when the model is made, and each is no longer than a side of this matrix.
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        check_stored_shape(tensors.at(message("blocks.", layer, ".att.key.weight")), std::array{c.dim, c.dim});
    load_plan<rwkv_config> plan{c, rwkv_parameter_map(tensors.dialect, c)};
    for (const std::string_view name : {"emb.weight", "ln_out.weight", "head.weight"})
        plan.vital.push_back(tensors.stored_name(name));
    if (tensors.dialect == rwkv_dialect::transformers && file.config) follow_transformers(file, tensors, plan);
    return plan;
}

template <class Spec>
struct architecture<rwkv<Spec>> {
    static constexpr std::string_view names = "rwkv, rwkv6, rwkv7";
    static constexpr std::string_view embedding = "emb.weight", head = "head.weight";

    static bool recognises(const checkpoint& file) { return rwkv_dialect_of(file).has_value(); }
    static load_plan<rwkv_config> plan(const checkpoint& file) { return plan_rwkv(file); }
    static tokenizer tokenizer_for(const checkpoint& file, const rwkv_config& c, const std::filesystem::path& chosen) {
        return open_rwkv_tokenizer(file, c.vocab, chosen);
    }
    static std::string name(const checkpoint& /*file*/, const rwkv_config& c) {
        return message("rwkv", name_of(c.version));
    }
    static setting_list settings(const rwkv_config& c) {
        setting_list list{{"layers", c.layers}, {"dim", c.dim}, {"ffn", c.ffn}, {"vocab", c.vocab}};
        if (c.version != rwkv_version::v4)
            list.insert(list.begin() + 2, {{"heads", c.dim / c.head_size}, {"head_size", c.head_size}});
        return list;
    }
};

}  // namespace weft::detail
