// LFM2's mixer: a causal convolution between two gates.
#pragma once

#include <weft/expr/shapes/joining.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/mixers/causal_conv.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>

namespace weft::nn {

struct short_conv_settings {
    std::size_t width = 3;  ///< taps for each channel
    bool bias = false;      ///< on the convolution and on every matrix

    bool operator==(const short_conv_settings&) const = default;
};

/// output(gate_out(x) * conv(gate_in(x) * value(x))). Ranks split it by channels.
template <class Spec>
class short_conv {
    share own_;
    rank_place place_;

public:
    dense<Spec, dyn, width_of<Spec>> gate_in, gate_out, value;  ///< files have them as one matrix, in this order
    causal_conv<Spec> conv;
    dense<Spec, width_of<Spec>, dyn> output;

    /// Throws as `causal_conv` does.
    short_conv(std::size_t dim, const short_conv_settings& s, const layer_place& layer)
        : own_(share_in_blocks(dim, 1, layer.ranks)),
          place_(layer.ranks),
          gate_in(own_, dim, {.bias = s.bias}),
          gate_out(gate_in),
          value(gate_in),
          conv(own_, s.width, layer, {.bias = s.bias}),
          output(dim, own_, {.bias = s.bias}) {}

    /// The layer's output for x, [rows, dim], summed over the ranks. Its slot moves past the step's rows.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        step.check_place(place_);
        const std::size_t channels = own_.count;
        return with_scratch(exec, x.shape()[0], channels, [&](const auto& mixed) {
            auto projected = exec.template scratch<f32, dyn, dyn>(mixed.extent(0), 3 * channels);
            const auto part = [&](std::size_t i) { return slice<1>(projected, i * channels, (i + 1) * channels); };
            projected.on(exec) = concat(gate_in(x), gate_out(x), value(x));
            part(2).on(exec) *= part(0);
            mixed.on(exec) = conv(step, part(2));
            if (conv.bias) mixed.on(exec) += *conv.bias;
            mixed.on(exec) *= part(1);
            return all_reduce(output(mixed), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        const std::size_t dim = own_.whole;
        f(detail::named_part("in_proj_b", "in_proj", 0, 3 * dim), gate_in);
        f(detail::named_part("in_proj_c", "in_proj", dim, 3 * dim), gate_out);
        f(detail::named_part("in_proj_x", "in_proj", 2 * dim, 3 * dim), value);
        f("conv", conv);
        f("out_proj", output);
    }
};

}  // namespace weft::nn
