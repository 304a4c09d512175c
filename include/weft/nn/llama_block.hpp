// One LLaMA layer: attention, then a gated feed-forward network.
#pragma once

#include <weft/expr/attention.hpp>
#include <weft/expr/elementwise.hpp>
#include <weft/expr/gather.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/rope.hpp>
#include <weft/nn/llama_config.hpp>
#include <weft/nn/llama_share.hpp>
#include <weft/nn/step.hpp>

namespace weft {

/// One layer, for `llama` or for a model of your own.
template <class Spec = llama_spec>
struct llama_block {
    using rows = rows_of<Spec, Spec::dim>;

    // Extents that ranks split are dyn.
    vector_of<Spec, Spec::dim> attention_norm, ffn_norm;
    weights_of<Spec, dyn, Spec::dim> w_q, w_k, w_v, w_gate, w_up;
    weights_of<Spec, Spec::dim, dyn> w_out, w_down;
    std::optional<vector_of<Spec, dyn>> b_q, b_k, b_v, b_out, b_gate, b_up, b_down, q_norm, k_norm;

    vector_of<Spec, dyn> frequencies;
    rope_options turning;
    std::size_t layer, head_size, window;
    float eps;
    rank_place place;
    detail::llama_share own;

    /// One rank's share of layer `index`, with shapes but no weights yet. Throws as llama_config::checked does.
    explicit llama_block(const llama_config& settings = llama_config::of<Spec>(), std::size_t index = 0,
                         const rank_place& among = {})
        : layer(index), place(among) {
        const llama_config c = settings.checked<Spec>();
        own = detail::llama_shares(c.heads, c.kv_heads, c.head_size, c.ffn, place);
        const std::size_t q_width = own.heads.count * c.head_size;
        const std::size_t kv_width = own.kv_heads.count * c.head_size;
        const std::size_t ffn = own.ffn.count;
        attention_norm = ffn_norm = vector_of<Spec, Spec::dim>(c.dim);
        w_q = {q_width, c.dim};
        w_k = w_v = {kv_width, c.dim};
        w_out = {c.dim, q_width};
        w_gate = w_up = {ffn, c.dim};
        w_down = {c.dim, ffn};
        if (c.qkv_bias) b_q.emplace(q_width), b_k.emplace(kv_width), b_v.emplace(kv_width);
        if (c.out_bias) b_out.emplace(c.dim);
        if (c.ffn_bias) b_gate.emplace(ffn), b_up.emplace(ffn), b_down.emplace(c.dim);
        if (c.qk_norm) q_norm.emplace(c.head_size), k_norm.emplace(c.head_size);

        const std::vector<float> radians = c.rope.frequencies(c.head_size);
        frequencies = vector_of<Spec, dyn>(radians.size());
        Spec::memory::upload(frequencies.data(), radians.data(), frequencies.bytes());
        turning.scale = c.rope.scale();
        head_size = c.head_size;
        window = index < c.windows.size() ? c.windows[index] : 0;
        eps = c.eps;
    }

    /// Adds this layer's work to x, and its keys and values to each sequence's cache.
    void forward(executor auto& exec, const auto& step, rows x) const {
        attend(exec, step, x);
        feed_forward(exec, step, x);
    }

    /// The first half of `forward`.
    void attend(executor auto& exec, const auto& step, rows x) const {
        step.check_place(place);
        const std::size_t tokens = x.extent(0);
        const std::size_t heads = w_q.rows() / head_size;
        const std::size_t kv_heads = w_k.rows() / head_size;
        auto qkv = exec.template scratch<f32, dyn, dyn, dyn>(tokens, heads + 2 * kv_heads, head_size);
        auto mixed = exec.template scratch<f32, dyn, dyn, dyn>(tokens, heads, head_size);
        const auto q = slice<1>(qkv, 0, heads);
        const auto k = slice<1>(qkv, heads, heads + kv_heads);
        const auto v = slice<1>(qkv, heads + kv_heads, heads + 2 * kv_heads);
        const auto h = rms_norm(x, attention_norm, eps);
        reshape(qkv, tokens, qkv.extent(1) * head_size).on(exec) =
            concat(linear(h, w_q, b_q), linear(h, w_k, b_k), linear(h, w_v, b_v));
        if (q_norm) q.on(exec) = rms_norm(q, *q_norm, eps);
        if (k_norm) k.on(exec) = rms_norm(k, *k_norm, eps);
        step.cache(layer).append(exec, rope(k, step.positions, frequencies, turning), v);
        mixed.on(exec) = attention(rope(q, step.positions, frequencies, turning), step.cache(layer),
                                   {.causal = true, .window = window});
        x.on(exec) += all_reduce(linear(reshape(mixed, tokens, w_out.columns()), w_out, b_out), step);
    }

    /// The second half, which treats each row alone, so x may be some of the step's rows.
    void feed_forward(executor auto& exec, const auto& step, rows x) const {
        auto hidden = exec.template scratch<f32, dyn, dyn>(x.extent(0), w_gate.rows());
        const auto h = rms_norm(x, ffn_norm, eps);
        hidden.on(exec) = silu(linear(h, w_gate, b_gate)) * linear(h, w_up, b_up);
        x.on(exec) += all_reduce(linear(hidden, w_down, b_down), step);
    }

    /// Lists the parameters under transformers' names.
    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        const share queries = own.heads.times(head_size);
        const share keys = own.kv_heads.times(head_size);
        f("input_layernorm.weight", attention_norm, split::none);
        f("self_attn.q_proj.weight", w_q, by_outputs(queries));
        f("self_attn.q_proj.bias", b_q, by_outputs(queries));
        f("self_attn.k_proj.weight", w_k, by_outputs(keys));
        f("self_attn.k_proj.bias", b_k, by_outputs(keys));
        f("self_attn.v_proj.weight", w_v, by_outputs(keys));
        f("self_attn.v_proj.bias", b_v, by_outputs(keys));
        f("self_attn.q_norm.weight", q_norm, split::none);
        f("self_attn.k_norm.weight", k_norm, split::none);
        f("self_attn.o_proj.weight", w_out, by_inputs(queries));
        f("self_attn.o_proj.bias", b_out, on_first_rank(place));
        f("post_attention_layernorm.weight", ffn_norm, split::none);
        f("mlp.gate_proj.weight", w_gate, by_outputs(own.ffn));
        f("mlp.gate_proj.bias", b_gate, by_outputs(own.ffn));
        f("mlp.up_proj.weight", w_up, by_outputs(own.ffn));
        f("mlp.up_proj.bias", b_up, by_outputs(own.ffn));
        f("mlp.down_proj.weight", w_down, by_inputs(own.ffn));
        f("mlp.down_proj.bias", b_down, on_first_rank(place));
    }
};

}  // namespace weft
