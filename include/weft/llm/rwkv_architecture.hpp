// Joins RWKV checkpoints to `rwkv`.
#pragma once

#include <weft/llm/architecture.hpp>
#include <weft/llm/rwkv_parameters.hpp>
#include <weft/llm/rwkv_settings.hpp>
#include <weft/llm/rwkv_tokenizer.hpp>
#include <weft/nn/rwkv.hpp>

#include <array>
#include <string>
#include <string_view>

namespace weft::detail {

inline load_plan<rwkv_config> plan_rwkv(const checkpoint& file) {
    const rwkv_tensors tensors{&file.tensors, rwkv_dialect_of(file).value_or(rwkv_dialect::authors)};
    const rwkv_config read = read_rwkv_config(file, tensors);
    const rwkv_config c = naming_file(file.settings_path(), [&] { return read.checked(); });
    // The layers' vectors are allocated when the model is made, and each is no longer than a side of this matrix.
    for (std::size_t layer = 0; layer < c.layers; ++layer)
        check_stored_shape(tensors.at(message("blocks.", layer, ".att.key.weight")), std::array{c.dim, c.dim});
    return {c, rwkv_parameter_map(tensors.dialect, c)};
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
