// A whole LLaMA-family model.
#pragma once

#include <weft/nn/language_model.hpp>
#include <weft/nn/llama_block.hpp>
#include <weft/nn/shareable_model.hpp>

namespace weft {

/// It has config(), vocab_size(), width(), ranks() and place(). `forward` comes from language_model_base, and the state
/// is a KV cache.
template <class Spec = llama_spec>
class llama : public language_model_base<llama<Spec>, basic_kv_cache<typename Spec::memory>>,
              public detail::shareable_model<Spec, llama_config> {
    using base = detail::shareable_model<Spec, llama_config>;
    using base::config_, base::place_, base::vocabulary_;

public:
    using state_type = basic_kv_cache<typename Spec::memory>;

    static_assert(dtype_name<typename Spec::kv> == name_of(detail::kv_dtype_named(dtype_name<typename Spec::kv>)),
                  "weft::llama: the spec's kv must be f32, f16, q8_0 or i8");

    weights_of<Spec, dyn, Spec::dim> embeddings;
    std::vector<llama_block<Spec>> blocks;
    vector_of<Spec, Spec::dim> output_norm;
    std::optional<weights_of<Spec, dyn, Spec::dim>> head;  ///< absent when tied to the embeddings

    /// This rank's shapes with no weights yet, for `visit` to fill. `block` is rank_place's. Throws as
    /// llama_config::checked does.
    explicit llama(const llama_config& settings = llama_config::of<Spec>(), const typename base::ranks_type& among = {},
                   std::size_t block = rank_place{}.block)
        : base(settings, among, block), embeddings(vocabulary_.count, config_.dim), output_norm(config_.dim) {
        blocks.reserve(config_.layers);
        for (std::size_t layer = 0; layer < config_.layers; ++layer) blocks.emplace_back(config_, layer, place_);
        if (!config_.tied_embeddings) head.emplace(vocabulary_.count, config_.dim);
        declare_slots();
    }

    /// An empty cache. Throws value_error for an i8 one if the config has no scales.
    [[nodiscard]] state_type make_state(const state_options& options = {}) const {
        state_layout slots = slots_;
        slots.type = options.kv.value_or(slots.type);
        if (options.context > 0) slots.context = options.context;
        return state_type(slots);
    }

    void check_state(const state_type& state) const { state.check_fits(slots_); }

    void hidden_states(executor auto& exec, const auto& step, const auto& ids, rows_of<Spec, Spec::dim> x) const {
        x.on(exec) = all_reduce(embedding(ids, embeddings, vocabulary_.first, vocabulary_.whole), step);
        for (const auto& block : blocks) {
            const std::size_t first = &block == &blocks.back() ? step.first_read_row : 0;
            block.attend(exec, step, x);
            if (first < x.extent(0)) block.feed_forward(exec, step, slice(x, first, x.extent(0)));
        }
    }

    /// Of this rank's share of the vocabulary.
    [[nodiscard]] auto logits(const expression auto& x) const {
        return linear(rms_norm(x, output_norm, config_.eps), head ? *head : embeddings);
    }

    /// Lists the parameters under transformers' names.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f("model.embed_tokens.weight", embeddings, by_outputs(vocabulary_));
        f("lm_head.weight", head, by_outputs(vocabulary_));
        f("model.norm.weight", output_norm, split::none);
        for (auto& block : blocks)
            block.visit(with_prefix(detail::message("model.layers.", block.layer, '.'), visitor));
    }

private:
    state_layout slots_;

    void declare_slots() {
        constexpr kv_dtype usual = detail::kv_dtype_named(dtype_name<typename Spec::kv>);
        slots_.type = config_.int8_cache && usual == kv_dtype::float16 ? kv_dtype::int8 : usual;
        slots_.context = config_.context;
        const share heads = kv_heads();
        for (const auto& block : blocks) {
            kv_slot slot{heads.count, config_.head_size, config_.head_size, block.window};
            if (!config_.cache_scales.empty()) {
                const kv_head_scales* first = &config_.cache_scales[block.layer * config_.kv_heads + heads.first];
                slot.scales.assign(first, first + heads.count);
            }
            slots_.add(block.layer, std::move(slot));
        }
    }

    [[nodiscard]] share kv_heads() const {
        return detail::llama_shares(config_.heads, config_.kv_heads, config_.head_size, config_.ffn, place_).kv_heads;
    }
};

}  // namespace weft
