// Granite's mixtures of experts: LLaMA's attention, routed experts, and multipliers on each branch and on the logits.
#pragma once

#include <weft/nn.hpp>

#include <array>
#include <cmath>

namespace weft {

struct granite_moe_family {
    static constexpr std::array names{nn::family_name{"granitemoe", "granitemoe", "GraniteMoeForCausalLM"}};
    static constexpr nn::expert_names expert_names{.router = "router.layer",
                                                   .other_router = "router",
                                                   .gate_up = "input_linear.weight",
                                                   .down = "output_linear.weight"};

    struct settings : nn::transformer_settings {
        nn::expert_settings experts{.count = 8, .active = 2};
        float embedding_scale = 1, attention_scale = 1, residual_scale = 1, logit_divisor = 1;
    };

    static void table(settings& s, nn::setting_table& f) {
        nn::decoder_rows(s, f, {.dim = 4096, .heads = 32, .ffn = 11008, .layers = 32, .vocab = 32000, .eps = 1e-6F});
        f.one_of({"hidden_act"}, {"silu", "swish"});
        nn::attention_bias_row(s, f);
        f.rope(s.rope, {.size = s.head_size, .context = s.context, .gguf_divisors = true});
        nn::expert_rows(s.experts, f, s.layers, "num_local_experts");
        const float usual = 1 / std::sqrt(static_cast<float>(s.head_size));
        multiplier_row(f, {"embedding_multiplier", "embedding_scale"}, s.embedding_scale, 1);
        multiplier_row(f, {"attention_multiplier", "attention.scale"}, s.attention_scale, usual);
        multiplier_row(f, {"residual_multiplier", "residual_scale"}, s.residual_scale, 1);
        const nn::setting_key divisor{"logits_scaling", "logit_scale"};
        f(divisor, s.logit_divisor);
        if (s.logit_divisor == 0) f.reject(divisor, "is 0, but the logits are divided by it");
    }

    /// llama.cpp takes a multiplier that is absent, or 0, as `unset`.
    static void multiplier_row(nn::setting_table& f, nn::setting_key key, float& value, float unset) {
        const bool in_gguf = f.in(nn::dialect::gguf);
        if (in_gguf && f.writing() && value == 0) f.lacks("way to multiply by 0");
        if (in_gguf && f.reading()) value = 0;
        key.optional = true;
        f(key, value);
        if (in_gguf && value == 0) value = unset;
    }

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> before_attention, before_experts;
        nn::self_attention<Spec> attention;
        nn::experts<Spec> experts;
        float scale;

        block(const settings& s, const nn::layer_place& layer)
            : before_attention(s),
              before_experts(s),
              attention(s, layer, {.scale = s.attention_scale, .gguf_interleaves = true}),
              experts(s, s.experts, layer, expert_names),
              scale(s.residual_scale) {}

        void attend(executor auto& exec, const auto& step, rows x) const {
            const auto mixed = attention(exec, step, before_attention(x));
            x.on(exec) += scale * mixed;
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            const auto fed = experts(exec, step, before_experts(x));
            x.on(exec) += scale * fed;
        }

        void visit(auto&& f) {
            f({"input_layernorm", "attn_norm"}, before_attention);
            f({"self_attn", ""}, attention);
            f({"post_attention_layernorm", "ffn_norm"}, before_experts);
            f({"block_sparse_moe", ""}, experts);
        }
    };

    static float embedding_scale(const settings& s) { return s.embedding_scale; }

    static void finish(executor auto& exec, const settings& s, const auto& logits) {
        logits.on(exec) = logits / s.logit_divisor;
    }

    template <class Spec>
    using model = nn::decoder<granite_moe_family, Spec>;
};

}  // namespace weft
