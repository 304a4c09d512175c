// Nemotron-H, as a text model. A layer is one of Mamba-2, attention with no RoPE, a network and a mixture of experts.
#pragma once

#include <weft/models/nemotron_h/table.hpp>
#include <weft/nn.hpp>

#include <array>
#include <optional>

namespace weft {

struct nemotron_h_family {
    static constexpr std::array names{
        nn::family_name{"nemotron_h", "nemotron_h", "NemotronHForCausalLM"},
        nn::family_name{"nemotron_h", "nemotron_h_moe", "NemotronHForCausalLM"},
        nn::family_name{"nemotron_h_omni", "nemotron_h_moe", "", "text_config"},
        nn::family_name{"NemotronH_Nano_Omni_Reasoning_V3", "nemotron_h_moe", "", "llm_config"},
        nn::family_name{"NemotronH_Nano_VL_V2", "nemotron_h", "", "llm_config"}};
    static constexpr nn::frame_names frame{.base = "backbone",
                                           .embedding = {"backbone.embeddings", "token_embd"},
                                           .layers = {"backbone.layers", "blk"},
                                           .norm = {"backbone.norm_f", "output_norm"}};
    static constexpr std::array<std::string_view, 10> unused{
        "mtp.",           "vision_model.",          "vision_projector.", "vision_final_layernorm.",
        "mlp1.",          "multi_modal_projector.", "audio_tower.",      "embed_audio.",
        "sound_encoder.", "sound_projection."};

    using settings = detail::nemotron_h::settings;

    static void table(settings& s, nn::setting_table& f) { detail::nemotron_h::table(s, f); }

    template <class Spec>
    struct block {
        using rows = rows_of<Spec, Spec::dim>;

        nn::rms_norm<Spec> norm;
        std::optional<nn::mamba2<Spec>> mamba;
        std::optional<nn::self_attention<Spec>> attention;
        std::optional<nn::ffn_or_experts<Spec, nn::ungated<nn::relu_squared_fn>>> ffn;

        block(const settings& s, const nn::layer_place& layer) : norm(s) {
            const char kind = s.kind_of(layer.index);
            if (kind == detail::nemotron_h::mamba)
                mamba.emplace(s.dim, s.eps, s.mamba, layer);
            else if (kind == detail::nemotron_h::attention)
                attention.emplace(s, layer, nn::self_attention_options{.rotated = 0});
            else
                ffn.emplace(s, s.experts, layer,
                            nn::ffn_or_experts_options{.dense = kind == detail::nemotron_h::network,
                                                       .names = {.one_by_one = true}});
        }

        void attend(executor auto& exec, const auto& step, rows x) const {
            if (mamba) {
                const auto mixed = (*mamba)(exec, step, norm(x));
                x.on(exec) += mixed;
            } else if (attention) {
                const auto mixed = (*attention)(exec, step, norm(x));
                x.on(exec) += mixed;
            }
        }

        void feed_forward(executor auto& exec, const auto& step, rows x) const {
            if (ffn) ffn->add_to(x, exec, step, norm(x));
        }

        void visit(auto&& f) {
            f({"norm", "attn_norm"}, norm);
            f({"mixer", ""}, mamba);
            f({"mixer", ""}, attention);
            f({"mixer", ""}, ffn);
        }
    };

    /// Some folders say "model" for "backbone". GGUF orders the rows of q and k for a RoPE that the model does not
    /// have.
    static void store(const settings& s, const nn::family_name& /*name*/, nn::listed_parameter& parameter) {
        const std::string& own = parameter.name.text;
        const bool interleaved =
            (own.ends_with(".q_proj.weight") || own.ends_with(".k_proj.weight")) && s.head_size % 2 == 0;
        std::vector<nn::stored_form>& forms = parameter.name.forms;
        for (std::size_t i = 0, count = forms.size(); i < count; ++i) {
            if (interleaved && forms[i].in == nn::dialect::gguf)
                forms[i].order = nn::interleaved_rows(s.head_size, s.head_size);
            if (!forms[i].name.starts_with(frame.base)) continue;
            nn::stored_form renamed = forms[i];
            renamed.name.replace(0, frame.base.size(), "model");
            forms.push_back(std::move(renamed));
        }
    }

    template <class Spec>
    using model = nn::decoder<nemotron_h_family, Spec>;
};

}  // namespace weft
