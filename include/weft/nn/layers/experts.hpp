// A mixture of experts: a router, and many feed-forward networks of which each row runs a few.
#pragma once

#include <weft/nn/layers/experts/routed_networks.hpp>
#include <weft/nn/layers/experts/router.hpp>
#include <weft/nn/layers/feed_forward.hpp>

#include <optional>

namespace weft::nn {

/// As a mixture's Activation, it makes networks with no gate: down(activation(up(x))).
template <class Activation>
struct ungated : Activation {};

}  // namespace weft::nn

namespace weft::detail {

template <class Activation>
struct network_kind {
    static constexpr bool gated = true;
    template <class Spec>
    using network = nn::gated_ffn<Spec, Activation>;
};
template <class Activation>
struct network_kind<nn::ungated<Activation>> {
    static constexpr bool gated = false;
    template <class Spec>
    using network = nn::plain_ffn<Spec, Activation>;
};

/// One network of the kind that a mixture with this activation has.
template <class Spec, class Activation>
using network_for = typename network_kind<Activation>::template network<Spec>;

}  // namespace weft::detail

namespace weft::nn {

/// The sum, over a row's choices in their order, of share * down(activation(gate(x)) * up(x)), and then the shared
/// expert's output. Ranks split each expert by hidden units, so they have the same work whatever is chosen.
template <class Spec, class Activation = silu_fn, class Router = expert_router<Spec>>
class experts : public detail::routed_networks<Spec> {
    using rows = rows_of<Spec, dyn>;
    static constexpr bool gated = detail::network_kind<Activation>::gated;

public:
    Router router;
    Activation activation{};  ///< for one that has settings
    std::optional<detail::network_for<Spec, Activation>> shared;
    vector_of<Spec, dyn> shared_gate;  ///< empty for none
    std::optional<dense<Spec>> to_latent, from_latent;

    /// Throws value_error for a setting that is out of range.
    experts(const transformer_settings& s, const expert_settings& own, const layer_place& layer,
            const expert_names& spelling = {})
        : experts(s, own, layer, spelling, ffn_options{.hidden = own.checked().hidden}.share_of(s, layer)) {}

    /// The output for x, [rows, dim], summed over the ranks.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        return with_scratch(exec, x.shape()[0], dim_, [&](const auto& mixed) {
            auto input = exec.template scratch<f32, dyn, dyn>(mixed.shape()[0], dim_);
            input.on(exec) = x;
            mix(exec, input.as_view(), input.as_view(), mixed);
            return all_reduce(mixed, step);
        });
    }

    /// The same, where the router reads `routed_by` in place of x.
    template <expression X, expression RoutedBy>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x, const RoutedBy& routed_by) const {
        return with_scratch(exec, x.shape()[0], dim_, [&](const auto& mixed) {
            auto input = exec.template scratch<f32, dyn, dyn>(mixed.shape()[0], dim_);
            auto router_input = exec.template scratch<f32, dyn, dyn>(mixed.shape()[0], dim_);
            input.on(exec) = x;
            router_input.on(exec) = routed_by;
            mix(exec, input.as_view(), router_input.as_view(), mixed);
            return all_reduce(mixed, step);
        });
    }

    /// Each expert's matrix is a parameter of its own, such as "experts.3.up_proj.weight".
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        const expert_names& spelling = this->names();
        f("", router);
        f({spelling.to_latent, "ffn_latent_down"}, to_latent);
        this->visit_networks(f);
        f({spelling.from_latent, "ffn_latent_up"}, from_latent);
        f({spelling.shared, ""}, shared);
        if (shared_gate.size() > 0) f(detail::shared_gate_name(spelling, dim_), shared_gate);
    }

