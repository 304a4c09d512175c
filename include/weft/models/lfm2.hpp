// LFM2, dense or with experts, as a text model: gated short convolutions in most layers, and attention in the others.
#pragma once

#include <weft/nn.hpp>

#include <array>
#include <optional>

namespace weft {

struct lfm2_family {
    static constexpr std::array names{nn::family_name{"lfm2", "lfm2", "Lfm2ForCausalLM"},
                                      nn::family_name{"lfm2_moe", "lfm2moe", "Lfm2MoeForCausalLM"},
                                      nn::family_name{"lfm2_vl", "lfm2", "", "text_config"}};
    static constexpr nn::frame_names frame{.norm = {"model.embedding_norm", "token_embd_norm"}};
    static constexpr std::array<std::string_view, 2> unused{"vision_tower.", "multi_modal_projector."};

    struct settings : nn::transformer_settings {
        std::vector<bool> attends;  ///< for each layer; one that does not has a convolution. With none, all do.
        nn::short_conv_settings conv;
        nn::expert_settings experts;   ///< with a count of 0, every layer is dense
        std::size_t dense_layers = 0;  ///< the first ones, in a model with experts
    };

    static void table(settings& s, nn::setting_table& f) {
        const bool mixture = has_experts(s, f);
        if (f.reading()) s = usual(mixture);
        nn::hybrid_size_rows(s, f, usual(mixture));
        s.attends.resize(s.layers, true);
        nn::hybrid_kv_heads_row(s, f, s.attends);
        f.size({"conv_L_cache", "shortconv.l_cache", "conv_width"}, s.conv.width);
        f({"norm_eps", "attention.layer_norm_rms_epsilon", "eps"}, s.eps);
        f.rope(s.rope, {.size = s.head_size, .context = s.context});
        nn::tie_row(s.tied_embeddings, f);
        if (f.reading()) f.aside({.transformers = "tie_embedding", .outer = true}, s.tied_embeddings);
        if (mixture)
            mixture_rows(s, f);
        else
            dense_width_rows(s, f);
        if (f.in(nn::dialect::gguf)) {
            f.fixed("bias in a convolution layer", s.conv.bias, false);
            if (f.reading()) f.require({.gguf = "attention.sliding_window"}, std::size_t{0});
            if (f.writing() && s.heads * s.head_size != s.dim) f.lacks("head size other than dim / heads");
        } else {
            f.aside({"conv_bias"}, s.conv.bias);
            layer_type_rows(s, f);
        }
    }

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> before_mixer, before_ffn;
        std::optional<nn::self_attention<Spec>> attention;
        std::optional<nn::short_conv<Spec>> conv;
        nn::ffn_or_experts<Spec> ffn;

        block(const settings& s, const nn::layer_place& layer)
            : before_mixer(s),
              before_ffn(s),
              ffn(s, s.experts, layer,
                  {.dense = layer.index < s.dense_layers,
                   .names = {.own_gate = "w1",
                             .own_up = "w3",
                             .own_down = "w2",
                             .one_by_one = true,
                             .choice_bias = "expert_bias"},
                   .ffn = {.gate = "w1", .up = "w3", .down = "w2"}}) {
            const nn::attention_names own{.output = "out_proj", .query_norm = "q_layernorm", .key_norm = "k_layernorm"};
            if (layer.index >= s.attends.size() || s.attends[layer.index])
                attention.emplace(s, layer, nn::self_attention_options{.names = own});
            else
                conv.emplace(s.dim, s.conv, layer);
        }

        void attend(executor auto& exec, const auto& step, rows x) const {
            if (attention) {
                const auto mixed = (*attention)(exec, step, before_mixer(x));
                x.on(exec) += mixed;
            } else if (conv) {
                const auto mixed = (*conv)(exec, step, before_mixer(x));
                x.on(exec) += mixed;
            }
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            ffn.add_to(x, exec, step, before_ffn(x));
        }

        void visit(auto&& f) {
            f({"operator_norm", "attn_norm"}, before_mixer);
            f({"self_attn", ""}, attention);
            f({"conv", "shortconv"}, conv);
            f("ffn_norm", before_ffn);
            f({"feed_forward", ""}, ffn);
        }
    };

    template <class Spec>
    using model = nn::decoder<lfm2_family, Spec>;

private:
    static bool has_experts(const settings& s, nn::setting_table& f) {
        std::string type(f.name.transformers);
        if (f.reading() && !f.name.section.empty()) f.aside({"model_type"}, type);
        const bool named = type == "lfm2_moe";
        if (f.writing() && named != (s.experts.count > 0)) f.lacks(named ? "model without experts" : "experts");
        return f.reading() ? named : s.experts.count > 0;
    }

