// Latent attention (MLA), whose cache holds one short row for each position, which all heads share.
#pragma once

#include <weft/expr/attention.hpp>
#include <weft/expr/creation/spaced.hpp>
#include <weft/expr/routed_linear.hpp>
#include <weft/nn/layers/attention/latent_settings.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/layer_place.hpp>
#include <weft/nn/layers/norms.hpp>
#include <weft/nn/layers/rotary.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>

#include <cmath>
#include <optional>

namespace weft::detail {

/// One head's matrix from the latent to its plain key, transposed, or to its value. GGUF stacks each kind. Folders, and
/// older GGUF files, have one tensor, with each head's rows for its key and then those for its value.
inline nn::tensor_name latent_head_name(const nn::latent_settings& own, std::size_t heads, std::size_t head,
                                        bool is_key) {
    const std::size_t both = own.plain + own.value;
    nn::stored_form joined{nn::dialect::transformers, "kv_b_proj.weight"};
    if (is_key) {
        joined.first_column = head * both;
        joined.all_columns = heads * both;
        joined.transposed = true;
    } else {
        joined.first_row = head * both + own.plain;
        joined.all_rows = heads * both;
    }
    nn::stored_form older = joined;
    older.in = nn::dialect::gguf;
    older.name = "attn_kv_b.weight";
    const std::size_t rows = is_key ? own.latent : own.value;
    const nn::stored_form stacked{.in = nn::dialect::gguf,
                                  .name = is_key ? "attn_k_b.weight" : "attn_v_b.weight",
                                  .first_row = head * rows,
                                  .all_rows = heads * rows,
                                  .stack = heads};
    return {message("heads.", head, is_key ? ".k_b_proj.weight" : ".v_b_proj.weight"), {joined, stacked, older}};
}

/// A matrix whose rows are heads of `before` elements and then the turned ones. GGUF always pairs neighbours.
inline nn::tensor_name latent_turned_name(nn::tensor_name name, const nn::latent_settings& own, std::size_t before) {
    if (own.interleaved) return name;
    const auto at_the_end = [before, size = before + own.turned](const std::function<std::size_t(std::size_t)>& move) {
        return [=](std::size_t row) {
            const std::size_t first = row - row % size + before;
            return row < first ? row : first + move(row - first);
        };
    };
    const nn::row_order order = nn::interleaved_rows(own.turned, own.turned);
    name.forms.back().order = {at_the_end(order.stored), at_the_end(order.own)};
    return name;
}

}  // namespace weft::detail

namespace weft::nn {

/// [c | r] = key_value(x), and the cache gains [RoPE(r) | N(c)]. Head h has the key [K_h N(c) | RoPE(r)] and the value
/// V_h N(c). Neither is ever made: K_h multiplies the head's query instead, and V_h its sum of latents. Prompts take
/// that form too, so that they have the bits of decoding. Ranks split it by heads, and each has the whole cache.
template <class Spec>
class latent_attention {
    static constexpr std::size_t dim = width_of<Spec>;
    using rows = rows_of<Spec, dyn>;
    using by_head = basic_view<f32, typename Spec::memory, dyn, dyn, dyn>;
    using stack = basic_stacked_weights<typename Spec::weight, typename Spec::memory, dyn, dyn>;

    latent_settings sizes_;
    share heads_;

public:
    std::optional<dense<Spec, dyn, dim>> query_down;  ///< with its norm, absent if the queries have no latent
    std::optional<rms_norm<Spec, dyn>> query_norm;
    dense<Spec> query;
    dense<Spec, dyn, dim> key_value;
    rms_norm<Spec, dyn> latent_norm;
    stack keys, values;  ///< for each of this rank's heads, K_hᵀ and V_h
    dense<Spec, dim, dyn> output;

    /// `s` must have been checked. Throws value_error for a setting that is out of range.
    latent_attention(const transformer_settings& s, const latent_settings& own, const layer_place& layer)
        : sizes_(own.checked(s.heads)),
          heads_(share_in_blocks(s.heads, own.value, layer.ranks)),
          query(heads_.times(own.plain + own.turned), own.query_latent > 0 ? own.query_latent : s.dim),
          key_value(own.latent + own.turned, s.dim, {.bias = s.qkv_bias}),
          latent_norm(own.latent, own.eps),
          keys(heads_.count, own.latent, own.plain),
          values(heads_.count, own.value, own.latent),
          output(s.dim, heads_.times(own.value), {.bias = s.out_bias}),
          turn_(s.rope, own.turned, own.turned + own.latent, {.interleaved = own.interleaved}),
          scoring_{.causal = true,
                   .window = s.window_of(layer.index),
                   .scale = s.rope.score_factor() / std::sqrt(static_cast<float>(own.plain + own.turned))},
          layer_(layer.index),
          place_(layer.ranks) {
        if (own.query_latent > 0) {
            query_down.emplace(own.query_latent, s.dim, dense_options{.bias = s.qkv_bias});
            query_norm.emplace(own.query_latent, own.eps);
        }
        kv_slot slot{1, own.turned + own.latent, own.latent, scoring_.window, {}, true};
        if (!s.cache_scales.empty()) slot.scales = {s.cache_scales.at(layer.index * s.kv_heads)};
        layer.declare(std::move(slot));
    }

