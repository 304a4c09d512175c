// The settings of a transformer whose local and global layers differ in their heads, and their rows in a table.
#pragma once

#include <weft/nn/family/transformer_table.hpp>
#include <weft/nn/layers/attention/options.hpp>

#include <algorithm>
#include <optional>
#include <vector>

namespace weft::nn {

/// A local layer has a window, and the base's `head_size`, `kv_heads` and `rope`.
struct layer_kind_settings : transformer_settings {
    std::size_t global_head_size = 0, global_kv_heads = 0;  ///< 0 means the local layers'
    rope_config global_rope = {};
    bool global_keys_as_values = false;  ///< global layers have no value matrix
    /// So many of the last layers make no keys or values. Each reads the last cache of its own kind.
    std::size_t sharing_layers = 0;

    bool operator==(const layer_kind_settings&) const = default;

    [[nodiscard]] bool is_local(std::size_t layer) const { return window_of(layer) > 0; }
    [[nodiscard]] bool shares_cache(std::size_t layer) const { return layer + sharing_layers >= layers; }

    /// The layer whose cache it reads, which may be itself. Throws value_error if there is none.
    [[nodiscard]] std::size_t cache_of(std::size_t layer) const {
        if (sharing_layers > layers) detail::fail<value_error>(sharing_layers, " of ", layers, " layers share a cache");
        if (!shares_cache(layer)) return layer;
        for (std::size_t other = layers - sharing_layers; other-- > 0;)
            if (is_local(other) == is_local(layer)) return other;
        detail::fail<value_error>("layer ", layer, " shares a cache, but no layer of its kind has one");
    }

    /// `options`, with what follows from a layer's kind. Throws as `cache_of` does.
    [[nodiscard]] self_attention_options attention_of(std::size_t layer, self_attention_options options = {}) const {
        if (const std::size_t source = cache_of(layer); source != layer) options.cache_of = source;
        if (is_local(layer)) return options;
        options.rope = global_rope;
        options.head_size = global_head_size;
        options.kv_heads = global_kv_heads;
        options.keys_as_values = global_keys_as_values;
        return options;
    }
};

/// A size that is `if_set` in the layers whose flag is set, and `if_clear` in the others, where files have it by layer.
inline void two_sizes_row(setting_table& f, const setting_key& key, const std::vector<bool>& flags, std::size_t& if_set,
                          std::size_t& if_clear, std::size_t most = detail::most_width) {
    std::vector<std::size_t> sizes;
    sizes.reserve(flags.size());
    for (const bool flag : flags) sizes.push_back(flag ? if_set : if_clear);
    f.sizes(key, sizes, flags.size(), most);
    const auto first_with = [&](bool flag) {
        return static_cast<std::size_t>(std::find(flags.begin(), flags.end(), flag) - flags.begin()) % flags.size();
    };
    if_set = sizes[first_with(true)];
    if_clear = sizes[first_with(false)];
    for (std::size_t layer = 0; layer < flags.size(); ++layer)
        if (sizes[layer] != (flags[layer] ? if_set : if_clear))
            f.refuse(key, detail::message("differs between layers ", first_with(flags[layer]), " and ", layer,
                                          ", which are of one kind"));
}

}  // namespace weft::nn

