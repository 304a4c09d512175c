// Feed-forward networks, which treat each row alone. Ranks split them by hidden units.
#pragma once

#include <weft/expr/values/elementwise.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/layer_place.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>
#include <weft/nn/transformer_settings.hpp>

#include <string_view>

namespace weft::nn {

/// Activations as types. Any other that is called on an expression, and gives one, serves too.
struct silu_fn {
    auto operator()(const auto& x) const { return silu(x); }
};
struct gelu_fn {
    auto operator()(const auto& x) const { return gelu(x); }
};
struct gelu_tanh_fn {
    auto operator()(const auto& x) const { return gelu_tanh(x); }
};

/// What a network has beyond its settings, which give its sizes and biases.
struct ffn_options {
    std::size_t hidden = 0;  ///< 0 means the settings' `ffn`
    /// What transformers calls its matrices.
    std::string_view gate = "gate_proj", up = "up_proj", down = "down_proj";

    /// A rank's hidden units.
    [[nodiscard]] share share_of(const transformer_settings& s, const layer_place& layer) const {
        return share_in_blocks(hidden > 0 ? hidden : s.ffn, 1, layer.ranks);
    }
};

/// down(activation(gate(x)) * up(x))
template <class Spec, class Activation = silu_fn>
class gated_ffn {
public:
    dense<Spec, dyn, width_of<Spec>> gate, up;
    dense<Spec, width_of<Spec>, dyn> down;

    gated_ffn(const transformer_settings& s, const layer_place& layer, const ffn_options& options = {})
        : gate(options.share_of(s, layer), s.dim, {.bias = s.ffn_bias}),
          up(gate),
          down(s.dim, options.share_of(s, layer), {.bias = s.ffn_bias}),
          names_(options) {}

    /// The output for x, [rows, dim], summed over the ranks.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        return with_scratch(exec, x.shape()[0], up.outputs(), [&](const auto& hidden) {
            hidden.on(exec) = Activation{}(gate(x)) * up(x);
            return all_reduce(down(hidden), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f({names_.gate, "ffn_gate"}, gate);
        f({names_.up, "ffn_up"}, up);
        f({names_.down, "ffn_down"}, down);
    }

private:
    ffn_options names_;
};

/// down(activation(up(x)))
template <class Spec, class Activation = gelu_fn>
class plain_ffn {
public:
    dense<Spec, dyn, width_of<Spec>> up;
    dense<Spec, width_of<Spec>, dyn> down;

    plain_ffn(const transformer_settings& s, const layer_place& layer, const ffn_options& options = {})
        : up(options.share_of(s, layer), s.dim, {.bias = s.ffn_bias}),
          down(s.dim, options.share_of(s, layer), {.bias = s.ffn_bias}),
          names_(options) {}

    /// The output for x, [rows, dim], summed over the ranks.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        return with_scratch(exec, x.shape()[0], up.outputs(), [&](const auto& hidden) {
            hidden.on(exec) = Activation{}(up(x));
            return all_reduce(down(hidden), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f({names_.up, "ffn_up"}, up);
        f({names_.down, "ffn_down"}, down);
    }

private:
    ffn_options names_;
};

}  // namespace weft::nn
