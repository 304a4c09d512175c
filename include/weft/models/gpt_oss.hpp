// OpenAI's gpt-oss: attention with sinks and a window in every other layer, and experts with biases and clamped gates.
#pragma once

#include <weft/nn.hpp>

#include <array>
#include <cmath>

namespace weft {

struct gpt_oss_family {
    static constexpr std::array names{nn::family_name{"gpt_oss", "gpt-oss", "GptOssForCausalLM"}};

    /// (u + 1) g sigmoid(alpha g), where g is at most `limit` and u is within it.
    struct clamped_glu {
        float alpha = 1.702F, limit = 7;

        auto operator()(const auto& gates, const auto& units) const {
            return (clamp(units, -limit, limit) + 1.0F) * silu(alpha * minimum(gates, limit)) / alpha;
        }
    };

    struct settings : nn::transformer_settings {
        nn::expert_settings experts{.count = 128, .active = 4, .router = {.bias = true}, .bias = true};
        clamped_glu glu;
    };

    static void table(settings& s, nn::setting_table& f) {
        nn::decoder_rows(s, f,
                         {.dim = 2880,
                          .heads = 64,
                          .kv_heads = 8,
                          .head_size = 64,
                          .ffn = 2880,
                          .layers = 36,
                          .vocab = 201088,
                          .context = 131072,
                          .qkv_bias = true,
                          .out_bias = true,
                          .rope = {.theta = 150000,
                                   .scaling = rope_scaling::yarn,
                                   .factor = 32,
                                   .original_context = 4096,
                                   .truncate = false}});
        nn::attention_bias_row(s, f);
        nn::expert_rows(s.experts, f, s.layers, f.has({"num_experts"}) ? "num_experts" : "num_local_experts");
        if (f.in(nn::dialect::gguf)) return gguf_rows(s, f);
        nn::window_rows(s, f, {.size = 128, .slides = [](std::size_t layer) { return layer % 2 == 0; }});
        f.rope(s.rope, {.size = s.head_size, .context = s.context});
        f({"swiglu_alpha"}, s.glu.alpha);
        f({"swiglu_limit"}, s.glu.limit);
        if (!std::isnormal(s.glu.alpha)) f.refuse({"swiglu_alpha"}, "must be finite and not 0");
    }

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> before_attention, before_experts;
        nn::self_attention<Spec> attention;
        nn::experts<Spec, clamped_glu> experts;

        block(const settings& s, const nn::layer_place& layer)
            : before_attention(s),
              before_experts(s),
              attention(s, layer, {.sinks = true}),
              experts(s, s.experts, layer, {.router = "router", .layout = nn::expert_layout::alternating}) {
            experts.activation = s.glu;
        }

        void attend(executor auto& exec, const auto& step, rows x) const {
            const auto mixed = attention(exec, step, before_attention(x));
            x.on(exec) += mixed;
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            const auto fed = experts(exec, step, before_experts(x));
            x.on(exec) += fed;
        }

        void visit(auto&& f) {
            f({"input_layernorm", "attn_norm"}, before_attention);
            f({"self_attn", ""}, attention);
            f({"post_attention_layernorm", "post_attention_norm"}, before_experts);
            f({"mlp", ""}, experts);
        }
    };

    /// llama.cpp wants a head even if it is the embedding.
    static void store(const settings& s, const nn::family_name& /*name*/, nn::listed_parameter& parameter) {
        if (s.tied_embeddings && parameter.name.text == "model.embed_tokens.weight")
            parameter.name.forms.push_back({.in = nn::dialect::gguf, .name = "output.weight", .spare = true});
    }

    template <class Spec>
    using model = nn::decoder<gpt_oss_family, Spec>;

private:
    static void gguf_rows(settings& s, nn::setting_table& f) {
        f.size({.gguf = "expert_feed_forward_length"}, s.ffn);
        f.fixed("key for swiglu_alpha", s.glu.alpha, clamped_glu{}.alpha);
        f.fixed("key for swiglu_limit", s.glu.limit, clamped_glu{}.limit);
        if (f.writing() && !s.out_bias) f.lacks("attention without biases");
        if (f.writing() && std::ranges::count(s.windows, 0) == std::ssize(s.windows))
            f.lacks("form without a sliding window");
        nn::periodic_window_rows(s, f, 128, 2);

        // The published models are untruncated. GGUF has a key for that, so they are not refused.
        const bool untruncated = f.writing() && s.rope.scaling == rope_scaling::yarn && !s.rope.truncate;
        if (untruncated) {
            s.rope.truncate = true;
            f.record({.gguf = "rope.scaling.yarn_truncate"}, false);
            f.note("llama.cpp ignores yarn_truncate, as in its own files, so its logits will differ a little");
        }
        f.rope(s.rope, {.size = s.head_size, .context = s.context});
        if (f.reading()) f.require({.gguf = "rope.freq_base_swa"}, s.rope.theta);
    }
};

}  // namespace weft
