// A whole LLaMA-family model.
#pragma once

#include <weft/nn/language_model.hpp>
#include <weft/nn/llama_block.hpp>

namespace weft {

/// `forward` comes from language_model_base, and the state is a KV cache.
template <class Spec = llama_spec>
class llama : public language_model_base<llama<Spec>, basic_kv_cache<typename Spec::memory>> {
    llama_config config_;

public:
    using spec = Spec;
    using config_type = llama_config;
    using state_type = basic_kv_cache<typename Spec::memory>;

    static_assert(dtype_name<typename Spec::kv> == name_of(detail::kv_dtype_named(dtype_name<typename Spec::kv>)),
                  "weft::llama: the spec's kv must be f32, f16 or q8_0");

    weights_of<Spec, dyn, Spec::dim> embeddings;
    std::vector<llama_block<Spec>> blocks;
    vector_of<Spec, Spec::dim> output_norm;
    std::optional<weights_of<Spec, dyn, Spec::dim>> head;  ///< absent when tied to the embeddings

    /// Shapes with no weights yet, for `visit` to fill. Throws as llama_config::checked does.
    explicit llama(const llama_config& settings = llama_config::of<Spec>())
        : config_(settings.checked<Spec>()), embeddings(config_.vocab, config_.dim), output_norm(config_.dim) {
        blocks.reserve(config_.layers);
        for (std::size_t layer = 0; layer < config_.layers; ++layer) blocks.emplace_back(config_, layer);
        if (!config_.tied_embeddings) head.emplace(config_.vocab, config_.dim);
    }

    [[nodiscard]] const llama_config& config() const { return config_; }
    [[nodiscard]] std::size_t vocab_size() const { return config_.vocab; }
    [[nodiscard]] std::size_t width() const { return config_.dim; }

    [[nodiscard]] state_type make_state(const state_options& options = {}) const {
        constexpr kv_dtype usual = detail::kv_dtype_named(dtype_name<typename Spec::kv>);
        return state_type({config_.layers, config_.kv_heads, config_.head_size,
                           options.context > 0 ? options.context : config_.context, options.kv.value_or(usual)});
    }

    void check_state(const state_type& state) const {
        const shape<3> has{state.config().layers, state.config().heads, state.config().head_size};
        const shape<3> needs{config_.layers, config_.kv_heads, config_.head_size};
        if (has != needs)
            detail::fail<shape_error>("llama: the state's layers, heads and head size are ", has,
                                      ", but the model's are ", needs);
    }

    void hidden_states(executor auto& exec, const auto& step, const auto& ids, rows_of<Spec, Spec::dim> x) const {
        x.on(exec) = embedding(ids, embeddings);
        for (const auto& block : blocks) {
            const std::size_t first = &block == &blocks.back() ? step.first_read_row : 0;
            block.attend(exec, step, x);
            if (first < x.extent(0)) block.feed_forward(exec, step, slice(x, first, x.extent(0)));
        }
    }

    [[nodiscard]] auto logits(const expression auto& x) const {
        return linear(rms_norm(x, output_norm, config_.eps), head ? *head : embeddings);
    }

    /// Lists the parameters under transformers' names.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f("model.embed_tokens.weight", embeddings, split::outputs);
        f("lm_head.weight", head, split::outputs);
        f("model.norm.weight", output_norm, split::none);
        for (auto& block : blocks)
            block.visit(with_prefix(detail::message("model.layers.", block.layer, '.'), visitor));
    }
};

}  // namespace weft
