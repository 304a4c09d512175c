// GLM-4.7-Flash: latent attention, and after the first layer a mixture of experts beside a shared one.
#pragma once

#include <weft/nn.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace weft {

struct glm4_moe_lite_family {
    static constexpr std::array names{nn::family_name{"glm4_moe_lite", "deepseek2", "Glm4MoeLiteForCausalLM"}};

    struct settings : nn::transformer_settings {
        nn::latent_settings attention{.latent = 512, .query_latent = 768, .plain = 192, .turned = 64, .value = 256};
        nn::expert_settings experts{
            .count = 64,
            .active = 4,
            .hidden = 1536,
            .router = {.scoring = nn::expert_scoring::sigmoid, .eps = 1e-20F, .scale = 1.8F, .choice_bias = true},
            .shared_hidden = 1536};
        std::vector<bool> dense = {true};  ///< which of the first layers have one network in place of the experts

        [[nodiscard]] bool is_dense(std::size_t layer) const { return layer < dense.size() && dense[layer]; }
    };

    static void table(settings& s, nn::setting_table& f) {
        size_rows(s, f);
        f.one_of({"hidden_act"}, {"silu", "swish"});
        nn::latent_rows(s, s.attention, f);
        if (!f.in(nn::dialect::gguf)) nn::attention_bias_row(s, f);
        dense_rows(s, f);
        mixture_rows(s, f);
        f.require({.gguf = "attention.temperature_scale"}, 0.0F);
        if (f.writing() && f.in(nn::dialect::gguf)) check_for_llama_cpp(s, f);
    }

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> before_attention, before_ffn;
        nn::latent_attention<Spec> attention;
        nn::ffn_or_experts<Spec> ffn;

        block(const settings& s, const nn::layer_place& layer)
            : before_attention(s),
              before_ffn(s),
              attention(s, s.attention, layer),
              ffn(s, s.experts, layer, {.dense = s.is_dense(layer.index), .names = {.one_by_one = true}}) {}

        void attend(executor auto& exec, const auto& step, rows x) const {
            const auto mixed = attention(exec, step, before_attention(x));
            x.on(exec) += mixed;
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            ffn.add_to(x, exec, step, before_ffn(x));
        }

        void visit(auto&& f) {
            f({"input_layernorm", "attn_norm"}, before_attention);
            f({"self_attn", ""}, attention);
            f({"post_attention_layernorm", "ffn_norm"}, before_ffn);
            f({"mlp", ""}, ffn);
        }
    };

    template <class Spec>
    using model = nn::decoder<glm4_moe_lite_family, Spec>;

