// The rows that the tables of most transformers share.
#pragma once

#include <weft/nn/family/setting_table.hpp>
#include <weft/nn/transformer_settings.hpp>

#include <algorithm>
#include <functional>

namespace weft::nn {

/// The KV heads and the head size, which follow `dim` and `heads`.
inline void head_rows(transformer_settings& s, setting_table& f) {
    const bool reads_gguf = f.reading() && f.in(dialect::gguf);
    const setting_key kv_heads{"num_key_value_heads", "attention.head_count_kv", "kv_heads", true};
    if (reads_gguf || f.is_null(kv_heads) || s.kv_heads == 0 || s.heads % s.kv_heads != 0) s.kv_heads = s.heads;
    f.size(kv_heads, s.kv_heads, s.heads);
    if (reads_gguf || s.head_size == 0) s.head_size = s.dim / s.heads;
    f.size({"head_dim", "attention.key_length", "head_size", true}, s.head_size);
    f.require({.gguf = "attention.value_length"}, s.head_size);
}

/// For `size_rows`.
struct size_rules {
    bool ffn = true;    ///< the files give the width of a dense network
    bool heads = true;  ///< all layers have the same KV heads and head size
};

/// The sizes. `usual` has what the family's class in transformers takes for those that a config leaves out; there a
/// `kv_heads` or a `head_size` of 0 follows from the others.
inline void size_rows(transformer_settings& s, setting_table& f, const transformer_settings& usual,
                      const size_rules& rules = {}) {
    const bool reads_gguf = f.reading() && f.in(dialect::gguf);
    if (f.reading()) s = usual;
    f.size({"num_hidden_layers", "block_count", "layers"}, s.layers, detail::most_layers);
    f.size({"hidden_size", "embedding_length", "dim"}, s.dim);
    f.size({"num_attention_heads", "attention.head_count", "heads"}, s.heads);
    if (rules.heads) head_rows(s, f);
    if (rules.ffn) f.size({"intermediate_size", "feed_forward_length", "ffn"}, s.ffn);
    if (reads_gguf)
        s.vocab = f.extent_of("token_embd.weight", 2, 0, detail::most_vocab);
    else
        f.size({"vocab_size", "vocab_size", "vocab"}, s.vocab, detail::most_vocab);
    f.size({"max_position_embeddings", "context_length", "context"}, s.context, detail::most_context);
}

/// Whether the head is the embedding. In GGUF it is, unless the file has a head that differs.
inline void tie_row(bool& tied, setting_table& f) {
    if (f.reading() && f.in(dialect::gguf)) tied = true;
    f.aside({.transformers = "tie_word_embeddings", .outer = true}, tied);
}

/// The sizes, the epsilon of the RMS norms, and the tie.
inline void decoder_rows(transformer_settings& s, setting_table& f, const transformer_settings& usual,
                         const size_rules& rules = {}) {
    size_rows(s, f, usual, rules);
    f({"rms_norm_eps", "attention.layer_norm_rms_epsilon", "eps"}, s.eps);
    tie_row(s.tied_embeddings, f);
}

/// One switch for the biases of all four of attention's matrices. In GGUF, the tensors that are there say.
inline void attention_bias_row(transformer_settings& s, setting_table& f) {
    if (!f.in(dialect::gguf)) {
        f.aside({"attention_bias"}, s.out_bias);
        f.fixed("bias on only some of attention's matrices", s.qkv_bias, s.out_bias);
    } else if (f.reading()) {
        s.qkv_bias = f.has_tensor("blk.0.attn_q.bias") || f.has_tensor("blk.0.attn_qkv.bias");
        s.out_bias = f.has_tensor("blk.0.attn_output.bias");
    }
}

/// For `window_rows`.
struct window_rules {
    std::size_t size = 4096;  ///< where a config gives none
    /// Whether a layer has the window, where the files do not list the layers.
    std::function<bool(std::size_t layer)> slides = [](std::size_t /*layer*/) { return true; };
    bool gguf_lists = false;  ///< llama.cpp takes such a list for this architecture
};

}  // namespace weft::nn

namespace weft::detail {

inline void layer_types_row(std::vector<bool>& slides, nn::setting_table& f) {
    std::vector<std::string> kinds;
    kinds.reserve(slides.size());
    for (const bool one : slides) kinds.emplace_back(one ? "sliding_attention" : "full_attention");
    f.aside({"layer_types"}, kinds);
    slides.resize(kinds.size());
    for (std::size_t layer = 0; layer < kinds.size(); ++layer) {
        slides[layer] = kinds[layer] == "sliding_attention";
        if (!slides[layer] && kinds[layer] != "full_attention" && kinds[layer] != "attention")
            f.refuse({message("layer_types[", layer, ']')},
                     message("is \"", printable(kinds[layer]), "\", but must be full_attention or sliding_attention"));
    }
}

}  // namespace weft::detail

namespace weft::nn {

/// The sliding window, and which layers have it.
inline void window_rows(transformer_settings& s, setting_table& f, const window_rules& rules) {
    const setting_key key{.transformers = "sliding_window", .gguf = "attention.sliding_window", .optional = true};
    const setting_key listed{"layer_types", rules.gguf_lists ? "attention.sliding_window_pattern" : ""};
    std::size_t size = s.windows.empty() ? 0 : *std::max_element(s.windows.begin(), s.windows.end());
    if (f.reading()) size = f.in(dialect::gguf) || f.is_null(key) ? 0 : rules.size;
    if (f.reading() || size > 0) f.aside(key, size);
    if (size > detail::most_context || (size == 0 && f.has(key) && !f.in(dialect::gguf)))
        f.reject(key, detail::message("is ", size, ", but must be from 1 to ", detail::most_context));
    if (size == 0) {
        return f.record({key.transformers}, nullptr);
    }

    std::vector<bool> usual(s.layers);
    for (std::size_t layer = 0; layer < s.layers; ++layer) usual[layer] = rules.slides(layer);
    std::vector<bool> slides = usual;
    for (std::size_t layer = 0; layer < s.windows.size(); ++layer) slides[layer] = s.windows[layer] > 0;
    if (f.is_list(listed) || f.has({listed.transformers}) || slides != usual) {
        if (!f.in(dialect::gguf))
            detail::layer_types_row(slides, f);
        else if (rules.gguf_lists)
            f.aside(listed, slides);
        else
            f.lacks("key for a sliding window in only some layers");
    }
    if (slides.size() != s.layers)
        f.reject(listed, detail::message("has ", slides.size(), " entries for ", s.layers, " layers"));
    if (f.reading())
        for (const bool one : slides) s.windows.push_back(one ? size : 0);
}

/// The same where the last of every few layers, by default of every `period`, sees all positions.
inline void periodic_window_rows(transformer_settings& s, setting_table& f, std::size_t size, std::size_t period) {
    const setting_key key{"sliding_window_pattern", "attention.sliding_window_pattern", "", true};
    const auto first_full = std::find(s.windows.begin(), s.windows.end(), 0);
    if (first_full != s.windows.end()) period = static_cast<std::size_t>(first_full - s.windows.begin()) + 1;
    if (first_full == s.windows.end() && !f.reading()) period = std::max(period, s.layers + 1);
    if (!f.is_list(key)) f.aside(key, period);
    const auto slides = [period](std::size_t layer) { return period == 0 || (layer + 1) % period != 0; };
    if (f.writing() && std::count(s.windows.begin(), s.windows.end(), 0) == std::ssize(s.windows))
        return f.record({key.transformers}, std::size_t{1});
    window_rows(s, f, {.size = size, .slides = slides, .gguf_lists = true});
}

}  // namespace weft::nn
