// Qwen3's mixtures of experts, and the text models of Qwen3-VL, with experts or without.
#pragma once

#include <weft/nn.hpp>

#include <algorithm>
#include <array>
#include <vector>

namespace weft {

struct qwen3_moe_family {
    /// Qwen3-VL is written as the Qwen3 that its text model is, but from GGUF to GGUF it keeps its architecture.
    /// llama_family opens "qwen3", so it belongs before this one in a list.
    static constexpr std::array names{nn::family_name{"qwen3_moe", "qwen3moe", "Qwen3MoeForCausalLM"},
                                      nn::family_name{"qwen3", "qwen3", "Qwen3ForCausalLM"},
                                      nn::family_name{"", "qwen3vlmoe"},
                                      nn::family_name{"", "qwen3vl"},
                                      nn::family_name{"qwen3_vl_moe", "qwen3vlmoe", "", "text_config"},
                                      nn::family_name{"qwen3_vl", "qwen3vl", "", "text_config"}};
    static constexpr std::array<std::string_view, 1> unused{"visual."};

    struct settings : nn::transformer_settings {
        nn::expert_settings experts;  ///< with a count of 0, every layer is one network
        std::size_t sparse_step = 1;  ///< only the last of every so many layers has experts
        std::vector<std::size_t> dense_layers;

        [[nodiscard]] bool is_dense(std::size_t layer) const {
            return (layer + 1) % std::max<std::size_t>(sparse_step, 1) != 0 ||
                   std::ranges::count(dense_layers, layer) > 0;
        }
    };

    static void table(settings& s, nn::setting_table& f) {
        const bool sparse = f.name.gguf.ends_with("moe");
        const bool vision = f.name.gguf.starts_with("qwen3vl");
        nn::decoder_rows(s, f, usual(sparse, vision));
        f.one_of({"hidden_act"}, {"silu", "swish"});
        f.fixed("heads without norms", s.qk_norm, true);
        nn::attention_bias_row(s, f);
        if (f.writing() && f.in(nn::dialect::gguf) && s.out_bias) f.lacks("bias after attention");
        window_rows(s, f);
        if (f.writing() && !vision) s.rope.sections.clear();
        f.rope(s.rope, {.size = s.head_size, .context = s.context, .also = {.sections = vision}});
        if (f.writing() && sparse != (s.experts.count > 0)) f.lacks(sparse ? "form without experts" : "experts");
        if (sparse) mixture_rows(s, f, vision);
    }

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> before_attention, before_ffn;
        nn::self_attention<Spec> attention;
        nn::ffn_or_experts<Spec> ffn;

        block(const settings& s, const nn::layer_place& layer)
            : before_attention(s),
              before_ffn(s),
              attention(s, layer),
              ffn(s, s.experts, layer,
                  {.dense = s.is_dense(layer.index),
                   .names = {.layout = nn::expert_layout::either_way, .one_by_one = true}}) {}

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
    using model = nn::decoder<qwen3_moe_family, Spec>;

private:
    static nn::transformer_settings usual(bool sparse, bool vision) {
        nn::transformer_settings s{.dim = 4096, .heads = 32, .kv_heads = 32, .head_size = 128, .ffn = 22016};
        if (sparse && vision) s = {.dim = 2048, .heads = 16, .kv_heads = 16, .ffn = 5632, .tied_embeddings = true};
        if (sparse && !vision) s = {.dim = 2048, .heads = 32, .kv_heads = 4, .ffn = 6144};
        s.layers = sparse ? 24 : 32;
        s.vocab = 151936;
        s.context = vision ? 128000 : 32768;
        s.eps = 1e-6F;
        if (vision) s.rope.theta = 5e5F;
        return s;
    }

    /// A config has a size even where the window is off.
    static void window_rows(settings& s, nn::setting_table& f) {
        const auto matters = [&](std::size_t size) { return size > 0 && size < s.context; };
        bool windowed = std::ranges::any_of(s.windows, matters);
        if (!f.in(nn::dialect::gguf) && f.name.transformers == "qwen3_moe") {
            f.aside({"use_sliding_window"}, windowed);
            if (windowed) nn::window_rows(s, f, {});
            return;
        }
        if (f.name.transformers == "qwen3") f.require({"use_sliding_window"}, false);
        if (f.writing() && windowed) f.lacks("key for a sliding window");
    }

    static void mixture_rows(settings& s, nn::setting_table& f, bool vision) {
        const bool gguf = f.in(nn::dialect::gguf);
        if (f.reading() && vision) s.experts = {.count = 60, .active = 4, .hidden = 1408};
        if (f.reading() && !vision) s.experts = {.count = 128, .active = 8, .hidden = 768, .router{.normalise = false}};
        const std::string_view count_key = f.has({"num_local_experts"}) ? "num_local_experts" : "num_experts";
        if (f.reading()) f.aside({count_key}, s.experts.count);
        if (s.experts.count == 0) return;
        nn::expert_rows(s.experts, f, s.layers, count_key);
        if (f.reading() && gguf) s.experts.hidden = s.ffn / s.experts.active;
        f.size({"moe_intermediate_size", "expert_feed_forward_length", "expert_ffn", true}, s.experts.hidden);
        if (gguf || vision)
            f.fixed("key for a norm_topk_prob of false", s.experts.router.normalise, true);
        else
            f({"norm_topk_prob"}, s.experts.router.normalise);

        f.aside({"mlp_only_layers"}, s.dense_layers);
        f.aside({"decoder_sparse_step"}, s.sparse_step);
        if (s.sparse_step == 0) f.reject({"decoder_sparse_step"}, "is 0, but must be above that");
        for (std::size_t layer = 0; gguf && layer < s.layers; ++layer)
            if (s.is_dense(layer)) f.lacks("layers without experts");
    }
};

}  // namespace weft
