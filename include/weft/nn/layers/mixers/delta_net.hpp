// Gated DeltaNet: a mixer whose heads each keep a matrix of fixed size, where attention keeps a cache.
#pragma once

#include <weft/expr/delta_rule.hpp>
#include <weft/expr/values/functions.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/mixers/causal_conv.hpp>
#include <weft/nn/layers/mixers/delta_net_plan.hpp>
#include <weft/nn/layers/norms.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>
#include <weft/nn/transformer_settings.hpp>

#include <vector>

namespace weft::nn {

/// q, k and v are each silu(conv(W x)), and q and k are scaled to length 1 in each head. With
/// decay = exp(log_decay * softplus(step_size(x) + step_bias)), the output is
///     output(norm(gated_delta_rule(q / sqrt(key size), k, v, decay, sigmoid(rate(x)))) * silu(gate(x))).
/// Ranks split it by heads.
template <class Spec>
class gated_delta_net {
    using part = detail::delta_part;
    using rows = rows_of<Spec, dyn>;

    static constexpr std::size_t dim = width_of<Spec>;
    static constexpr const char* slot = "delta";
    static constexpr float length_eps = 1e-6F;  // is added to the squared length of q and of k

    detail::delta_net_plan plan_;

public:
    dense<Spec, dyn, dim> query, key, value, gate, rate, step_size;
    causal_conv<Spec> query_filter, key_filter, value_filter;
    vector_of<Spec, dyn> step_bias, log_decay;
    rms_norm<Spec, dyn> norm;
    dense<Spec, dim, dyn> output;

    /// It reads `dim` and `eps` from `s`. Throws value_error for a setting that is out of range.
    gated_delta_net(const transformer_settings& s, const delta_net_settings& own, const layer_place& layer)
        : plan_(own, layer.ranks),
          query(plan_.rows_of(part::query), s.dim),
          key(query),
          value(plan_.rows_of(part::value), s.dim),
          gate(value),
          rate(plan_.own.heads, s.dim),
          step_size(rate),
          query_filter(filter_of(part::query, layer)),
          key_filter(filter_of(part::key, layer)),
          value_filter(filter_of(part::value, layer)),
          step_bias(plan_.own.heads.count),
          log_decay(plan_.own.heads.count),
          norm(own.value_size, s.eps * static_cast<float>(own.key_size)),  // the same as dividing q by sqrt(key size)
          output(s.dim, plan_.rows_of(part::value)),
          unit_gain_(own.key_size),
          layer_(layer.index),
          place_(layer.ranks) {
        layer.declare(recurrent_slot{slot, {plan_.own.heads.count, own.key_size, own.value_size}});
        const std::vector gains(own.key_size, 1 / std::sqrt(static_cast<float>(own.key_size)));
        Spec::memory::upload(unit_gain_.data(), gains.data(), unit_gain_.bytes());
    }

    /// The layer's output for x, [rows, dim], summed over the ranks. The step's states advance.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        step.check_place(place_);
        const std::size_t count = x.shape()[0];
        return with_scratch(exec, count, output.inputs(), [&](const auto& mixed) {
            auto all =
                exec.template scratch<f32, dyn, dyn>(count, 2 * (key.outputs() + gate.outputs() + rate.outputs()));
            all.on(exec) = concat(query(x), key(x), value(x), gate(x), rate(x), step_size(x));
            mix(exec, step, all.as_view(), mixed);
            return all_reduce(output(mixed), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f(plan_.input_name(part::query), query);
        f(plan_.input_name(part::key), key);
        f(plan_.input_name(part::value), value);
        f(plan_.gate_name(), gate);
        f(plan_.rate_name(), rate);
        f(plan_.step_name(), step_size);
        f(plan_.filter_name(part::query), query_filter);
        f(plan_.filter_name(part::key), key_filter);
        f(plan_.filter_name(part::value), value_filter);
        f(plan_.step_bias_name(), step_bias, by_outputs(plan_.own.heads));
        f(plan_.log_decay_name(), log_decay, by_outputs(plan_.own.heads));
        f({"norm", "ssm_norm"}, norm);
        f(plan_.output_name(), output);
    }

private:
    [[nodiscard]] causal_conv<Spec> filter_of(part which, const layer_place& layer) const {
        return {plan_.rows_of(which),
                plan_.sizes.taps,
                layer,
                {.slot = detail::message("conv_", detail::delta_net_plan::letter_of(which)),
                 .all_rows = plan_.all_rows(),
                 .first_row = plan_.first_row(which)}};
    }

    static rows columns(const rows& x, std::size_t first, std::size_t count) {
        return slice<1>(x, first, first + count);
    }
    static auto heads(const rows& x, std::size_t size) { return reshape(x, x.extent(0), x.extent(1) / size, size); }

    /// `products` has the six matrices' outputs, in the order of the members.
    void mix(executor auto& exec, const auto& step, const rows& products, const rows& mixed) const {
        const std::size_t keys = key.outputs();
        const std::size_t values = value.outputs();
        const std::size_t key_size = plan_.sizes.key_size;
        const std::size_t size = plan_.sizes.value_size;

        auto held = exec.template scratch<f32, dyn, dyn>(products.extent(0), 2 * keys + values);
        const rows qkv = held.as_view();
        std::size_t first = 0;
        for (const causal_conv<Spec>* filter : {&query_filter, &key_filter, &value_filter}) {
            const std::size_t channels = filter->taps.extent(0);
            columns(qkv, first, channels).on(exec) = silu((*filter)(step, columns(products, first, channels)));
            first += channels;
        }
        const auto both = heads(columns(qkv, 0, 2 * keys), key_size);
        both.on(exec) = weft::rms_norm(both, unit_gain_, length_eps / static_cast<float>(key_size));

        const auto q = heads(columns(qkv, 0, keys), key_size);
        const auto k = heads(columns(qkv, keys, keys), key_size);
        const auto v = heads(columns(qkv, 2 * keys, values), size);
        const auto z = heads(columns(products, first, values), size);
        const rows b = columns(products, first + values, rate.outputs());
        const rows a = columns(products, first + values + rate.outputs(), rate.outputs());
        const auto decay = exp(log_decay * softplus(a + step_bias));
        const auto y = heads(mixed, size);
        y.on(exec) = gated_delta_rule(q, k, v, decay, sigmoid(b), step.recurrent(layer_, slot));
        y.on(exec) = norm(y) * silu(z);
    }

    vector_of<Spec, dyn> unit_gain_;  // with which an RMS norm gives rows of length 1
    std::size_t layer_;
    rank_place place_;
};

}  // namespace weft::nn
