// Gemma 4, as a text model. Its sizes choose among shared caches, per-layer embeddings, and experts beside the network.
#pragma once

#include <weft/nn.hpp>

#include <array>
#include <cmath>
#include <optional>

namespace weft {

struct gemma4_family {
    static constexpr std::array names{nn::family_name{"gemma4_text", "gemma4", "Gemma4ForCausalLM"},
                                      nn::family_name{"gemma4", "gemma4", "", "text_config"},
                                      nn::family_name{"gemma4_unified_text", "gemma4", "Gemma4UnifiedForCausalLM"},
                                      nn::family_name{"gemma4_unified", "gemma4", "", "text_config"}};
    static constexpr std::array<std::string_view, 5> unused{"vision_tower.", "audio_tower.", "embed_vision.",
                                                            "embed_audio.", "vision_embedder."};

    struct settings : nn::layer_kind_settings {
        bool double_wide = false;  ///< the layers that share a cache have twice the hidden units
        nn::per_layer_settings per_layer;
        nn::expert_settings experts{.router = {.expert_scales = true}};  ///< a count of 0 for none
        std::vector<bool> unscaled;  ///< none, or for each layer whether its output has no scalar
        float logit_cap = 0;         ///< 0 for none
    };

    static void table(settings& s, nn::setting_table& f) {
        const bool unified = f.name.transformers.starts_with("gemma4_unified");  // it has no table and no experts
        size_rows(s, f, unified);
        f.one_of({"hidden_activation"}, {"gelu_pytorch_tanh", "gelu_new"});
        if (f.reading()) f.one_of({"use_bidirectional_attention"}, {"vision"});
        nn::attention_bias_row(s, f);
        if (f.writing() && f.in(nn::dialect::gguf) && (s.qkv_bias || s.out_bias)) f.lacks("biases in attention");
        nn::layer_kind_rows(s, f, unified ? 1024 : 512, 6);
        network_rows(s, f);
        // llama.cpp takes a missing cap for 30, though its converter leaves it out to mean none.
        if (s.logit_cap != 0 || f.reading() || f.in(nn::dialect::gguf))
            f({"final_logit_softcapping", "final_logit_softcapping", "", true}, s.logit_cap);
        for (std::size_t layer = 0; f.reading() && layer < s.layers; ++layer)
            s.unscaled.push_back(!f.has_tensor({detail::message("model.layers.", layer, ".layer_scalar"),
                                                detail::message("blk.", layer, ".layer_output_scale.weight")}));
        if (unified) {
            f.fixed("per-layer embeddings", s.per_layer.size, std::size_t{0});
            f.fixed("experts", s.experts.count, std::size_t{0});
        } else {
            per_layer_rows(s, f);
            mixture_rows(s, f);
        }
    }

    template <class Spec>
    using layer_inputs = nn::per_layer_embeddings<Spec>;

    /// The experts that run beside the dense network, and the norms that each of the two then has.
    template <class Spec>
    struct mixture {
        nn::rms_norm<Spec> after_network, before_experts, after_experts;
        vector_of<Spec, Spec::dim> router_gain;
        nn::experts<Spec, nn::gelu_tanh_fn> experts;

        mixture(const settings& s, const nn::layer_place& layer)
            : after_network(s),
              before_experts(s),
              after_experts(s),
              router_gain(s.dim),
              experts(s, s.experts, layer, {.router = "router.proj"}) {}

        /// Joins the experts' output for x to `sum`, which holds the network's.
        void join(rows_of<Spec, Spec::dim> sum, executor auto& exec, const auto& step,
                  rows_of<Spec, Spec::dim> x) const {
            const float shrink = 1 / std::sqrt(static_cast<float>(x.extent(1)));
            const auto mixed =
                experts(exec, step, before_experts(x), rms_norm(x, router_gain, after_experts.eps) * shrink);
            sum.on(exec) = after_network(sum);
            sum.on(exec) += after_experts(mixed);
        }

        void visit(auto&& f) {
            f({"post_feedforward_layernorm_1", "post_ffw_norm_1"}, after_network);
            f({"pre_feedforward_layernorm_2", "pre_ffw_norm_2"}, before_experts);
            f({"router.scale", "ffn_gate_inp.scale"}, router_gain);
            f("", experts);
            f({"post_feedforward_layernorm_2", "post_ffw_norm_2"}, after_experts);
        }
    };

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> before_attention, after_attention, before_ffn, after_ffn;
        nn::self_attention<Spec> attention;
        nn::gated_ffn<Spec, nn::gelu_tanh_fn> ffn;
        std::optional<mixture<Spec>> beside;
        std::optional<nn::per_layer_gate<Spec, nn::gelu_tanh_fn>> per_layer;
        std::optional<vector_of<Spec, dyn>> scalar;

        block(const settings& s, const nn::layer_place& layer)
            : before_attention(s),
              after_attention(s),
              before_ffn(s),
              after_ffn(s),
              attention(s, layer, s.attention_of(layer.index, {.scale = 1.0F, .norm_values = true})),
              ffn(s, layer, {.hidden = s.double_wide && s.shares_cache(layer.index) ? 2 * s.ffn : s.ffn}) {
            if (s.experts.count > 0) beside.emplace(s, layer);
            if (s.per_layer.size > 0) per_layer.emplace(s);
            if (layer.index >= s.unscaled.size() || !s.unscaled[layer.index]) scalar.emplace(std::size_t{1});
        }

