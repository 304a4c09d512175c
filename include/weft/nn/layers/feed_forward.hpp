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

/// Activations as types. Any other that is called on an expression, and gives one, serves too. In a network with a
/// gate, one that takes two is given the gates and the other units, and joins them itself.
struct silu_fn {
    auto operator()(const auto& x) const { return silu(x); }
};
struct gelu_fn {
    auto operator()(const auto& x) const { return gelu(x); }
};
struct gelu_tanh_fn {
    auto operator()(const auto& x) const { return gelu_tanh(x); }
};
struct relu_squared_fn {
    auto operator()(const auto& x) const { return square(relu(x)); }
};

/// What a network has beyond its settings, which give its sizes and biases.
struct ffn_options {
    std::size_t hidden = 0;  ///< 0 means the settings' `ffn`
    /// What transformers calls its matrices.
    std::string_view gate = "gate_proj", up = "up_proj", down = "down_proj";
    /// If not empty, folders have the gate's rows and then `up`'s under this name, and GGUF has both in ffn_up.
    std::string_view gate_up{};
    std::string_view gguf_suffix{};  ///< follows ffn_gate, ffn_up and ffn_down

    /// A rank's hidden units.
    [[nodiscard]] share share_of(const transformer_settings& s, const layer_place& layer) const {
        return share_in_blocks(hidden > 0 ? hidden : s.ffn, 1, layer.ranks);
    }
};

}  // namespace weft::nn

namespace weft::detail {

/// A gated linear unit.
auto glu(const auto& activation, const auto& gates, const auto& units) {
    if constexpr (requires { activation(gates, units); })
        return activation(gates, units);
    else
        return activation(gates) * units;
}

inline nn::tensor_name ffn_name(const nn::ffn_options& options, std::string_view own, std::string_view role) {
    return {own, message("ffn_", role, options.gguf_suffix)};
}

/// The name of the gate, which is half 0, or of the other matrix of `hidden` rows.
inline nn::tensor_name ffn_input_name(const nn::ffn_options& options, std::size_t half, std::size_t hidden) {
    nn::tensor_name name = half == 0 ? ffn_name(options, options.gate, "gate") : ffn_name(options, options.up, "up");
    if (options.gate_up.empty()) return name;
    std::vector<nn::stored_form> fused = ffn_name(options, options.gate_up, "up").forms;
    for (nn::stored_form& form : fused) {
        form.first_row = half * hidden;
        form.all_rows = 2 * hidden;
    }
    name.forms.insert(name.forms.begin(), fused.begin(), fused.end());
    return name;
}

}  // namespace weft::detail

namespace weft::nn {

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
          names_(options) {
        names_.hidden = options.share_of(s, layer).whole;
    }

    /// The output for x, [rows, dim], summed over the ranks.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        return with_scratch(exec, x.shape()[0], up.outputs(), [&](const auto& hidden) {
            hidden.on(exec) = detail::glu(Activation{}, gate(x), up(x));
            return all_reduce(down(hidden), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f(detail::ffn_input_name(names_, 0, names_.hidden), gate);
        f(detail::ffn_input_name(names_, 1, names_.hidden), up);
        f(detail::ffn_name(names_, names_.down, "down"), down);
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
        f(detail::ffn_name(names_, names_.up, "up"), up);
        f(detail::ffn_name(names_, names_.down, "down"), down);
    }

private:
    ffn_options names_;
};

}  // namespace weft::nn
