// A mixture of experts: a router, and many feed-forward networks of which each row runs a few.
#pragma once

#include <weft/expr/axes/reduction.hpp>
#include <weft/expr/axes/sorting.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/routed_linear.hpp>
#include <weft/nn/family/setting_table.hpp>
#include <weft/nn/layers/feed_forward.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace weft::nn {

struct expert_settings {
    std::size_t count = 0;
    std::size_t active = 0;  ///< that each row runs
    std::size_t hidden = 0;  ///< units of each expert; 0 means the model's `ffn`

    bool operator==(const expert_settings&) const = default;
};

/// The rows of a table for the counts. `count_key` is config.json's name for the number of experts.
inline void expert_rows(expert_settings& s, setting_table& f, std::size_t layers, std::string_view count_key) {
    const std::size_t most = std::min(detail::most_experts, detail::most_experts_in_all / layers);
    f.size({count_key, "expert_count", "experts"}, s.count, most);
    const setting_key active{"num_experts_per_tok", "expert_used_count", "active_experts"};
    f.size(active, s.active, s.count);
    f(active, s.active);  // no shape shows it
}

/// What transformers' files call the layer's parts.
struct expert_names {
    std::string_view router = "gate";
    std::string_view other_router{};                    ///< which is read too
    std::string_view gate_up = "experts.gate_up_proj";  ///< [experts, 2 hidden, dim], with each gate's rows first
    std::string_view down = "experts.down_proj";        ///< [experts, dim, hidden]
};

/// Chooses the experts with the greatest logits, and shares a row among them by the softmax of those logits.
/// Every rank has all of it, and the `weights` options leave it in float, since rounding would change the choices.
template <class Spec>
class softmax_router {
public:
    dense<Spec, dyn, width_of<Spec>> logits;

    softmax_router(const transformer_settings& s, const expert_settings& counts, const expert_names& names)
        : logits(counts.count, s.dim), names_(names) {}

    /// Writes each row's choices and their shares, both [rows, active].
    void operator()(executor auto& exec, const expression auto& x, const auto& choices, const auto& shares) const {
        auto scores = exec.template scratch<f32, dyn, dyn>(choices.extent(0), logits.outputs());
        scores.on(exec) = logits(x);
        const auto best = top_k(scores, choices.extent(1));
        choices.on(exec) = best.indices;
        shares.on(exec) = softmax(best.values);
    }

    void visit(auto&& visitor) {
        tensor_name name = tensor_name(names_.router, "ffn_gate_inp").kept();
        name.forms.back().in_f32 = true;
        if (!names_.other_router.empty())
            name.forms.push_back({dialect::transformers, std::string(names_.other_router)});
        with_prefix("", visitor)(name, logits);
    }

private:
    expert_names names_;
};

/// The sum, over a row's choices in their order, of share * down(activation(gate(x)) * up(x)).
/// Ranks split each expert by hidden units, so they have the same work whatever is chosen.
template <class Spec, class Activation = silu_fn, class Router = softmax_router<Spec>>
class experts {
    template <std::size_t Outputs, std::size_t Inputs>
    using stack = basic_stacked_weights<typename Spec::weight, typename Spec::memory, Outputs, Inputs>;

    expert_settings counts_;
    share own_;
    expert_names names_;

public:
    Router router;
    stack<dyn, width_of<Spec>> gate, up;
    stack<width_of<Spec>, dyn> down;

    /// Throws value_error for a count that is out of range.
    experts(const transformer_settings& s, const expert_settings& counts, const layer_place& layer,
            const expert_names& names = {})
        : counts_(checked(counts)),
          own_(ffn_options{.hidden = counts.hidden}.share_of(s, layer)),
          names_(names),
          router(s, counts, names),
          gate(counts.count, own_.count, s.dim),
          up(gate),
          down(counts.count, s.dim, own_.count) {}

    /// The output for x, [rows, dim], summed over the ranks.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        const std::size_t rows = x.shape()[0];
        const std::size_t k = counts_.active;
        const std::size_t units = own_.count;
        return with_scratch(exec, rows, down.rows(), [&](const auto& mixed) {
            auto choices = exec.template scratch<i32, dyn, dyn>(rows, k);
            auto shares = exec.template scratch<f32, dyn, dyn>(rows, k);
            auto both = exec.template scratch<f32, dyn, dyn, dyn>(rows, k, 2 * units);
            router(exec, x, choices.as_view(), shares.as_view());
            both.on(exec) = routed_linear(x, choices, gate, up);
            const auto hidden = Activation{}(slice<2>(both, 0, units)) * slice<2>(both, units, 2 * units);
            mixed.on(exec) = sum<1>(routed_linear(hidden, choices, down) * reshape(shares, rows, k, 1));
            return all_reduce(mixed, step);
        });
    }

    /// Each expert's matrix is a parameter of its own, such as "experts.3.up_proj.weight".
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f("", router);
        for (std::size_t e = 0; e < counts_.count; ++e) {
            f(input_name(e, "gate", 0), gate[e], by_outputs(own_));
            f(input_name(e, "up", 1), up[e], by_outputs(own_));
            f(down_name(e), down[e], by_inputs(own_));
        }
    }

private:
    static expert_settings checked(const expert_settings& counts) {
        detail::check_setting("experts", counts.count, detail::most_experts);
        detail::check_setting("active experts", counts.active, counts.count);
        return counts;
    }

    /// Part `index`, of `rows` rows, of a tensor that has `parts` of them for each expert.
    [[nodiscard]] stored_form stacked(dialect in, std::string_view name, std::size_t index, std::size_t parts,
                                      std::size_t rows) const {
        return {.in = in,
                .name = std::string(name),
                .first_row = index * rows,
                .all_rows = counts_.count * parts * rows,
                .stack = counts_.count};
    }

    /// A folder may also have a tensor for each matrix, under the parameter's own name.
    [[nodiscard]] tensor_name named(std::size_t expert, std::string_view role, std::vector<stored_form> forms) const {
        const std::string own = detail::message("experts.", expert, '.', role, "_proj.weight");
        forms.push_back({dialect::transformers, own});
        tensor_name name(own, std::move(forms));
        name.share_read = static_cast<double>(counts_.active) / static_cast<double>(counts_.count);
        return name;
    }

    [[nodiscard]] tensor_name input_name(std::size_t expert, std::string_view role, std::size_t half) const {
        const std::size_t fused = 2 * expert + half;
        return named(expert, role,
                     {stacked(dialect::transformers, names_.gate_up, fused, 2, own_.whole),
                      stacked(dialect::transformers, expert_names{}.gate_up, fused, 2, own_.whole),
                      stacked(dialect::gguf, detail::message("ffn_", role, "_exps.weight"), expert, 1, own_.whole),
                      stacked(dialect::gguf, "ffn_gate_up_exps.weight", fused, 2, own_.whole)});
    }

    [[nodiscard]] tensor_name down_name(std::size_t expert) const {
        return named(expert, "down",
                     {stacked(dialect::transformers, names_.down, expert, 1, down.rows()),
                      stacked(dialect::transformers, expert_names{}.down, expert, 1, down.rows()),
                      stacked(dialect::gguf, "ffn_down_exps.weight", expert, 1, down.rows())});
    }
};

}  // namespace weft::nn
