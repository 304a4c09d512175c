// The LLaMA family: Llama 1 to 3, SmolLM2, Mistral, Qwen2 and Qwen3.
#pragma once

#include <weft/nn.hpp>

#include <array>

namespace weft {

using llama_spec = nn::transformer_spec;
using llama_config = nn::transformer_settings;

namespace detail {

inline nn::self_attention_options with_query_growth(nn::self_attention_options options, const rope_config& rope) {
    if (rope.query_beta != 0) options.growth = {rope.query_beta, rope.original_context};
    return options;
}

inline void note_ignored_window(const llama_config& s, nn::setting_table& f) {
    if (f.writing() && f.in(nn::dialect::gguf) && s.window_of(0) > 0 && s.window_of(0) < s.context)
        f.note(message("llama.cpp ignores the sliding window, so its logits will differ after ", s.window_of(0),
                       " tokens"));
}

/// The rows of a relative with no biases and no norms of heads, whose sliding window llama.cpp ignores. A config that
/// names no window has `usual_window`, or with 0 none.
inline void plain_llama_rows(llama_config& s, nn::setting_table& f, std::size_t usual_window = 0) {
    f.fixed("norms of heads", s.qk_norm, false);
    for (bool* bias : {&s.qkv_bias, &s.out_bias, &s.ffn_bias}) f.fixed("biases", *bias, false);
    note_ignored_window(s, f);
    nn::window_rows(s, f, {.size = usual_window});
}

}  // namespace detail

/// One layer, for `llama` or for a model of your own.
template <class Spec = llama_spec>
struct llama_block {
    using rows = rows_of<Spec, Spec::dim>;

    vector_of<Spec, Spec::dim> attention_norm, ffn_norm;
    nn::self_attention<Spec> attention;
    nn::gated_ffn<Spec> ffn;
    float eps;

    llama_block(const llama_config& c, const nn::layer_place& layer)
        : llama_block(c, layer, {.gguf_interleaves = true}, {}) {}

    /// For a family whose files hold the matrices in another way.
    llama_block(const llama_config& c, const nn::layer_place& layer, const nn::self_attention_options& attending,
                const nn::ffn_options& feeding)
        : attention_norm(c.dim),
          ffn_norm(c.dim),
          attention(c, layer, detail::with_query_growth(attending, c.rope)),
          ffn(c, layer, feeding),
          eps(c.eps) {
        if (c.rope.scaling == rope_scaling::longrope && layer.slots != nullptr)
            layer.slots->short_context = c.rope.original_context;
    }

    /// One rank's share of layer `index`, with shapes but no weights yet. Throws as llama_config::checked does.
    explicit llama_block(const llama_config& c = llama_config::of<Spec>(), std::size_t index = 0,
                         const rank_place& among = {})
        : llama_block(c.checked<Spec>(), nn::layer_place{index, among}) {}

    /// Adds this layer's work to x, and its keys and values to each sequence's cache.
    void forward(executor auto& exec, const auto& step, rows x) const {
        attend(exec, step, x);
        feed_forward(exec, step, x);
    }

    void attend(executor auto& exec, const auto& step, rows x) const {
        const auto mixed = attention(exec, step, rms_norm(x, attention_norm, eps));
        x.on(exec) += mixed;
    }

    void feed_forward(executor auto& exec, const auto& step, rows x) const {
        const auto fed = ffn(exec, step, rms_norm(x, ffn_norm, eps));
        x.on(exec) += fed;
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f({"input_layernorm.weight", "attn_norm.weight"}, attention_norm);
        f({"self_attn", ""}, attention);
        f({"post_attention_layernorm.weight", "ffn_norm.weight"}, ffn_norm);
        f({"mlp", ""}, ffn);
    }
};

struct llama_family {
    static constexpr std::array names{nn::family_name{"llama", "llama", "LlamaForCausalLM"},
                                      nn::family_name{"mistral", "llama", "MistralForCausalLM"},
                                      nn::family_name{"ministral", "llama", "MinistralForCausalLM"},
                                      nn::family_name{"qwen2", "qwen2", "Qwen2ForCausalLM"},
                                      nn::family_name{"qwen3", "qwen3", "Qwen3ForCausalLM"}};
    static constexpr std::array dialects{nn::dialect::transformers, nn::dialect::gguf, nn::dialect::turbomind};

