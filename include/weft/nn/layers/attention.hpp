// Self-attention with grouped heads, over a KV cache or over whole texts.
#pragma once

#include <weft/expr/attention.hpp>
#include <weft/expr/gather.hpp>
#include <weft/expr/values/functions.hpp>
#include <weft/nn/layers/attention/plan.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/norms.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>

#include <optional>
#include <vector>

namespace weft::nn {

/// Ranks split it by heads. A window of w shows a row the w - 1 positions before it, and with `both_ways` as many
/// after.
template <class Spec, attends Way = attends::backwards, template <class, std::size_t> class HeadNorm = rms_norm>
class self_attention {
    static constexpr std::size_t dim = width_of<Spec>;
    using input = detail::attention_input;
    using by_head = basic_view<f32, typename Spec::memory, dyn, dyn, dyn>;

    detail::attention_plan plan_;

public:
    dense<Spec, dyn, dim> query, key, value;  ///< one that the options leave out has no outputs
    dense<Spec, dim, dyn> output;
    std::optional<HeadNorm<Spec, dyn>> query_norm, key_norm;
    vector_of<Spec, dyn> sinks;  ///< empty for none

    /// `s` must have been checked. Throws as `rotary` does, and value_error for options that do not fit it.
    self_attention(const transformer_settings& s, const layer_place& layer, const self_attention_options& options = {})
        : plan_(s, layer, options, Way),
          query(plan_.rows_of(input::query), s.dim, {.bias = s.qkv_bias}),
          key(plan_.rows_of(input::key), s.dim, {.bias = s.qkv_bias}),
          value(plan_.rows_of(input::value), s.dim, {.bias = s.qkv_bias}),
          output(s.dim, plan_.own.heads.times(plan_.head_size), {.bias = s.out_bias}),
          sinks(options.sinks ? plan_.own.heads.count : 0),
          turn_(options.rope.value_or(s.rope), plan_.rotated, plan_.head_size),
          ones_(options.norm_values && plan_.makes_keys ? plan_.head_size : 0) {
        if (s.qk_norm) query_norm.emplace(plan_.head_size, s.eps);
        if (s.qk_norm && plan_.makes_keys) key_norm.emplace(plan_.head_size, s.eps);
        if (Way == attends::backwards && plan_.makes_keys) layer.declare(plan_.slot(s));
        if constexpr (!std::same_as<typename Spec::memory, detail::no_memory>)
            if (ones_.size() > 0)
                Spec::memory::upload(ones_.data(), std::vector<float>(ones_.size(), 1).data(), ones_.bytes());
    }

    /// The layer's output for x, [rows, dim], summed over the ranks. A cache gains the step's keys and values.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        step.check_place(plan_.place);
        const std::size_t rows = x.shape()[0];
        return with_scratch(exec, rows, output.inputs(), [&](const auto& mixed) {
            const std::size_t kv_columns = plan_.makes_keys ? 2 * key.outputs() : 0;
            auto qkv = exec.template scratch<f32, dyn, dyn>(rows, query.outputs() + kv_columns);
            project(exec, x, qkv.as_view());
            mix(exec, step, qkv.as_view(), reshape(mixed, rows, plan_.own.heads.count, plan_.head_size));
            return all_reduce(output(mixed), step);
        });
    }

    /// Whether it reads an earlier layer's cache, and has none of its own.
    [[nodiscard]] bool shares_cache() const { return !plan_.makes_keys; }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        f(plan_.name_of(input::query), query);
        if (plan_.makes_keys) f(plan_.name_of(input::key), key);
        if (plan_.makes_values) f(plan_.name_of(input::value), value);
        f({plan_.names.query_norm, "attn_q_norm"}, query_norm);
        f({plan_.names.key_norm, "attn_k_norm"}, key_norm);
        if (sinks.size() > 0) f({"sinks", "attn_sinks.weight"}, sinks, by_outputs(plan_.own.heads));
        f({plan_.names.output, "attn_output"}, output);
    }

private:
    void project(executor auto& exec, const auto& x, rows_of<Spec, dyn> qkv) const {
        if (plan_.makes_values) {
            qkv.on(exec) = concat(query(x), key(x), value(x));
            return;
        }
        slice<1>(qkv, 0, query.outputs()).on(exec) = query(x);
        if (plan_.makes_keys) slice<1>(qkv, query.outputs(), query.outputs() + key.outputs()).on(exec) = key(x);
    }

    /// `count` heads of each row, the first at the column `first`, and each `stride` columns after the last.
    [[nodiscard]] by_head heads_in(rows_of<Spec, dyn> qkv, std::size_t first, std::size_t count,
                                   std::size_t stride) const {
        return by_head(qkv.data() + first, {qkv.extent(0), count, plan_.head_size}, {qkv.extent(1), stride, 1});
    }

    void mix(executor auto& exec, const auto& step, rows_of<Spec, dyn> qkv, by_head mixed) const {
        const std::size_t size = plan_.head_size;
        const std::size_t kv_heads = key.outputs() / size;
        const by_head q = heads_in(qkv, 0, plan_.own.heads.count, plan_.query_stride());
        const by_head k = heads_in(qkv, query.outputs(), kv_heads, size);
        const by_head v = heads_in(qkv, query.outputs() + key.outputs(), kv_heads, size);
        const by_head raw_values = plan_.makes_values ? v : k;

        if (ones_.size() > 0)
            v.on(exec) = weft::rms_norm(raw_values, ones_, plan_.eps);
        else if (plan_.makes_keys && !plan_.makes_values)
            v.on(exec) = k;
        if (query_norm) q.on(exec) = (*query_norm)(q);
        if (key_norm) k.on(exec) = (*key_norm)(k);
        if (plan_.growth.beta != 0) grow(exec, step, q);
        if constexpr (Way == attends::backwards) {
            const auto cache = step.cache(plan_.cache_layer);
            if (plan_.makes_keys) cache.append(exec, turn_(k, step), v);
            mixed.on(exec) = attention(turn_(q, step), cache, sinks, plan_.scoring);
        } else {
            if (turn_.size() > 0) {
                q.on(exec) = turn_(q, step);
                k.on(exec) = turn_(k, step);
            }
            mixed.on(exec) = attention(q, k, v, step.segments(), sinks, plan_.scoring);
        }
        if (plan_.gated) mixed.on(exec) *= sigmoid(heads_in(qkv, size, q.extent(1), 2 * size));
    }

    void grow(executor auto& exec, const auto& step, by_head q) const {
        auto factors = exec.template scratch<f32, dyn>(q.extent(0));
        const auto period = static_cast<float>(plan_.growth.period);
        factors.on(exec) = 1 + plan_.growth.beta * log1p(floor(step.positions / period));
        q.on(exec) *= reshape(factors, q.extent(0), 1, 1);
    }

    rotary<Spec> turn_;
    vector_of<Spec, dyn> ones_;  // the gain of the values' norm; empty if they have none
};

}  // namespace weft::nn
