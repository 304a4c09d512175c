// Gemma 3, as a text model: four norms in a layer, and local layers between global ones, each kind with its own RoPE.
#pragma once

#include <weft/nn.hpp>

#include <array>
#include <cmath>

namespace weft {

struct gemma3_family {
    static constexpr std::array names{nn::family_name{"gemma3_text", "gemma3", "Gemma3ForCausalLM"},
                                      nn::family_name{"gemma3", "gemma3", "", "text_config"}};
    static constexpr std::array<std::string_view, 2> unused{"vision_tower.", "multi_modal_projector."};

    struct settings : nn::transformer_settings {
        rope_config local_rope;          ///< of the layers that have a window
        std::size_t query_scalar = 256;  ///< scores are divided by its square root
        float logit_cap = 0;             ///< 0 for none
    };

    static void table(settings& s, nn::setting_table& f) {
        nn::decoder_rows(s, f,
                         {.dim = 2304,
                          .heads = 8,
                          .kv_heads = 4,
                          .head_size = 256,
                          .ffn = 9216,
                          .layers = 26,
                          .vocab = 262208,
                          .context = 131072,
                          .eps = 1e-6F,
                          .tied_embeddings = true,
                          .qk_norm = true,
                          .rope = {.theta = 1e6F}});
        f.one_of({"hidden_activation"}, {"gelu_pytorch_tanh", "gelu_new"});
        f.require({"use_bidirectional_attention"}, false);
        nn::attention_bias_row(s, f);
        nn::periodic_window_rows(s, f, 4096, 6);
        f.rope(s.rope, {.size = s.head_size, .context = s.context, .layer_type = "full_attention"});
        f.rope(s.local_rope, {.size = s.head_size,
                              .context = s.context,
                              .theta = {"rope_local_base_freq", "rope.freq_base_swa", "local_rope"},
                              .layer_type = "sliding_attention",
                              .scaled = false});
        if (s.logit_cap != 0 || f.reading())
            f({"final_logit_softcapping", "final_logit_softcapping", "", true}, s.logit_cap);
        if (f.in(nn::dialect::gguf)) {
            // llama.cpp knows the one model that has another scalar by its 62 layers.
            f.fixed("key for query_pre_attn_scalar", s.query_scalar, s.layers == 62 ? s.dim / s.heads : s.head_size);
            f.fixed("bias after attention", s.out_bias, false);
        } else {
            f({"query_pre_attn_scalar"}, s.query_scalar);
        }
        if (s.query_scalar == 0) f.reject({"query_pre_attn_scalar"}, "is 0, but must be above that");
    }

    template <class Spec>
    using final_norm = nn::offset_rms_norm<Spec>;

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::offset_rms_norm<Spec> before_attention, after_attention, before_ffn, after_ffn;
        nn::self_attention<Spec, nn::attends::backwards, nn::offset_rms_norm> attention;
        nn::gated_ffn<Spec, nn::gelu_tanh_fn> ffn;

        block(const settings& s, const nn::layer_place& layer)
            : before_attention(s),
              after_attention(s),
              before_ffn(s),
              after_ffn(s),
              attention(s, layer,
                        {.scale = 1 / std::sqrt(static_cast<float>(s.query_scalar)),
                         .rope = s.window_of(layer.index) > 0 ? s.local_rope : s.rope}),
              ffn(s, layer) {}

        void attend(executor auto& exec, const auto& step, rows x) const {
            const auto mixed = attention(exec, step, before_attention(x));
            x.on(exec) += after_attention(mixed);
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            const auto fed = ffn(exec, step, before_ffn(x));
            x.on(exec) += after_ffn(fed);
        }

        void visit(auto&& f) {
            f({"input_layernorm", "attn_norm"}, before_attention);
            f({"self_attn", ""}, attention);
            f({"post_attention_layernorm", "post_attention_norm"}, after_attention);
            f({"pre_feedforward_layernorm", "ffn_norm"}, before_ffn);
            f({"mlp", ""}, ffn);
            f({"post_feedforward_layernorm", "post_ffw_norm"}, after_ffn);
        }
    };

    static float embedding_scale(const settings& s) { return std::sqrt(static_cast<float>(s.dim)); }

    static void finish(executor auto& exec, const settings& s, const auto& logits) {
        if (s.logit_cap != 0) logits.on(exec) = s.logit_cap * tanh(logits / s.logit_cap);
    }

    template <class Spec>
    using model = nn::decoder<gemma3_family, Spec>;
};

}  // namespace weft
