// Qwen3.5 and its successors, as text models, dense or with experts: gated DeltaNet in most layers, gated attention in
// the others, and a drafting layer.
#pragma once

#include <weft/nn.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

namespace weft {

struct qwen3_5_family {
    static constexpr std::array names{nn::family_name{"qwen3_5_text", "qwen35", "Qwen3_5ForCausalLM"},
                                      nn::family_name{"qwen3_5_moe_text", "qwen35moe", "Qwen3_5MoeForCausalLM"},
                                      nn::family_name{"qwen3_5", "qwen35", "", "text_config"},
                                      nn::family_name{"qwen3_5_moe", "qwen35moe", "", "text_config"}};
    static constexpr std::array<std::string_view, 2> unused{"visual.", "mtp."};

    struct settings : nn::transformer_settings {
        nn::delta_net_settings delta;
        nn::expert_settings experts;
        std::vector<bool> recurrent;  ///< the layers that have DeltaNet; any past its end have attention
        bool drafts = false;
    };

    static void table(settings& s, nn::setting_table& f) {
        const bool named_mixture = f.name.gguf == "qwen35moe";
        const bool mixture = f.reading() ? named_mixture : s.experts.count > 0;
        if (f.writing() && mixture != named_mixture) f.lacks(mixture ? "experts" : "dense layers");

        // GGUF counts drafting layers as blocks, even in a file that leaves their tensors out.
        const nn::setting_key extra{.gguf = "nextn_predict_layers", .optional = true};
        std::size_t extra_blocks = f.in(nn::dialect::gguf) && s.drafts ? 1 : 0;
        if (f.reading() || extra_blocks > 0) f.aside(extra, extra_blocks);
        s.layers += extra_blocks;
        nn::decoder_rows(s, f,
                         {.dim = mixture ? 2048U : 4096U,
                          .heads = 16,
                          .kv_heads = mixture ? 2U : 4U,
                          .head_size = 256,
                          .ffn = 12288,
                          .layers = mixture ? 40U : 32U,
                          .vocab = 248320,
                          .context = 32768,
                          .eps = 1e-6F,
                          .qk_norm = true},
                         {.ffn = !mixture});
        if (extra_blocks >= s.layers)
            f.reject(extra, detail::message("is ", extra_blocks, ", but there are only ", s.layers, " blocks"));
        s.layers -= extra_blocks;

        f.one_of({"hidden_act"}, {"silu", "swish"});
        nn::attention_bias_row(s, f);
        if (f.in(nn::dialect::gguf)) f.fixed("bias after attention", s.out_bias, false);
        f.rope(s.rope, {.size = s.head_size, .context = s.context, .also = {.rotated_share = 0.25, .sections = true}});
        nn::delta_net_rows(s.delta, f);
        layer_rows(s, f, extra_blocks);
        if (mixture) mixture_rows(s, f);
        if (f.reading()) read_tensors(s, f, extra_blocks);
        f.record({"mtp_num_hidden_layers"}, std::size_t{s.drafts ? 1U : 0U});
    }

    template <class Spec>
    using final_norm = nn::offset_rms_norm<Spec>;

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::offset_rms_norm<Spec> before_mixer, before_ffn;
        std::optional<nn::gated_delta_net<Spec>> delta;
        std::optional<nn::self_attention<Spec, nn::attends::backwards, nn::offset_rms_norm>> attention;
        nn::ffn_or_experts<Spec> ffn;

        block(const settings& s, const nn::layer_place& layer)
            : before_mixer(s), before_ffn(s), ffn(s, s.experts, layer, {.names = {.shared = "shared_expert"}}) {
            if (layer.index < s.recurrent.size() && s.recurrent[layer.index])
                delta.emplace(s, s.delta, layer);
            else
                attention.emplace(s, layer, nn::self_attention_options{.gated = true});
        }

        void attend(executor auto& exec, const auto& step, rows x) const {
            if (delta) {
                const auto mixed = (*delta)(exec, step, before_mixer(x));
                x.on(exec) += mixed;
            } else if (attention) {
                const auto mixed = (*attention)(exec, step, before_mixer(x));
                x.on(exec) += mixed;
            }
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            ffn.add_to(x, exec, step, before_ffn(x));
        }

        void visit(auto&& f) {
            f({"input_layernorm", "attn_norm"}, before_mixer);
            f({"linear_attn", ""}, delta);
            f({"self_attn", ""}, attention);
            f({"post_attention_layernorm", "post_attention_norm"}, before_ffn);
            f({"mlp", ""}, ffn);
        }
    };

    /// One more block, which reads the next token's embedding beside the model's output.
    template <class Spec>
    struct draft {
        using rows = rows_of<Spec, Spec::dim>;

        nn::offset_rms_norm<Spec> embedding_norm, hidden_norm, output_norm;
        nn::dense<Spec, Spec::dim, dyn> join;
        block<Spec> layer;
        std::size_t index;

        draft(const settings& s, const nn::layer_place& place)
            : embedding_norm(s),
              hidden_norm(s),
              output_norm(s),
              join(s.dim, 2 * s.dim),
              layer(s, place),
              index(place.index) {}

