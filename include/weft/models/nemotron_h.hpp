// Nemotron-H, as a text model. A layer is one of Mamba-2, attention with no RoPE, a network and a mixture of experts.
#pragma once

#include <weft/nn.hpp>

#include <array>
#include <optional>
#include <string>

namespace weft::detail::nemotron_h {

/// The letters of a pattern.
inline constexpr char mamba = 'M', attention = '*', network = '-', mixture = 'E';

/// GGUF's architecture for a model with experts.
inline constexpr std::string_view mixture_name = "nemotron_h_moe";

struct settings : nn::transformer_settings {
    std::string pattern;  ///< a letter for each layer: M for Mamba-2, * for attention, - for a network, E for experts
    nn::mamba2_settings mamba;
    nn::expert_settings experts;

    [[nodiscard]] bool has(char kind) const { return pattern.find(kind) != std::string::npos; }

    /// Throws value_error if the pattern has no known letter for the layer.
    [[nodiscard]] char kind_of(std::size_t layer) const {
        if (layer >= pattern.size() || std::string_view("M*-E").find(pattern[layer]) == std::string_view::npos)
            fail<value_error>("the pattern of layers is \"", printable(pattern), "\", but layer ", layer,
                              " needs one of M, *, - and E");
        return pattern[layer];
    }
};

inline settings usual() {
    settings s;
    static_cast<nn::transformer_settings&>(s) = {
        .dim = 4096, .heads = 32, .kv_heads = 8, .head_size = 128, .ffn = 21504, .vocab = 131072, .context = 4096};
    s.pattern = "ME*-";
    s.experts = {.count = 8,
                 .active = 2,
                 .hidden = 7688,
                 .router = {.scoring = nn::expert_scoring::sigmoid, .eps = 1e-20F, .choice_bias = true},
                 .shared_hidden = 7688};
    return s;
}

inline char letter_of(std::string_view type, const nn::setting_table& f, const nn::setting_key& key) {
    if (type == "linear_attention" || type == "mamba") return mamba;
    if (type == "full_attention" || type == "attention") return attention;
    if (type == "mlp") return network;
    if (type == "moe") return mixture;
    f.refuse(key,
             message("has \"", printable(type), "\", but each must be linear_attention, full_attention, mlp or moe"));
}

/// A config.json has a pattern or a list, whose length is the number of layers whatever num_hidden_layers says.
inline void config_layer_rows(settings& s, nn::setting_table& f) {
    nn::setting_key key = nn::or_older_key(f, {"layers_block_type"}, "layer_types");
    if (f.has(key)) {
        std::vector<std::string> types;
        f.aside(key, types);
        s.pattern.clear();
        for (const std::string& type : types) s.pattern += letter_of(type, f, key);
    } else {
        key = {"hybrid_override_pattern"};
        f.aside(key, s.pattern);
        if (s.pattern.find_first_not_of("M*-E") != std::string::npos)
            f.refuse(key, message("is \"", printable(s.pattern), "\", but each letter must be M, *, - or E"));
    }
    if (s.pattern.empty() || s.pattern.size() > most_layers)
        f.reject(key, message("has ", s.pattern.size(), " layers, but must have from 1 to ", most_layers));
    s.layers = s.pattern.size();

    std::vector<bool> unlisted;
    nn::hybrid_kv_heads_row(s, f, unlisted);
    if (s.has(network)) f.size({"intermediate_size", "", "ffn"}, s.ffn);
}

/// In GGUF a layer with a width is a network or experts, one with KV heads attends, and any other is Mamba-2. The
/// drafting layers come last, and are left unread.
inline void gguf_layer_rows(settings& s, nn::setting_table& f) {
    const nn::setting_key drafting_key{.gguf = "nextn_predict_layers", .optional = true};
    const std::size_t blocks = s.layers;
    std::size_t drafting = 0;
    if (f.reading()) f.aside(drafting_key, drafting);
    if (drafting >= blocks) f.reject(drafting_key, message("is ", drafting, ", but there are ", blocks, " layers"));
    s.layers = blocks - drafting;
    for (std::size_t layer = s.layers; layer < blocks; ++layer) f.leave_unread(message("blk.", layer, '.'));

    if (f.writing() && s.has(mixture) && s.has(network)) f.lacks("model with both dense networks and experts");
    const bool with_experts = f.reading() ? f.name.gguf == mixture_name : s.has(mixture);
    const char fed = with_experts ? mixture : network;

    s.pattern.resize(blocks, mamba);
    std::vector<bool> attends(blocks), feeds(blocks);
    for (std::size_t layer = 0; layer < blocks; ++layer) {
        attends[layer] = s.pattern[layer] == attention;
        feeds[layer] = s.pattern[layer] == fed;
    }
    nn::hybrid_kv_heads_row(s, f, attends);
    nn::some_layers_row(f, "feed_forward_length", fed == mixture ? s.experts.hidden : s.ffn, feeds);
    s.pattern.clear();
    for (std::size_t layer = 0; layer < s.layers; ++layer) {
        const char mixer = attends[layer] ? attention : mamba;
        s.pattern += feeds[layer] ? fed : mixer;
    }

    if (f.reading() && s.has(network))
        s.ffn_bias = f.has_tensor(message("blk.", s.pattern.find(network), ".ffn_up.bias"));
    if (f.writing() && s.has(mixture) && s.ffn_bias) f.lacks("bias on a shared expert");
}

inline void mixture_rows(settings& s, nn::setting_table& f) {
    nn::expert_settings& own = s.experts;
    const bool older_count = !f.in(nn::dialect::gguf) && f.has({"num_local_experts"});
    nn::expert_rows(own, f, s.layers, older_count ? "num_local_experts" : "n_routed_experts");
    f.size({"moe_intermediate_size", "expert_feed_forward_length", "expert_ffn", true}, own.hidden);
    f.size({"moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length", "shared_ffn"},
           own.shared_hidden);
    f.record({"n_shared_experts", "expert_shared_count"}, std::size_t{1});
    const nn::setting_key latent{"moe_latent_size", "moe_latent_size", "expert_latent"};
    if (own.latent > 0 || f.has(latent)) f.size(latent, own.latent);
    nn::router_rows(own.router, f, {.gguf_scoring = false});
}

inline void table(settings& s, nn::setting_table& f) {
    const bool in_gguf = f.in(nn::dialect::gguf);
    if (f.reading()) s = usual();
    settings defaults = usual();
    if (f.reading()) f.size({"attention_head_dim"}, defaults.head_size);  // the first models' name for head_dim
    nn::hybrid_size_rows(s, f, defaults);
    if (in_gguf)
        gguf_layer_rows(s, f);
    else
        config_layer_rows(s, f);
    nn::mamba2_rows(s.mamba, f);
    if (s.has(mixture)) mixture_rows(s, f);

    const nn::setting_key rms_eps{.gguf = "attention.layer_norm_rms_epsilon", .optional = true};
    const bool has_rms_eps = in_gguf && f.has(rms_eps);
    f({"layer_norm_epsilon", "attention.layer_norm_epsilon", "eps", has_rms_eps}, s.eps);
    f.aside(rms_eps, s.eps);  // llama.cpp prefers it
    f.one_of({"mlp_hidden_act"}, {"relu2"});
    f.aside({"mlp_bias"}, s.ffn_bias);
    nn::tie_row(s.tied_embeddings, f);
    if (f.writing() && !in_gguf && s.tied_embeddings) f.lacks("head that is tied to the embedding");
    // Last, since the other name is tried next, and the cause that a user sees is this one's.
    if (f.writing() && in_gguf && s.has(mixture) != (f.name.gguf == mixture_name))
        f.lacks(s.has(mixture) ? "experts" : "model without experts");
}

}  // namespace weft::detail::nemotron_h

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
