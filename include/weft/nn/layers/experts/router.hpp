// Chooses each row's experts, and their shares of its output.
#pragma once

#include <weft/expr/axes/sorting.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/routing.hpp>
#include <weft/expr/values/elementwise.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/experts/names.hpp>
#include <weft/nn/transformer_settings.hpp>

namespace weft::nn {

/// Routes as `router_settings` says. Every rank has all of it, and the `weights` options leave it in float, since
/// rounding would change the choices.
template <class Spec>
class expert_router {
public:
    dense<Spec, dyn, width_of<Spec>> logits;
    vector_of<Spec, dyn> choice_bias, expert_scales;  ///< empty for none

    expert_router(const transformer_settings& s, const expert_settings& counts, const expert_names& names)
        : logits(counts.count, s.dim, {.bias = counts.router.bias}),
          choice_bias(counts.router.choice_bias ? counts.count : 0),
          expert_scales(counts.router.expert_scales ? counts.count : 0),
          how_(counts.router),
          names_(names) {}

    /// Writes each row's choices and their shares, both [rows, active].
    void operator()(executor auto& exec, const expression auto& x, const auto& choices, const auto& shares) const {
        auto held_scores = exec.template scratch<f32, dyn, dyn>(choices.extent(0), logits.outputs());
        const auto scores = held_scores.as_view();
        scores.on(exec) = logits(x);
        if (is_softmax_of_best()) {
            const auto best = top_k(scores, choices.extent(1));
            choices.on(exec) = best.indices;
            shares.on(exec) = softmax(best.values);
            return;
        }
        if (how_.scoring == expert_scoring::softmax)
            scores.on(exec) = softmax(scores);
        else
            scores.on(exec) = sigmoid(scores);
        choose(exec, scores, choices);
        shares.on(exec) =
            detail::chosen_shares(scores, choices, expert_scales, {{}, how_.normalise, how_.eps, how_.scale});
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f(detail::router_name(names_), logits);
        if (how_.choice_bias) f(detail::router_part(names_.choice_bias, "exp_probs_b.bias"), choice_bias);
        if (how_.expert_scales) f(detail::router_part(names_.expert_scales, "ffn_down_exps.scale"), expert_scales);
    }

private:
    /// The other logits then cancel out.
    [[nodiscard]] bool is_softmax_of_best() const { return how_ == router_settings{.bias = how_.bias}; }

    void choose(executor auto& exec, const auto& scores, const auto& choices) const {
        auto held_biased = exec.template scratch<f32, dyn, dyn>(scores.extent(0), scores.extent(1));
        auto held_kept = exec.template scratch<f32, dyn, dyn>(scores.extent(0), scores.extent(1));
        const auto biased = how_.choice_bias ? held_biased.as_view() : scores;
        const auto kept = how_.active_groups < how_.groups ? held_kept.as_view() : biased;
        if (how_.choice_bias) biased.on(exec) = scores + choice_bias;
        if (how_.active_groups < how_.groups)
            kept.on(exec) = detail::best_groups(biased, how_.groups, how_.active_groups);
        choices.on(exec) = top_k(kept, choices.extent(1)).indices;
    }

    router_settings how_;
    expert_names names_;
};

/// With the default settings, the router takes the greatest logits and their softmax.
template <class Spec>
using softmax_router = expert_router<Spec>;

}  // namespace weft::nn
