// Mamba-2's mixer: a short convolution, the recurrence, a gate and a norm, between two projections.
#pragma once

#include <weft/expr/mamba2.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/shapes/joining.hpp>
#include <weft/expr/values/functions.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/mixers/mamba2_settings.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>

namespace weft::nn {

/// With x, b and c each silu(conv(its projection) + bias), and dt = softplus(its projection + dt_bias), it gives
///     output(rms_norm(mamba2_scan(x, dt, a, b, c, skip) * silu(z))),
/// where the norm is by group. Ranks split it by groups.
template <class Spec>
class mamba2 {
    using part = detail::mamba2_part;
    using rows = rows_of<Spec, dyn>;

    detail::mamba2_plan plan_;
    float eps_;

public:
    dense<Spec, dyn, width_of<Spec>> to_z, to_x, to_b, to_c, to_dt;  ///< files have them as one matrix, in this order
    causal_conv<Spec> conv_x, conv_b, conv_c;
    vector_of<Spec, dyn> dt_bias, a, skip, gain;
    dense<Spec, width_of<Spec>, dyn> output;

    /// `eps` is the norm's. Throws value_error for a setting that is out of range.
    mamba2(std::size_t dim, float eps, const mamba2_settings& s, const layer_place& layer)
        : plan_(s, layer),
          eps_(eps),
          to_z(plan_.rows_of(part::z), dim, {.bias = s.bias}),
          to_x(to_z),
          to_b(plan_.rows_of(part::b), dim, {.bias = s.bias}),
          to_c(to_b),
          to_dt(plan_.heads(), dim, {.bias = s.bias}),
          conv_x(plan_.rows_of(part::x), s.conv_width, layer, plan_.conv_options(part::x)),
          conv_b(plan_.rows_of(part::b), s.conv_width, layer, plan_.conv_options(part::b)),
          conv_c(plan_.rows_of(part::c), s.conv_width, layer, plan_.conv_options(part::c)),
          dt_bias(to_dt.outputs()),
          a(to_dt.outputs()),
          skip(to_dt.outputs()),
          gain(to_z.outputs()),
          output(dim, plan_.rows_of(part::x), {.bias = s.bias}) {
        layer.declare(recurrent_slot{"ssm", {to_dt.outputs(), s.state_size, s.head_size}});
    }

    /// The layer's output for x, [rows, dim], summed over the ranks. Its slots move past the step's rows.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        step.check_place(plan_.place);
        return with_scratch(exec, x.shape()[0], output.inputs(), [&](const auto& mixed) {
            const std::size_t columns = plan_.rows_between(part::z, part::dt, &share::count) + to_dt.outputs();
            auto projected = exec.template scratch<f32, dyn, dyn>(mixed.extent(0), columns);
            projected.on(exec) = concat(to_z(x), to_x(x), to_b(x), to_c(x), to_dt(x));
            mix(exec, step, projected.as_view(), mixed);
            return all_reduce(output(mixed), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        const mamba2_settings& s = plan_.s;
        const placement by_heads = by_outputs(plan_.heads());
        const share channels = plan_.rows_of(part::x);
        f(plan_.matrix_name(part::z), to_z);
        f(plan_.matrix_name(part::x), to_x);
        f(plan_.matrix_name(part::b), to_b);
        f(plan_.matrix_name(part::c), to_c);
        f(plan_.matrix_name(part::dt), to_dt);
        f(plan_.conv_name(part::x), conv_x);
        f(plan_.conv_name(part::b), conv_b);
        f(plan_.conv_name(part::c), conv_c);
        f({"dt_bias", "ssm_dt.bias"}, dt_bias, by_heads);
        f(plan_.rates_name(), a, by_heads);
        f(plan_.folded({"D", "ssm_d"}, s.heads, 1), skip, by_heads);
        f(plan_.folded({"norm.weight", "ssm_norm.weight"}, s.groups, channels.whole / s.groups), gain,
          by_outputs(channels));
        f({"out_proj", "ssm_out"}, output);
    }

private:
    void mix(executor auto& exec, const auto& step, rows projected, rows mixed) const {
        const std::size_t count = mixed.extent(0);
        const std::size_t groups = plan_.groups.count;
        const auto columns_of = [&](part which) {
            const std::size_t first = plan_.rows_between(part::z, which, &share::count);
            return slice<1>(projected, first, first + plan_.rows_of(which).count);
        };
        const auto cut = [&](const rows& all, std::size_t pieces) {
            return reshape(all, count, pieces, all.extent(1) / pieces);
        };
        const auto convolve = [&](const rows& out, const causal_conv<Spec>& conv, part which) {
            out.on(exec) = conv(step, columns_of(which));
            if (conv.bias) out.on(exec) += *conv.bias;
            out.on(exec) = silu(out);
        };

        auto x = exec.template scratch<f32, dyn, dyn>(count, to_x.outputs());
        auto b = exec.template scratch<f32, dyn, dyn>(count, to_b.outputs());
        auto c = exec.template scratch<f32, dyn, dyn>(count, to_c.outputs());
        convolve(x.as_view(), conv_x, part::x);
        convolve(b.as_view(), conv_b, part::b);
        convolve(c.as_view(), conv_c, part::c);
        const rows dt = columns_of(part::dt);
        dt.on(exec) = softplus(dt + dt_bias);
        cut(mixed, a.size()).on(exec) = mamba2_scan(cut(x.as_view(), a.size()), dt, a, cut(b.as_view(), groups),
                                                    cut(c.as_view(), groups), skip, step.recurrent(plan_.layer, "ssm"));
        mixed.on(exec) *= silu(columns_of(part::z));
        const auto by_group = cut(mixed, groups);
        by_group.on(exec) = weft::rms_norm(by_group, reshape(gain, groups, gain.size() / groups), eps_);
    }
};

}  // namespace weft::nn