    static settings usual(bool mixture) {
        settings s;
        static_cast<nn::transformer_settings&>(s) = {.dim = mixture ? 2048U : 2560U,
                                                     .heads = 32,
                                                     .kv_heads = 8,
                                                     .ffn = mixture ? 7168U : 12288U,
                                                     .layers = 32,
                                                     .vocab = 65536,
                                                     .context = 128000,
                                                     .tied_embeddings = true,
                                                     .qk_norm = true,
                                                     .rope = {.theta = 1e6F}};
        if (!mixture) return s;
        s.experts = {.count = 32,
                     .active = 4,
                     .hidden = 1792,
                     .router = {.scoring = nn::expert_scoring::sigmoid, .eps = 1e-6F, .choice_bias = true}};
        s.dense_layers = 2;
        return s;
    }

    /// A config may state a width of which the networks have about two thirds.
    static void dense_width_rows(settings& s, nn::setting_table& f) {
        const nn::setting_key key =
            nn::or_older_key(f, {"intermediate_size", "feed_forward_length", "ffn"}, "block_ff_dim");
        f.size(key, s.ffn);
        bool adjusted = f.reading() && !f.in(nn::dialect::gguf);
        f.aside({"block_auto_adjust_ff_dim"}, adjusted);
        if (!adjusted) return;

        const nn::setting_key multiplier_key{"block_ffn_dim_multiplier"};
        float multiplier = 1;
        std::size_t multiple = 256;
        f.aside(multiplier_key, multiplier);
        f.size({"block_multiple_of"}, multiple);
        if (!(multiplier > 0 && multiplier <= 1024))
            f.reject(multiplier_key, detail::message("is ", multiplier, ", but must be above 0 and at most 1024"));
        // A multiplier such as 0.7 is a little less as a float, which must not cost a unit.
        const std::size_t two_thirds = 2 * s.ffn / 3;
        const double scaled = static_cast<double>(two_thirds) * multiplier * (1 + 1e-7);
        s.ffn = detail::round_up(static_cast<std::size_t>(scaled), multiple);
    }

    static void mixture_rows(settings& s, nn::setting_table& f) {
        nn::router_settings& router = s.experts.router;
        f.size({"intermediate_size", "feed_forward_length", "ffn"}, s.ffn);
        nn::expert_rows(s.experts, f, s.layers, "num_experts");
        f.size({"moe_intermediate_size", "expert_feed_forward_length", "expert_ffn"}, s.experts.hidden);
        if (f.reading() && f.in(nn::dialect::gguf)) s.dense_layers = 0;
        f.aside({"num_dense_layers", "leading_dense_block_count", "", true}, s.dense_layers);
        nn::router_rows(router, f, {.groups = false, .gguf_normalise = false});
        if (f.in(nn::dialect::gguf)) {
            f.fixed("router without a bias", router.choice_bias, true);
            if (f.writing() && router.scale != 1) f.lacks("routed_scaling_factor");
        } else {
            f.aside({"use_expert_bias"}, router.choice_bias);
            f.fixed("router with a softmax", router.scoring, nn::expert_scoring::sigmoid);
        }
    }

    /// Older configs list the numbers of the layers that attend.
    static void layer_type_rows(settings& s, nn::setting_table& f) {
        const nn::setting_key key{"layer_types"}, older{"full_attn_idxs"};
        if (!f.has(key) && f.has(older)) {
            std::vector<std::size_t> listed;
            f.aside(older, listed);
            for (std::size_t layer = 0; layer < s.layers; ++layer)
                s.attends[layer] = std::find(listed.begin(), listed.end(), layer) != listed.end();
        }
        std::vector<std::string> types;
        for (const bool attends : s.attends) types.emplace_back(attends ? "full_attention" : "conv");
        f.aside(key, types);
        if (types.size() != s.layers)
            f.reject(key, detail::message("has ", types.size(), " entries for ", s.layers, " layers"));
        for (std::size_t layer = 0; layer < s.layers; ++layer) {
            s.attends[layer] = types[layer] != "conv";
            if (s.attends[layer] && types[layer] != "full_attention" && types[layer] != "attention")
                f.refuse(key, detail::message("has \"", detail::printable(types[layer]),
                                              "\", but each must be conv or full_attention"));
        }
    }
};

}  // namespace weft