private:
    experts(const transformer_settings& s, const expert_settings& own, const layer_place& layer,
            const expert_names& spelling, const share& units)
        : detail::routed_networks<Spec>(
              {spelling, own.count, own.active, units.whole, own.latent > 0 ? own.latent : s.dim, gated}, units,
              layer.ranks, own.bias),
          router(s, own, spelling),
          shared_gate(own.shared_hidden > 0 && own.shared_gate ? s.dim : 0),
          dim_(s.dim) {
        if (own.shared_hidden > 0)
            shared.emplace(s, layer, ffn_options{.hidden = own.shared_hidden, .gguf_suffix = "_shexp"});
        if (own.latent > 0) {
            to_latent.emplace(own.latent, s.dim, dense_options{.bias = s.ffn_bias});
            from_latent.emplace(s.dim, own.latent, layer.ranks, dense_options{.bias = s.ffn_bias});
        }
    }

    /// Writes this rank's part of the output.
    void mix(executor auto& exec, const rows& x, const rows& routed_by, const rows& mixed) const {
        const std::size_t count = x.extent(0);
        auto choices = exec.template scratch<i32, dyn, dyn>(count, this->active());
        auto shares = exec.template scratch<f32, dyn, dyn>(count, this->active());
        router(exec, routed_by, choices.as_view(), shares.as_view());
        if (to_latent && from_latent) {
            auto held = exec.template scratch<f32, dyn, dyn>(count, to_latent->outputs());
            const rows latent = held.as_view();
            latent.on(exec) = (*to_latent)(x);
            run_chosen(exec, latent, choices.as_view(), shares.as_view(), latent);
            mixed.on(exec) = (*from_latent)(latent);
        } else {
            run_chosen(exec, x, choices.as_view(), shares.as_view(), mixed);
        }
        if (shared) add_shared(exec, *shared, x, mixed);
    }

    /// `out` may be x.
    void run_chosen(executor auto& exec, const rows& x, const auto& choices, const rows& shares,
                    const rows& out) const {
        const std::size_t units = this->up.rows();
        auto first = exec.template scratch<f32, dyn, dyn, dyn>(x.extent(0), this->active(), gated ? 2 * units : units);
        auto results = exec.template scratch<f32, dyn, dyn, dyn>(x.extent(0), this->active(), out.extent(1));
        this->expand(exec, x, choices, first.as_view());
        if constexpr (gated) {
            const auto hidden = detail::glu(activation, slice<2>(first, 0, units), slice<2>(first, units, 2 * units));
            results.on(exec) = routed_linear(hidden, choices, this->down);
        } else {
            results.on(exec) = routed_linear(activation(first.as_view()), choices, this->down);
        }
        this->combine(exec, results.as_view(), choices, shares, out);
    }

    void add_shared(executor auto& exec, const auto& network, const rows& x, const rows& mixed) const {
        auto held = exec.template scratch<f32, dyn, dyn>(x.extent(0), network.up.outputs());
        const rows hidden = held.as_view();
        if constexpr (gated)
            hidden.on(exec) = detail::glu(activation, network.gate(x), network.up(x));
        else
            hidden.on(exec) = activation(network.up(x));
        if (shared_gate.size() == 0) {
            mixed.on(exec) += network.down(hidden);
            return;
        }
        auto logits = exec.template scratch<f32, dyn>(x.extent(0));
        logits.on(exec) = sum<1>(x * shared_gate);
        mixed.on(exec) += network.down(hidden) * sigmoid(reshape(logits, x.extent(0), 1));
    }

    std::size_t dim_;
};

/// What `ffn_or_experts` is made from, beside the settings.
struct ffn_or_experts_options {
    bool dense = false;  ///< this layer is one network, as it also is if the count of experts is 0
    expert_names names = {};
    ffn_options ffn = {};
};

/// A layer that is one network or a mixture, as its model's settings say.
template <class Spec, class Activation = silu_fn>
struct ffn_or_experts {
    std::optional<detail::network_for<Spec, Activation>> network;
    std::optional<experts<Spec, Activation>> mixture;

    /// Throws as `experts` does.
    ffn_or_experts(const transformer_settings& s, const expert_settings& own, const layer_place& layer,
                   const ffn_or_experts_options& options = {}) {
        if (options.dense || own.count == 0)
            network.emplace(s, layer, options.ffn);
        else
            mixture.emplace(s, own, layer, options.names);
    }

    /// Adds the output for x, summed over the ranks, to `sum`, which x may read.
    template <expression X>
    void add_to(const rows_of<Spec, width_of<Spec>>& sum, executor auto& exec, const auto& step, const X& x) const {
        if (network) {
            const auto fed = (*network)(exec, step, x);
            sum.on(exec) += fed;
        } else if (mixture) {
            const auto fed = (*mixture)(exec, step, x);
            sum.on(exec) += fed;
        }
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f("", network);
        f("", mixture);
    }
};

}  // namespace weft::nn