        [[nodiscard]] bool shares_cache() const { return attention.shares_cache(); }

        void attend(executor auto& exec, const auto& step, rows x) const {
            const auto mixed = attention(exec, step, before_attention(x));
            x.on(exec) += after_attention(mixed);
        }

        void feed_forward(executor auto& exec, const auto& step, rows x, rows_of<Spec, dyn> own) const {
            auto scratch = exec.template scratch<f32, dyn, Spec::dim>(x.extent(0), x.extent(1));
            const rows sum = scratch.as_view();
            const auto fed = ffn(exec, step, before_ffn(x));
            sum.on(exec) = fed;
            if (beside) beside->join(sum, exec, step, x);
            x.on(exec) += after_ffn(sum);
            if (per_layer) per_layer->add_to(x, exec, own);
            if (scalar) x.on(exec) *= *scalar;
        }

        void visit(auto&& f) {
            f({"input_layernorm", "attn_norm"}, before_attention);
            f({"self_attn", ""}, attention);
            f({"post_attention_layernorm", "post_attention_norm"}, after_attention);
            f({"pre_feedforward_layernorm", "ffn_norm"}, before_ffn);
            f({"mlp", ""}, ffn);
            f("", beside);
            f({"post_feedforward_layernorm", "post_ffw_norm"}, after_ffn);
            f("", per_layer);
            f({"layer_scalar", "layer_output_scale.weight"}, scalar);
        }
    };

    static float embedding_scale(const settings& s) { return std::sqrt(static_cast<float>(s.dim)); }

    static void finish(executor auto& exec, const settings& s, const auto& logits) {
        if (s.logit_cap != 0) logits.on(exec) = s.logit_cap * tanh(logits / s.logit_cap);
    }

    template <class Spec>
    using model = nn::decoder<gemma4_family, Spec>;

private:
    static void size_rows(settings& s, nn::setting_table& f, bool unified) {
        nn::decoder_rows(s, f,
                         {.dim = 2304,
                          .heads = 8,
                          .kv_heads = 4,
                          .head_size = 256,
                          .ffn = 9216,
                          .layers = 30,
                          .vocab = 262144,
                          .context = unified ? 262144U : 131072U,
                          .eps = 1e-6F,
                          .tied_embeddings = true,
                          .qk_norm = true},
                         {.ffn = !f.in(nn::dialect::gguf), .heads = false});
        if (!f.reading()) return;
        s.global_head_size = 512;
        s.global_rope.theta = 1e6F;
    }

    static void network_rows(settings& s, nn::setting_table& f) {
        if (!f.in(nn::dialect::gguf)) return f.aside({"use_double_wide_mlp"}, s.double_wide);
        const nn::setting_key key{.gguf = "feed_forward_length"};
        std::vector<bool> sharing(s.layers);
        for (std::size_t layer = 0; layer < s.layers; ++layer) sharing[layer] = s.shares_cache(layer);
        std::size_t wide = s.double_wide ? 2 * s.ffn : s.ffn;
        nn::two_sizes_row(f, key, sharing, wide, s.ffn);
        s.double_wide = wide == 2 * s.ffn;
        if (!s.double_wide && wide != s.ffn)
            f.refuse(key, "must be the same in the layers that share a cache as in the others, or twice that");
    }

    static void per_layer_rows(settings& s, nn::setting_table& f) {
        nn::per_layer_settings& own = s.per_layer;
        if (f.reading()) own = {.size = 256, .vocab = 262144};
        if (own.vocab == 0) own.vocab = s.vocab;
        f({"hidden_size_per_layer_input", "embedding_length_per_layer_input", "per_layer_size"}, own.size);
        if (f.is_null({"hidden_size_per_layer_input"})) own.size = 0;
        if (own.size == 0) return;
        if (f.reading() && f.in(nn::dialect::gguf))
            own.vocab = f.extent_of("per_layer_token_embd.weight", 2, 0, detail::most_vocab);
        f.size({.transformers = "vocab_size_per_layer_input", .label = "per_layer_vocab"}, own.vocab,
               detail::most_vocab);
        if (f.writing() && f.in(nn::dialect::gguf) && own.vocab != s.vocab)
            f.lacks("per-layer table of another length than the vocabulary");
    }

    static void mixture_rows(settings& s, nn::setting_table& f) {
        bool enabled = s.experts.count > 0 || f.has_tensor("blk.0.ffn_gate_inp.weight");
        f.aside({"enable_moe_block"}, enabled);
        if (!enabled) {
            // The converter copies the counts of a config that leaves its experts off.
            std::size_t ignored = 0;
            for (const char* key : {"expert_count", "expert_used_count"})
                if (f.reading()) f.aside({.gguf = key, .optional = true}, ignored);
            return;
        }
        for (const char* key : {"num_experts", "top_k_experts", "moe_intermediate_size"})
            if (f.reading() && !f.in(nn::dialect::gguf) && !f.has({key})) f.reject({key}, "is missing");
        nn::expert_rows(s.experts, f, s.layers, "num_experts", "top_k_experts");
        f.size({"moe_intermediate_size", "expert_feed_forward_length", "expert_ffn"}, s.experts.hidden);
    }
};

}  // namespace weft
