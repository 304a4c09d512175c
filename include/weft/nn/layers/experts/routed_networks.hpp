// The matrices of a layer's experts, and their products. It is the same for every activation and router.
#pragma once

#include <weft/expr/axes/reduction.hpp>
#include <weft/expr/gather.hpp>
#include <weft/expr/routed_linear.hpp>
#include <weft/expr/values/elementwise.hpp>
#include <weft/nn/layers/experts/names.hpp>

namespace weft::detail {

template <class Spec>
class routed_networks {
    using stack = basic_stacked_weights<typename Spec::weight, typename Spec::memory, dyn, dyn>;
    using by_row = basic_view<f32, typename Spec::memory, dyn, dyn>;
    using by_pick = basic_view<f32, typename Spec::memory, dyn, dyn, dyn>;  // [rows, k, ...]
    using bias_table = basic_tensor<f32, typename Spec::memory, dyn, dyn>;
    using choices_view = basic_view<i32, typename Spec::memory, dyn, dyn>;

    expert_namer namer_;
    share own_;
    placement summed_bias_;

public:
    stack gate, up, down;                      ///< `gate` may have no matrices
    bias_table gate_bias, up_bias, down_bias;  ///< a row for each matrix, or none

protected:
    routed_networks(const expert_namer& namer, const share& units, const rank_place& place, bool bias)
        : namer_(namer),
          own_(units),
          summed_bias_(on_first_rank(place)),
          gate(namer.gated ? namer.count : 0, units.count, namer.width),
          up(namer.count, units.count, namer.width),
          down(namer.count, namer.width, units.count),
          gate_bias(bias ? gate.size() : 0, units.count),
          up_bias(bias ? up.size() : 0, units.count),
          down_bias(bias ? down.size() : 0, namer.width) {}

    [[nodiscard]] const nn::expert_names& names() const { return namer_.names; }
    [[nodiscard]] std::size_t active() const { return namer_.active; }

    /// Writes each pick's gates, if it has any, and then its other units.
    void expand(executor auto& exec, const by_row& x, const choices_view& choices, const by_pick& units) const {
        const std::size_t gates = namer_.gated ? own_.count : 0;
        if (namer_.gated)
            units.on(exec) = routed_linear(x, choices, gate, up);
        else
            units.on(exec) = routed_linear(x, choices, up);
        add_bias(exec, slice<2>(units, 0, gates), choices, gate_bias);
        add_bias(exec, slice<2>(units, gates, gates + own_.count), choices, up_bias);
    }

    /// Writes the sum of each row's results, which `down` has made, times their shares.
    void combine(executor auto& exec, const by_pick& results, const choices_view& choices, const by_row& shares,
                 const by_row& out) const {
        add_bias(exec, results, choices, down_bias);
        out.on(exec) = sum<1>(results * reshape(shares, shares.extent(0), shares.extent(1), 1));
    }

    void visit_networks(const auto& f) {
        for (std::size_t e = 0; e < up.size(); ++e) {
            if (namer_.gated) f(namer_.matrix(e, expert_part::gate), gate[e], by_outputs(own_));
            f(namer_.matrix(e, expert_part::up), up[e], by_outputs(own_));
            f(namer_.matrix(e, expert_part::down), down[e], by_inputs(own_));
        }
        if (gate_bias.size() > 0) f(namer_.biases(expert_part::gate), gate_bias, by_inputs(own_));
        if (up_bias.size() > 0) f(namer_.biases(expert_part::up), up_bias, by_inputs(own_));
        if (down_bias.size() > 0) f(namer_.biases(expert_part::down), down_bias, summed_bias_);
    }

private:
    static void add_bias(executor auto& exec, const by_pick& to, const choices_view& choices, const bias_table& rows) {
        if (rows.size() > 0) to.on(exec) += embedding(choices, rows);
    }
};

}  // namespace weft::detail