namespace weft::detail {

/// Gives which layers are local. As in transformers, a folder's last layer never is.
inline std::vector<bool> local_layer_rows(nn::layer_kind_settings& s, nn::setting_table& f, std::size_t window,
                                          std::size_t period) {
    std::vector<bool> local(s.layers);
    for (std::size_t layer = 0; layer < s.layers; ++layer) {
        local[layer] = f.reading() ? (layer + 1) % period != 0 : s.is_local(layer);
        if (s.is_local(layer)) window = s.window_of(layer);
    }
    f.size({"sliding_window", "attention.sliding_window", "window"}, window, most_context);
    const nn::setting_key key{"layer_types", "attention.sliding_window_pattern"};
    if (f.in(nn::dialect::gguf))
        f.aside(key, local);
    else
        layer_types_row(local, f);
    if (local.size() != s.layers) f.reject(key, message("has ", local.size(), " entries for ", s.layers, " layers"));
    if (!f.in(nn::dialect::gguf) && f.writing() && local.back()) f.lacks("window in the last layer");
    if (!f.in(nn::dialect::gguf) && f.reading()) local.back() = false;
    if (f.in(nn::dialect::gguf) && f.writing() && std::count(local.begin(), local.end(), true) == 0)
        f.lacks("way to run without a local layer");
    if (f.reading())
        for (const bool one : local) s.windows.push_back(one ? window : 0);
    return local;
}

inline void cache_sharing_rows(nn::layer_kind_settings& s, nn::setting_table& f) {
    f({"num_kv_shared_layers", "attention.shared_kv_layers", "sharing_layers", true}, s.sharing_layers);
    for (std::size_t layer = 0; layer < s.layers; ++layer) {
        const std::size_t source = s.cache_of(layer);
        if (source == layer) continue;
        // Published files still hold what these layers would make their own keys and values with.
        const nn::tensor_name own(message("model.layers.", layer, ".self_attn."), message("blk.", layer, ".attn_"));
        for (const nn::tensor_name& part :
             {nn::tensor_name("k_proj.", "k."), nn::tensor_name("v_proj.", "v."), nn::tensor_name("k_norm.")})
            f.leave_unread(prefixed(own, part));
        const std::size_t in_llama_cpp = s.layers - s.sharing_layers - (s.is_local(layer) ? 2 : 1);
        if (f.writing() && f.in(nn::dialect::gguf) && (source != in_llama_cpp || s.layers < s.sharing_layers + 2))
            f.lacks("way to share caches unless the last two layers that have caches are a local and a global one");
    }
}

inline void gguf_head_rows(nn::layer_kind_settings& s, nn::setting_table& f, const std::vector<bool>& local) {
    f.size({.gguf = "attention.key_length"}, s.global_head_size);
    f.require({.gguf = "attention.value_length"}, s.global_head_size);
    f.size({.gguf = "attention.key_length_swa"}, s.head_size);
    f.require({.gguf = "attention.value_length_swa"}, s.head_size);
    if (f.reading()) {
        s.kv_heads = s.heads;
        s.global_kv_heads = s.heads;
        const std::string block = message("blk.", std::find(local.begin(), local.end(), false) - local.begin(), '.');
        s.global_keys_as_values = f.has_tensor(block + "attn_k.weight") && !f.has_tensor(block + "attn_v.weight");
    }
    two_sizes_row(f, {.gguf = "attention.head_count_kv", .optional = true}, local, s.kv_heads, s.global_kv_heads,
                  s.heads);
}

/// Older configs have keys for the global layers, which transformers ignores beside a `per_layer_config`.
inline void json_head_rows(nn::layer_kind_settings& s, nn::setting_table& f, const std::vector<bool>& local) {
    const nn::setting_key size{.transformers = "head_dim", .label = "head_size"};
    const nn::setting_key count{.transformers = "num_key_value_heads", .label = "kv_heads"};
    const bool by_layer = f.has({"per_layer_config"}) || f.is_null({"per_layer_config"});
    f({"attention_k_eq_v"}, s.global_keys_as_values);
    if (by_layer) {
        s.global_head_size = s.head_size;
        s.global_kv_heads = s.kv_heads;
    } else {
        f.size(size, s.head_size);
        f.size({.transformers = "global_head_dim", .label = "global_head_size"}, s.global_head_size);
        f.size(count, s.kv_heads, s.heads);
        if (f.reading()) s.global_kv_heads = s.kv_heads;
        if (s.global_keys_as_values)
            f.size({.transformers = "num_global_key_value_heads", .label = "global_kv_heads"}, s.global_kv_heads,
                   s.heads);
    }
    if (by_layer || (f.writing() && !s.global_keys_as_values && s.global_kv_heads != s.kv_heads)) {
        two_sizes_row(f, size, local, s.head_size, s.global_head_size);
        two_sizes_row(f, count, local, s.kv_heads, s.global_kv_heads, s.heads);
    }
}

}  // namespace weft::detail

namespace weft::nn {

/// The rows for the kinds of layer, their heads and RoPE, and the caches that they share. They follow those of
/// `layers`, `heads` and `context`. Where a config is silent, the last of every `period` layers is global, the others
/// have this `window`, the members stay as they are, and RoPE turns a quarter of a global head.
inline void layer_kind_rows(layer_kind_settings& s, setting_table& f, std::size_t window, std::size_t period) {
    const bool in_gguf = f.in(dialect::gguf);
    if (s.global_head_size == 0) s.global_head_size = s.head_size;
    if (s.global_kv_heads == 0) s.global_kv_heads = s.kv_heads;
    const std::vector<bool> local = detail::local_layer_rows(s, f, window, period);
    detail::cache_sharing_rows(s, f);
    if (in_gguf)
        detail::gguf_head_rows(s, f, local);
    else
        detail::json_head_rows(s, f, local);

    if (f.reading()) s.global_rope.still_pairs = s.global_head_size / 2 - s.global_head_size / 8;
    f.rope(s.global_rope, {.size = s.global_head_size,
                           .context = s.context,
                           .theta = {"", "rope.freq_base", "global_rope"},
                           .layer_type = "full_attention",
                           .scaled = in_gguf,
                           .gguf_divisors = true});
    f.rope(s.rope, {.size = s.head_size,
                    .context = s.context,
                    .theta = {"", "rope.freq_base_swa", "rope"},
                    .layer_type = "sliding_attention",
                    .scaled = false,
                    .also = {.gguf_size = "rope.dimension_count_swa"}});
}

}  // namespace weft::nn