private:
    /// Drafting layers follow the model's own, and GGUF counts them among its blocks. They go unread.
    static void size_rows(settings& s, nn::setting_table& f) {
        const bool gguf = f.in(nn::dialect::gguf);
        if (f.reading())
            static_cast<nn::transformer_settings&>(s) = {
                .dim = 2048, .heads = 20, .ffn = 10240, .layers = 47, .vocab = 154880, .context = 202752};
        f.size({"num_hidden_layers", "block_count", "layers"}, s.layers, detail::most_layers);
        const nn::setting_key drafting{"num_nextn_predict_layers", "nextn_predict_layers", "", true};
        std::size_t drafts = 0;
        if (f.reading() || !gguf) f.aside(drafting, drafts);
        if (drafts >= (gguf ? s.layers : detail::most_layers))
            f.reject(drafting, detail::message("is ", drafts, ", which is too many beside ", s.layers, " layers"));
        if (gguf) s.layers -= drafts;
        for (std::size_t layer = s.layers; layer < s.layers + drafts; ++layer)
            f.leave_unread({detail::message("model.layers.", layer, '.'), detail::message("blk.", layer, '.')});

        f.size({"hidden_size", "embedding_length", "dim"}, s.dim);
        f.size({"intermediate_size", "feed_forward_length", "ffn"}, s.ffn);
        if (gguf && f.reading())
            s.vocab = f.extent_of("token_embd.weight", 2, 0, detail::most_vocab);
        else
            f.size({"vocab_size", "vocab_size", "vocab"}, s.vocab, detail::most_vocab);
        f.size({"max_position_embeddings", "context_length", "context"}, s.context, detail::most_context);
        f({"rms_norm_eps", "attention.layer_norm_rms_epsilon", "eps"}, s.eps);
        nn::tie_row(s.tied_embeddings, f);
    }

    /// llama.cpp's converter counts none if a config has only the list, so in GGUF the tensors say.
    static void dense_rows(settings& s, nn::setting_table& f) {
        const bool gguf = f.in(nn::dialect::gguf);
        auto leading = static_cast<std::size_t>(std::find(s.dense.begin(), s.dense.end(), false) - s.dense.begin());
        if (f.writing() && gguf &&
            std::count(s.dense.begin(), s.dense.end(), true) > static_cast<std::ptrdiff_t>(leading))
            f.lacks("dense layer after one with experts");
        f.aside({"first_k_dense_replace", "leading_dense_block_count", "", true}, leading);
        std::vector<std::string> kinds;
        for (std::size_t layer = 0; layer < s.layers; ++layer) {
            bool dense = f.reading() ? layer < leading : s.is_dense(layer);
            if (gguf) dense = dense || f.has_tensor(detail::message("blk.", layer, ".ffn_down.weight"));
            kinds.emplace_back(dense ? "dense" : "sparse");
        }
        const nn::setting_key listed{"mlp_layer_types"};
        f.aside(listed, kinds);
        if (kinds.size() != s.layers)
            f.reject(listed, detail::message("has ", kinds.size(), " entries for ", s.layers, " layers"));
        s.dense.clear();
        for (const std::string& kind : kinds) {
            if (kind != "dense" && kind != "sparse")
                f.refuse(listed,
                         detail::message("has \"", detail::printable(kind), "\", but must have dense or sparse"));
            s.dense.push_back(kind == "dense");
        }
    }

    static void mixture_rows(settings& s, nn::setting_table& f) {
        nn::expert_settings& experts = s.experts;
        const bool aliased = f.has({"num_local_experts"}) && !f.has({"n_routed_experts"});
        nn::expert_rows(experts, f, s.layers, aliased ? "num_local_experts" : "n_routed_experts");
        std::size_t shared = experts.shared_hidden / std::max<std::size_t>(experts.hidden, 1);
        if (f.writing() && (shared == 0 || shared * experts.hidden != experts.shared_hidden))
            f.lacks("shared expert of such a size");
        f.size({"moe_intermediate_size", "expert_feed_forward_length", "expert_ffn"}, experts.hidden);
        f.size({"n_shared_experts", "expert_shared_count", "shared_experts"}, shared,
               detail::most_width / experts.hidden);
        experts.shared_hidden = shared * experts.hidden;

        nn::router_settings& router = experts.router;
        if (!f.in(nn::dialect::gguf)) {
            f.fixed("router with a softmax", router.scoring, nn::expert_scoring::sigmoid);
            f.fixed("router without a choice bias", router.choice_bias, true);
            f.record({"scoring_func"}, std::string("sigmoid"));  // for llama.cpp's converter
        } else if (f.reading()) {
            // The published config names no function, so neither does its GGUF. DeepSeek V2's, with a softmax, has no
            // bias.
            const auto first = std::find(s.dense.begin(), s.dense.end(), false) - s.dense.begin();
            router.choice_bias = f.has_tensor(detail::message("blk.", first, ".exp_probs_b.bias"));
            if (!router.choice_bias) router.scoring = nn::expert_scoring::softmax;
        }
        nn::router_rows(router, f);
    }

    static void check_for_llama_cpp(const settings& s, nn::setting_table& f) {
        if (s.qkv_bias || s.out_bias) f.lacks("biases in attention");
        const bool lite = s.layers == 26 || s.layers == 27 || (s.layers == 48 && s.vocab == 128256);
        if (lite && s.attention.query_latent > 0) f.lacks(detail::message("q_lora_rank with ", s.layers, " layers"));
        constexpr float published_eps = 1e-5F;
        if (std::abs(s.eps - s.attention.eps) > published_eps) f.lacks("key for the epsilon of the latents' norms");
        if (s.eps != s.attention.eps)
            f.note(detail::message("llama.cpp norms the latents with an epsilon of ", s.eps,
                                   ", where transformers and weft take ", s.attention.eps));
    }
};

}  // namespace weft
