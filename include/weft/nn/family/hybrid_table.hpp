// Rows for the tables of models in which only some layers attend, or only some have a feed-forward network.
#pragma once

#include <weft/nn/family/transformer_table.hpp>

namespace weft::nn {

/// The key under its older name, if a config.json has that, since transformers then prefers it.
inline setting_key or_older_key(const setting_table& f, setting_key key, std::string_view older) {
    key.label = key.own();
    if (!f.in(dialect::gguf) && f.has({older})) key.transformers = older;
    return key;
}

/// As `size_rows`, but for the KV heads and the networks' width.
inline void hybrid_size_rows(transformer_settings& s, setting_table& f, const transformer_settings& usual) {
    size_rows(s, f, usual, {.ffn = false, .heads = false});
    if ((f.reading() && f.in(dialect::gguf)) || s.head_size == 0) s.head_size = s.dim / s.heads;
    f.size({"head_dim", "attention.key_length", "head_size", true}, s.head_size);
    f.require({.gguf = "attention.value_length"}, s.head_size);
}

/// A size that GGUF lists for each layer, with 0 for those that lack what it measures. `has` has an entry for each
/// layer, which says so. If none has, reading leaves the size as it is.
inline void some_layers_row(setting_table& f, std::string_view gguf_key, std::size_t& size, std::vector<bool>& has) {
    const setting_key key{.gguf = gguf_key};
    std::vector<std::size_t> sizes(has.size());
    for (std::size_t layer = 0; layer < has.size(); ++layer) sizes[layer] = has[layer] ? size : 0;
    f.sizes(key, sizes, has.size(), detail::most_width, 0);
    const std::size_t greatest = *std::max_element(sizes.begin(), sizes.end());
    for (std::size_t layer = 0; layer < has.size(); ++layer) {
        has[layer] = sizes[layer] > 0;
        if (has[layer] && sizes[layer] != greatest)
            f.refuse(key, detail::message("has both ", sizes[layer], " and ", greatest,
                                          ", but only one size besides 0 is supported"));
    }
    if (greatest > 0) size = greatest;
}

/// The KV heads. In GGUF they also say which layers attend.
inline void hybrid_kv_heads_row(transformer_settings& s, setting_table& f, std::vector<bool>& attends) {
    const setting_key key{"num_key_value_heads", "", "kv_heads"};
    if (f.reading() && (f.in(dialect::gguf) || f.is_null(key) || s.heads % s.kv_heads != 0)) s.kv_heads = s.heads;
    if (f.in(dialect::gguf))
        some_layers_row(f, "attention.head_count_kv", s.kv_heads, attends);
    else
        f.size(key, s.kv_heads, s.heads);
}

}  // namespace weft::nn
