// The frame of a model that continues text: an embedding, a family's blocks, a norm and a head.
#pragma once

#include <weft/dtype/f16.hpp>
#include <weft/expr/values/elementwise.hpp>
#include <weft/nn/frame.hpp>
#include <weft/nn/language_model.hpp>
#include <weft/nn/layers/norms.hpp>

#include <optional>

namespace weft {

namespace detail {

/// Stands for a part that a family does not have.
struct no_layer {
    explicit no_layer(const auto& /*settings*/, const auto&... /*place*/) {}
    auto operator()(const auto& x) const { return x; }
    void visit(const auto& /*f*/) {}
};

template <class Family, class Spec>
auto input_layer_of() {
    if constexpr (requires { typename Family::template input<Spec>; })
        return std::type_identity<typename Family::template input<Spec>>{};
    else
        return std::type_identity<no_layer>{};
}

template <class Family, class Spec>
auto final_norm_of() {
    if constexpr (requires { typename Family::template final_norm<Spec>; })
        return std::type_identity<typename Family::template final_norm<Spec>>{};
    else
        return std::type_identity<nn::rms_norm<Spec>>{};
}

template <class Family, class Spec>
auto layer_inputs_of() {
    if constexpr (requires { typename Family::template layer_inputs<Spec>; })
        return std::type_identity<typename Family::template layer_inputs<Spec>>{};
    else
        return std::type_identity<no_layer>{};
}

template <class Family, class Spec>
auto draft_layer_of() {
    if constexpr (requires { typename Family::template draft<Spec>; })
        return std::type_identity<typename Family::template draft<Spec>>{};
    else
        return std::type_identity<no_layer>{};
}

template <class Spec>
constexpr kv_dtype usual_kv_of() {
    if constexpr (requires { typename Spec::kv; }) {
        constexpr std::string_view name = dtype_name<typename Spec::kv>;
        static_assert(name == name_of(kv_dtype_named(name)), "weft: the spec's kv must be f32, f16, q8_0 or i8");
        return kv_dtype_named(name);
    } else {
        return kv_dtype::float16;
    }
}

}  // namespace detail

namespace nn {

/// A whole model of a family. It has config(), vocab_size(), width(), ranks(), place(), `embeddings` and `blocks`, and
/// `forward` comes from language_model_base. Its state has the slots that its layers declare.
template <class Family, class Spec>
class decoder : public language_model_base<decoder<Family, Spec>, basic_model_state<typename Spec::memory>>,
                public detail::model_frame<Family, Spec> {
    using base = detail::model_frame<Family, Spec>;
    using base::config_, base::names, base::slots_, base::vocabulary_;
    using settings = typename Family::settings;

    static constexpr kv_dtype usual_kv = detail::usual_kv_of<Spec>();

    state_layout draft_slots_;

public:
    using state_type = basic_model_state<typename Spec::memory>;

    typename decltype(detail::input_layer_of<Family, Spec>())::type input;
    typename decltype(detail::layer_inputs_of<Family, Spec>())::type layer_inputs;
    typename decltype(detail::final_norm_of<Family, Spec>())::type output_norm;
    std::optional<weights_of<Spec, dyn, width_of<Spec>>> head;  ///< absent when tied to the embeddings
    /// The layer that guesses the token after the next, if the family has one and the files held it.
    std::optional<typename decltype(detail::draft_layer_of<Family, Spec>())::type> draft;

    /// This rank's shapes with no weights yet, for `visit` to fill. `block` is rank_place's. Throws value_error for a
    /// setting that is out of range, and shape_error for one that the spec fixes at another value.
    explicit decoder(const settings& s, const typename base::ranks_type& among = {},
                     std::size_t block = rank_place{}.block)
        : base(s, among, block), input(config_), layer_inputs(config_, this->place()), output_norm(config_) {
        if (!config_.tied_embeddings) head.emplace(vocabulary_.count, config_.dim);
        slots_.type = usual_kv;
        slots_.context = detail::most_context;
        if constexpr (requires { config_.context; }) slots_.context = config_.context;
        if constexpr (requires { config_.int8_cache; })
            if (config_.int8_cache && usual_kv == kv_dtype::float16) slots_.type = kv_dtype::int8;
        if (!slots_.recurrent.empty()) slots_.kind = Family::names.front().transformers;
        if constexpr (requires { Family::variant(config_); }) slots_.kind = Family::variant(config_);
        if constexpr (requires { Family::has_draft(config_); }) {
            draft_slots_ = {.kind = "draft", .context = slots_.context, .type = usual_kv};
            if (Family::has_draft(config_)) draft.emplace(config_, this->place_of(config_.layers, draft_slots_));
        }
    }

    /// With the extents that the spec fixes, for a family whose settings can say them.
    template <class Settings = settings, std::same_as<Settings> = decltype(Settings::template of<Spec>())>
    decoder() : decoder(Settings::template of<Spec>()) {}

    /// The state before any token. Throws value_error for an i8 cache if the settings have no scales, and for another
    /// model's adapter.
    [[nodiscard]] state_type make_state(const state_options& options = {}) const {
        check_adapter(options.adapter);
        state_type state = state_of(slots_, options);
        state.set_adapter(options.adapter);
        return state;
    }

    /// The drafting layer's own state, so that the model's does not pay for its cache.
    [[nodiscard]] state_type make_draft_state(const state_options& options = {}) const {
        return state_of(draft_slots_, options);
    }

    /// Runs the drafting layer over one sequence. Each row of `hidden`, [tokens, dim], is the model's output after its
    /// last norm, and `next` has the token that followed it. The row becomes the layer's output, whose product with
    /// `head_weights()` scores the token after that. Throws value_error if the model has no such layer.
    template <executor Executor>
    void run_draft(Executor& exec, std::span<const token> next, typename base::rows hidden, state_type& state) const {
        if (!draft) detail::fail<value_error>("run_draft: the model has no drafting layer");
        const std::size_t count = next.size();
        if (hidden.extent(0) != count)
            detail::fail<shape_error>("run_draft: there are ", count, " tokens for the rows ", hidden.shape());
        detail::check_batch<state_type>(std::array{sequence<state_type>{next, &state}}, config_.vocab);
        state.check_fits(draft_slots_);
        if (count == 0) return;
        state.prepare(count);

        std::vector<i32> counted(count);
        for (std::size_t row = 0; row < count; ++row) counted[row] = static_cast<i32>(state.length() + row);
        auto ids = exec.template scratch<i32, dyn>(count);
        auto positions = exec.template scratch<i32, dyn>(count);
        Spec::memory::upload(ids.data(), next.data(), count * sizeof(i32));
        Spec::memory::upload(positions.data(), counted.data(), count * sizeof(i32));
        const std::array one{sequence_rows<state_type>{&state, 0, count, state.length()}};
        const step<state_type, typename base::ranks_type> now{one, positions, this->ranks()};

        auto embedded = exec.template scratch<f32, dyn, width_of<Spec>>(count, config_.dim);
        embedded.on(exec) = this->embedded(ids.as_view(), now);
        draft->forward(exec, now, embedded.as_view(), hidden);
        if constexpr (requires { exec.check_appends(); }) exec.check_appends();
        state.commit(count);
    }

    void check_state(const state_type& state) const {
        state.check_fits(slots_);
        check_adapter(state.adapter());
    }

    /// Internal.
    void check_adapter(const adapter& given) const {
        detail::check_anchor(given, this->embeddings.storage().data.get());
    }

    void hidden_states(executor auto& exec, const auto& step, const auto& ids, typename base::rows x) const {
        if constexpr (requires { Family::embedding_scale(config_); })
            x.on(exec) = input(Family::embedding_scale(config_) * this->embedded(ids, step));
        else
            x.on(exec) = input(this->embedded(ids, step));
        if constexpr (requires { layer_inputs.size(); }) {
            auto own = exec.template scratch<f32, dyn, dyn>(x.extent(0), config_.layers * layer_inputs.size());
            layer_inputs(exec, step, ids, x, own.as_view());
            this->run_blocks(exec, step, x, own.as_view());
        } else {
            this->run_blocks(exec, step, x);
        }
    }

    /// The head's product, for this rank's share of the vocabulary.
    [[nodiscard]] auto logits(const expression auto& x) const { return linear(output_norm(x), head_weights()); }

    /// The head, or the embeddings if they are tied.
    [[nodiscard]] const auto& head_weights() const { return head ? *head : this->embeddings; }

    /// What the family does to the head's products, [rows, vocab], to make logits of them.
    void finish_logits([[maybe_unused]] executor auto& exec, [[maybe_unused]] const auto& products) const {
        if constexpr (requires { Family::finish(exec, config_, products); }) Family::finish(exec, config_, products);
    }

    /// Lists the parameters.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        tensor_name table = base::matrix_name(names.embedding);
        if (head) table.share_read = 0;  // it is only looked up
        f(table, this->embeddings, by_outputs(vocabulary_));
        f(base::matrix_name(names.head), head, by_outputs(vocabulary_));
        f("", input);
        f("", layer_inputs);
        f(names.norm, output_norm);
        this->visit_blocks(f);
        tensor_name aside = "";
        aside.share_read = 0;  // no token passes through it
        f(aside, draft);
    }

private:
    static state_type state_of(state_layout layout, const state_options& options) {
        if (options.context > 0) layout.context = options.context;
        layout.type = options.kv.value_or(layout.type);
        return state_type(layout);
    }
};

}  // namespace nn

}  // namespace weft
