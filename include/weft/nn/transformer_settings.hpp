// The settings of a transformer: those fixed at compile time, and all of them at run time.
#pragma once

#include <weft/dtype/f16.hpp>
#include <weft/expr/cache_layer.hpp>
#include <weft/nn/rope_config.hpp>
#include <weft/nn/spec.hpp>

namespace weft::nn {

/// Leaves everything to run time. Derive from it to fix the weights' dtype or any of the extents.
struct transformer_spec : model_spec {
    using kv = f16;  ///< the cache's default dtype
    static constexpr std::size_t dim = dyn, heads = dyn, kv_heads = dyn, head_size = dyn, ffn = dyn, layers = dyn,
                                 vocab = dyn;
};

/// What the layers are sized by. A family that needs more derives from it.
struct transformer_settings {
    std::size_t dim = 0, heads = 0;
    std::size_t kv_heads = 0;   ///< 0 means heads
    std::size_t head_size = 0;  ///< 0 means dim / heads
    std::size_t ffn = 0, layers = 1, vocab = 1;
    std::size_t context = 2048;
    float eps = 1e-5F;
    bool tied_embeddings = false;
    bool qkv_bias = false, out_bias = false, ffn_bias = false;
    bool qk_norm = false;                   ///< RMSNorm on each head's queries and keys, before RoPE
    std::vector<std::size_t> windows = {};  ///< none, or each layer's sliding window, with 0 for full attention
    rope_config rope = {};
    std::vector<kv_head_scales> cache_scales = {};  ///< none, or [layer][KV head], for an int8 KV cache
    bool int8_cache = false;                        ///< makes that cache the default in place of f16

    bool operator==(const transformer_settings&) const = default;

    /// A layer's sliding window, or 0 for none.
    [[nodiscard]] std::size_t window_of(std::size_t layer) const { return layer < windows.size() ? windows[layer] : 0; }

    /// The extents that a spec fixes, with defaults for the rest.
    template <class Spec>
    static transformer_settings of() {
        using detail::fixed_or_zero;
        return {.dim = fixed_or_zero(Spec::dim),
                .heads = fixed_or_zero(Spec::heads),
                .kv_heads = fixed_or_zero(Spec::kv_heads),
                .head_size = fixed_or_zero(Spec::head_size),
                .ffn = fixed_or_zero(Spec::ffn),
                .layers = Spec::layers == dyn ? 1 : Spec::layers,
                .vocab = Spec::vocab == dyn ? 1 : Spec::vocab};
    }

    /// This config with its zeros filled in. Throws value_error for a setting that is out of range, and shape_error for
    /// one that the spec fixes at another value.
    template <class Spec = transformer_spec>
    [[nodiscard]] transformer_settings checked() const {
        using namespace weft::detail;
        transformer_settings c = *this;
        check_setting("dim", dim, most_width, Spec::dim);
        check_setting("heads", heads, most_width, Spec::heads);
        if (kv_heads == 0) c.kv_heads = heads;
        if (head_size == 0) c.head_size = dim / heads;
        check_setting("kv_heads", c.kv_heads, heads, Spec::kv_heads);
        check_setting("head_size", c.head_size, most_width / heads, Spec::head_size);
        check_setting("ffn", ffn, most_width, Spec::ffn);
        check_setting("layers", layers, most_layers, Spec::layers);
        check_setting("vocab", vocab, most_vocab, Spec::vocab);
        check_setting("context", context, most_context);
        if (heads % c.kv_heads != 0)
            fail<value_error>("heads is ", heads, ", which is no multiple of kv_heads, ", c.kv_heads);
        if (!(eps >= 0 && std::isfinite(eps)))
            fail<value_error>("eps is ", eps, ", but it must be finite and not negative");
        if (!windows.empty() && windows.size() != layers)
            fail<value_error>("there are ", windows.size(), " windows for ", layers, " layers");
        if (!cache_scales.empty() && cache_scales.size() != layers * c.kv_heads)
            fail<value_error>("there are ", cache_scales.size(), " cache scales for ", layers, " layers of ",
                              c.kv_heads, " KV heads");
        return c;
    }
};

}  // namespace weft::nn