        void forward(executor auto& exec, const auto& step, rows embedded, rows hidden) const {
            const std::size_t dim = hidden.extent(1);
            auto both = exec.template scratch<f32, dyn, dyn>(hidden.extent(0), 2 * dim);
            slice<1>(both, 0, dim).on(exec) = embedding_norm(embedded);
            slice<1>(both, dim, 2 * dim).on(exec) = hidden_norm(hidden);
            hidden.on(exec) = join(both);
            layer.attend(exec, step, hidden);
            layer.feed_forward(exec, step, hidden);
            hidden.on(exec) = output_norm(hidden);
        }

        void visit(auto&& visitor) {
            const std::string in_gguf = detail::message("blk.", index, '.');
            const auto f = with_prefix({"mtp.", in_gguf}, visitor);
            f({"pre_fc_norm_embedding", "nextn.enorm"}, embedding_norm);
            f({"pre_fc_norm_hidden", "nextn.hnorm"}, hidden_norm);
            f({"fc", "nextn.eh_proj"}, join);
            f({"layers.0", ""}, layer);
            f({"norm", "nextn.shared_head_norm"}, output_norm);
        }
    };

    static bool has_draft(const settings& s) { return s.drafts; }

    template <class Spec>
    using model = nn::decoder<qwen3_5_family, Spec>;

private:
    /// Files list each layer's mixer, or say that the last of every few is attention.
    static void layer_rows(settings& s, nn::setting_table& f, std::size_t extra_blocks) {
        const nn::setting_key listed{"layer_types", "attention.recurrent_layers"};
        const nn::setting_key interval{"full_attention_interval", "full_attention_interval", "", true};
        std::size_t period = 4;
        if (!f.reading())
            period = static_cast<std::size_t>(std::ranges::find(s.recurrent, false) - s.recurrent.begin()) + 1;
        if (!f.has(listed)) f.aside(interval, period);
        if (period == 0) f.reject(interval, "is 0, but must be above that");
        std::vector<bool> usual(s.layers);
        for (std::size_t layer = 0; layer < s.layers; ++layer) usual[layer] = (layer + 1) % period != 0;
        if (f.reading()) s.recurrent = usual;
        s.recurrent.resize(s.layers);

        if (!f.in(nn::dialect::gguf)) {
            layer_types_row(s.recurrent, f);
        } else if (f.has(listed) || s.recurrent != usual) {
            s.recurrent.resize(s.layers + extra_blocks);
            f.aside(listed, s.recurrent);
        }
        if (f.has(listed) && s.recurrent.size() != s.layers + extra_blocks)
            f.reject(listed,
                     detail::message("has ", s.recurrent.size(), " entries for ", s.layers + extra_blocks, " layers"));
        s.recurrent.resize(s.layers);
    }

    static void layer_types_row(std::vector<bool>& recurrent, nn::setting_table& f) {
        std::vector<std::string> kinds;
        kinds.reserve(recurrent.size());
        for (const bool one : recurrent) kinds.emplace_back(one ? "linear_attention" : "full_attention");
        f.aside({"layer_types"}, kinds);
        recurrent.clear();
        for (const std::string& kind : kinds) {
            if (kind != "linear_attention" && kind != "full_attention")
                f.refuse({"layer_types"}, detail::message("holds \"", detail::printable(kind),
                                                          "\", but each must be linear_attention or full_attention"));
            recurrent.push_back(kind == "linear_attention");
        }
    }

    static void mixture_rows(settings& s, nn::setting_table& f) {
        if (f.reading())
            s.experts = {.count = 256, .active = 8, .hidden = 512, .shared_hidden = 512, .shared_gate = true};
        nn::expert_rows(s.experts, f, s.layers, "num_experts");
        f.size({"moe_intermediate_size", "expert_feed_forward_length", "expert_ffn"}, s.experts.hidden);
        f.size({"shared_expert_intermediate_size", "expert_shared_feed_forward_length", "shared_ffn"},
               s.experts.shared_hidden);
    }

    /// What only the tensors tell. A fine-tuned model often keeps the drafting layer's key and loses its tensors.
    static void read_tensors(settings& s, nn::setting_table& f, std::size_t extra_blocks) {
        const std::string joining = detail::message("blk.", s.layers, ".nextn.eh_proj.weight");
        s.drafts = f.has_tensor({"mtp.fc.weight", joining}) && (extra_blocks > 0 || !f.in(nn::dialect::gguf));
        for (std::size_t later = 1; later < extra_blocks; ++later)  // llama.cpp runs only the first
            f.leave_unread({"mtp.", detail::message("blk.", s.layers + later, '.')});
        if (s.drafts && !f.has_tensor({"model.layers.0.input_layernorm.weight", "blk.0.attn_norm.weight"}))
            f.refuse({}, "holds only a drafting layer; open the model that it belongs to");
        // MLX's folders also add 1 to the norms' gains, and nothing else would show that.
        const auto filters = f.shape_of({"model.layers.0.linear_attn.conv1d.weight", ""});
        if (filters && filters->size() == 3 && filters->back() == 1)
            f.refuse({}, "has its convolutions as MLX stores them, and weft reads only transformers' folders");
    }
};

}  // namespace weft
