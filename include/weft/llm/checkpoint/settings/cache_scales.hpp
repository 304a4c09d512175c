// The int8 KV scales that GGUF files and config.json record: one for each layer's keys, and one for its values.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/nn/transformer_settings.hpp>

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <vector>

namespace weft::detail {

inline constexpr std::string_view gguf_key_scales = "weft.kv_scales.keys", gguf_value_scales = "weft.kv_scales.values";

/// Gives each of a layer's heads the layer's scales.
inline std::vector<kv_head_scales> for_each_head(std::span<const float> keys, std::span<const float> values,
                                                 std::size_t heads) {
    std::vector<kv_head_scales> scales;
    for (std::size_t layer = 0; layer < keys.size(); ++layer)
        scales.insert(scales.end(), heads, {{keys[layer]}, {values[layer]}});
    return scales;
}

/// For `transformer_settings::cache_scales`; none if the checkpoint has none. Throws file_error.
inline std::vector<kv_head_scales> recorded_cache_scales(const checkpoint& file, const nn::transformer_settings& c) {
    if (!file.gguf && !file.config) return {};
    using floats = std::vector<float>;
    const auto read = [&](std::string_view key) {
        return file.gguf ? file.gguf->find<floats>(key).value_or(floats{})
                         : (*file.config)["weft"]["kv_scales"][key.substr(key.rfind('.') + 1)].value_or(floats{});
    };
    const floats keys = read(gguf_key_scales), values = read(gguf_value_scales);
    if (keys.empty() && values.empty()) return {};
    for (const floats* list : {&keys, &values})
        if (list->size() != c.layers ||
            !std::ranges::all_of(*list, [](float scale) { return kv_scale{scale}.is_valid(); }))
            fail<file_error>(file.settings_path(), ": ", list == &keys ? gguf_key_scales : gguf_value_scales,
                             " must hold a finite scale above 0 for each of the ", c.layers, " layers");
    return for_each_head(keys, values, c.kv_heads);
}

/// Scales with no zeros, whose codes reach as far as those of each of these heads.
inline kv_head_scales covering_scales(std::span<const kv_head_scales> heads) {
    kv_head_scales cover{{0}, {0}};
    const auto widen = [](kv_scale& to, const kv_scale& one) {
        to.scale = std::max(to.scale, one.zero == 0 ? one.scale : (std::abs(one.zero) + 128 * one.scale) / 127);
    };
    for (const kv_head_scales& head : heads) {
        widen(cover.keys, head.keys);
        widen(cover.values, head.values);
    }
    return cover;
}

}  // namespace weft::detail