    using settings = llama_config;
    template <class Spec>
    using block = llama_block<Spec>;
    template <class Spec>
    using model = nn::decoder<llama_family, Spec>;

    static void table(settings& s, nn::setting_table& f) {
        const std::string_view type = f.name.transformers;
        nn::decoder_rows(s, f, usual(type));
        f.one_of({"hidden_act"}, {"silu", "swish"});
        f.fixed(type == "qwen3" ? "heads without norms" : "norms of heads", s.qk_norm, type == "qwen3");
        bias_rows(s, f);
        if (f.in(nn::dialect::gguf))
            gguf_window_rows(s, f);
        else
            config_window_rows(s, f);
        f.rope(s.rope, {.size = s.head_size, .context = s.context, .gguf_divisors = f.name.gguf == "llama"});
        if (f.writing() && f.in(nn::dialect::gguf) && type == "qwen2" && s.heads * s.head_size != s.dim)
            f.refuse({}, "llama.cpp's qwen2 needs the heads to be as wide as the model");
    }

    /// Qwen's GGUF files keep transformers' order of rows.
    static void store(const settings& /*s*/, const nn::family_name& name, nn::listed_parameter& parameter) {
        if (name.gguf == "llama") return;
        for (nn::stored_form& form : parameter.name.forms) form.order = {};
    }

private:
    static settings usual(std::string_view type) {
        settings s{.dim = 4096, .heads = 32, .ffn = 11008, .layers = 32, .vocab = 32000, .eps = 1e-6F};
        if (type == "llama") return s;
        const bool qwen = type.starts_with("qwen");
        s.kv_heads = qwen ? 32 : 8;
        s.head_size = type == "qwen3" ? 128 : 0;
        s.ffn = qwen ? 22016 : 14336;
        s.vocab = qwen ? 151936 : 32000;
        s.context = qwen ? 32768 : 131072;
        return s;
    }

    static void bias_rows(settings& s, nn::setting_table& f) {
        const std::string_view type = f.name.transformers;
        const bool gguf = f.in(nn::dialect::gguf);
        if (gguf || type == "llama" || type == "qwen3") {
            nn::attention_bias_row(s, f);
        } else {
            f.fixed("such biases of queries, keys and values", s.qkv_bias, type == "qwen2");
            f.fixed("bias after attention", s.out_bias, false);
        }
        if (gguf && f.reading()) s.ffn_bias = f.has_tensor("blk.0.ffn_up.bias");
        if (gguf && f.writing() && f.name.gguf != "llama" && (s.out_bias || s.ffn_bias))
            f.lacks("bias after attention or in the feed-forward network");
        if (type == "llama")
            f.aside({"mlp_bias"}, s.ffn_bias);
        else if (!gguf)
            f.fixed("bias in the feed-forward network", s.ffn_bias, false);
    }

    /// Qwen's configs have a size even where the window is off.
    static void config_window_rows(settings& s, nn::setting_table& f) {
        const bool qwen = f.name.transformers.starts_with("qwen");
        bool windowed = !s.windows.empty();
        std::size_t first = qwen ? 28 : 0;
        if (qwen) {
            f.aside({"use_sliding_window"}, windowed);
            f.aside({"max_window_layers"}, first);
        }
        if (f.name.transformers == "llama")
            f.fixed("sliding window", s.windows, {});
        else if (windowed || !qwen)
            nn::window_rows(s, f, {.slides = [first](std::size_t layer) { return layer >= first; }});
    }

    /// llama.cpp reads no window for these. In a llama it is Mistral's, which weft writes.
    static void gguf_window_rows(settings& s, nn::setting_table& f) {
        const auto matters = [&](std::size_t size) { return size > 0 && size < s.context; };
        if (f.writing() && std::none_of(s.windows.begin(), s.windows.end(), matters)) return;
        if (f.name.gguf == "llama")
            nn::window_rows(s, f, {});
        else if (f.writing())
            f.lacks("key for a sliding window");
        detail::note_ignored_window(s, f);
    }
};

/// A whole model, whose state is a KV cache.
template <class Spec = llama_spec>
using llama = nn::decoder<llama_family, Spec>;

}  // namespace weft
