// A whole RWKV model, of any version from 4 to 7.
#pragma once

#include <weft/models/rwkv/rwkv4_block.hpp>
#include <weft/models/rwkv/rwkv5_block.hpp>
#include <weft/models/rwkv/rwkv6_block.hpp>
#include <weft/models/rwkv/rwkv7_block.hpp>
#include <weft/models/rwkv/state.hpp>
#include <weft/nn/language_model.hpp>
#include <weft/nn/shareable_model.hpp>

#include <variant>

namespace weft {
namespace detail {

template <class Spec, rwkv_version Version>
using rwkv_block_for = std::conditional_t<
    Version == rwkv_version::v4, rwkv4_block<Spec>,
    std::conditional_t<Version == rwkv_version::v6, rwkv6_block<Spec>,
                       std::conditional_t<Version == rwkv_version::v7, rwkv7_block<Spec>, rwkv5_block<Spec>>>>;

}  // namespace detail

/// It has config(), vocab_size(), width(), ranks() and place(). `forward` comes from language_model_base, and the state
/// is an rwkv_state.
template <class Spec = rwkv_spec>
class rwkv : public language_model_base<rwkv<Spec>, basic_rwkv_state<typename Spec::memory>>,
             public detail::shareable_model<Spec, rwkv_config> {
    using base = detail::shareable_model<Spec, rwkv_config>;
    using base::config_, base::place_, base::vocabulary_;
    static constexpr bool any_version = Spec::version == rwkv_version::any;

public:
    using state_type = basic_rwkv_state<typename Spec::memory>;
    /// The block of the spec's version, or else a variant of all four.
    using block_type =
        std::conditional_t<any_version,
                           std::variant<rwkv4_block<Spec>, rwkv5_block<Spec>, rwkv6_block<Spec>, rwkv7_block<Spec>>,
                           detail::rwkv_block_for<Spec, Spec::version>>;

    weights_of<Spec, dyn, Spec::dim> embeddings;
    detail::learned_norm<Spec, Spec::dim> input_norm;
    std::vector<block_type> blocks;
    detail::learned_norm<Spec, Spec::dim> output_norm;
    weights_of<Spec, dyn, Spec::dim> head;

    /// This rank's shapes with no weights yet, for `visit` to fill. `block` is rank_place's. Throws as
    /// rwkv_config::checked does.
    explicit rwkv(const rwkv_config& settings = rwkv_config::of<Spec>(), const typename base::ranks_type& among = {},
                  std::size_t block = rank_place{}.block)
        : base(settings, among, block),
          embeddings(vocabulary_.count, config_.dim),
          input_norm(config_.dim, config_.eps),
          output_norm(config_.dim, config_.eps),
          head(vocabulary_.count, config_.dim) {
        blocks.reserve(config_.layers);
        for (std::size_t layer = 0; layer < config_.layers; ++layer) blocks.push_back(make_block(layer));
        rwkv_state_config shapes = rwkv_state_config::of(config_);
        shapes.heads = detail::rwkv_heads(config_, place_).count;
        slots_ = shapes;
    }

    /// The model has no limit of its own on the context, and no use for `kv`.
    [[nodiscard]] state_type make_state(const state_options& options = {}) const {
        state_layout slots = slots_;
        if (options.context > 0) slots.context = options.context;
        return state_type(slots);
    }

    void check_state(const state_type& state) const { state.check_fits(slots_); }

    void hidden_states(executor auto& exec, const auto& step, const auto& ids, rows_of<Spec, Spec::dim> x) const {
        x.on(exec) = input_norm(all_reduce(embedding(ids, embeddings, vocabulary_.first, vocabulary_.whole), step));
        auto first_values = exec.template scratch<f32, dyn, dyn>(x.extent(0), x.extent(1));
        for_each_block(blocks, [&]<class Block>(const Block& block) {
            if constexpr (std::same_as<Block, rwkv7_block<Spec>>)
                block.forward(exec, step, x, slice<1>(first_values, 0, block.time_mix.w_v.rows()));
            else
                block.forward(exec, step, x);
            if (config_.rescale_every > 0 && (block.layer + 1) % config_.rescale_every == 0) x.on(exec) *= 0.5F;
        });
    }

    /// Of this rank's share of the vocabulary.
    [[nodiscard]] auto logits(const expression auto& x) const { return linear(output_norm(x), head); }

    /// Lists the parameters under the authors' names.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f("emb.weight", embeddings, by_outputs(vocabulary_));
        f("head.weight", head, by_outputs(vocabulary_));
        input_norm.visit(with_prefix("blocks.0.ln0.", visitor));
        output_norm.visit(with_prefix("ln_out.", visitor));
        for_each_block(blocks, [&](auto& block) {
            block.visit(with_prefix(detail::message("blocks.", block.layer, '.'), visitor));
        });
    }

private:
    state_layout slots_;

    [[nodiscard]] block_type make_block(std::size_t layer) const {
        if constexpr (any_version) {
            switch (config_.version) {
                case rwkv_version::v4: return rwkv4_block<Spec>(config_, layer, place_);
                case rwkv_version::v6: return rwkv6_block<Spec>(config_, layer, place_);
                case rwkv_version::v7: return rwkv7_block<Spec>(config_, layer, place_);
                default: return rwkv5_block<Spec>(config_, layer, place_);
            }
        } else {
            return block_type(config_, layer, place_);
        }
    }

    static void for_each_block(auto& list, const auto& body) {
        for (auto& block : list) {
            if constexpr (any_version)
                std::visit(body, block);
            else
                body(block);
        }
    }
};

}  // namespace weft