    /// The layer's output for x, [rows, dim], summed over the ranks. The cache gains the step's latents.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        step.check_place(place_);
        const std::size_t count = x.shape()[0];
        return with_scratch(exec, count, output.inputs(), [&](const auto& mixed) {
            auto q = exec.template scratch<f32, dyn, dyn>(count, query.outputs());
            auto kv = exec.template scratch<f32, dyn, dyn>(count, key_value.outputs());
            project(exec, x, q.as_view(), kv.as_view());
            remember(exec, step, kv.as_view());
            mix(exec, step, reshape(q.as_view(), count, heads_.count, sizes_.plain + sizes_.turned),
                reshape(mixed, count, heads_.count, sizes_.value));
            return all_reduce(output(mixed), step);
        });
    }

    /// Each head's two matrices are parameters of their own, such as "heads.3.k_b_proj.weight". One rank has them.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        const tensor_name queries = query_down ? tensor_name("q_b_proj", "attn_q_b") : tensor_name("q_proj", "attn_q");
        f({"q_a_proj", "attn_q_a"}, query_down);
        f({"q_a_layernorm", "attn_q_a_norm"}, query_norm);
        f(detail::latent_turned_name(queries, sizes_, sizes_.plain), query);
        f(detail::latent_turned_name({"kv_a_proj_with_mqa", "attn_kv_a_mqa"}, sizes_, sizes_.latent), key_value);
        f({"kv_a_layernorm", "attn_kv_a_norm"}, latent_norm);
        for (std::size_t i = 0; i < heads_.count; ++i) {
            f(detail::latent_head_name(sizes_, heads_.whole, heads_.first + i, true), keys[i], split::outputs);
            f(detail::latent_head_name(sizes_, heads_.whole, heads_.first + i, false), values[i], split::outputs);
        }
        f({"o_proj", "attn_output"}, output);
    }

private:
    void project(executor auto& exec, const auto& x, const rows& q, const rows& kv) const {
        kv.on(exec) = key_value(x);
        if (query_down && query_norm) {
            auto held = exec.template scratch<f32, dyn, dyn>(q.extent(0), query_down->outputs());
            const rows latent = held.as_view();
            latent.on(exec) = (*query_down)(x);
            q.on(exec) = query((*query_norm)(latent));
        } else {
            q.on(exec) = query(x);
        }
    }

    void remember(executor auto& exec, const auto& step, const rows& kv) const {
        const std::size_t size = kv.extent(1);
        auto held = exec.template scratch<f32, dyn, dyn, dyn>(kv.extent(0), 1, size);
        const by_head key = held.as_view();
        const by_head made = reshape(kv, kv.extent(0), 1, size);
        slice<2>(key, 0, sizes_.turned).on(exec) = slice<2>(made, sizes_.latent, size);
        slice<2>(key, sizes_.turned, size).on(exec) = latent_norm(slice<2>(made, 0, sizes_.latent));
        step.cache(layer_).append(exec, turn_(key, step));
    }

    void mix(executor auto& exec, const auto& step, const by_head& q, const by_head& mixed) const {
        const std::size_t count = q.extent(0);
        const std::size_t size = sizes_.turned + sizes_.latent;
        auto own_head = exec.template scratch<i32, dyn, dyn>(count, heads_.count);
        auto held_queries = exec.template scratch<f32, dyn, dyn, dyn>(count, heads_.count, size);
        auto held_sums = exec.template scratch<f32, dyn, dyn, dyn>(count, heads_.count, sizes_.latent);
        const by_head queries = held_queries.as_view();
        const by_head sums = held_sums.as_view();

        own_head.on(exec) = arange<i32>(heads_.count);
        slice<2>(queries, 0, sizes_.turned).on(exec) = slice<2>(q, sizes_.plain, q.extent(2));
        slice<2>(queries, sizes_.turned, size).on(exec) = routed_linear(slice<2>(q, 0, sizes_.plain), own_head, keys);
        sums.on(exec) = attention(turn_(queries, step), step.cache(layer_), scoring_);
        mixed.on(exec) = routed_linear(sums, own_head, values);
    }

    rotary<Spec> turn_;
    attention_options scoring_;
    std::size_t layer_;
    rank_place place_;
};

}  // namespace weft::nn
