// Self-attention with grouped heads, over a KV cache or over whole texts.
#pragma once

#include <weft/expr/attention.hpp>
#include <weft/expr/gather.hpp>
#include <weft/nn/layers/dense.hpp>
#include <weft/nn/layers/head_shares.hpp>
#include <weft/nn/layers/layer_place.hpp>
#include <weft/nn/layers/norms.hpp>
#include <weft/nn/layers/rotary.hpp>
#include <weft/nn/layers/with_scratch.hpp>
#include <weft/nn/step.hpp>
#include <weft/nn/transformer_settings.hpp>

#include <optional>
#include <string_view>

namespace weft::nn {

/// Which positions a row sees.
enum class attends {
    backwards,  ///< its own and earlier ones, which a KV cache holds
    both_ways,  ///< all of its text, with no cache; for an encoder
};

/// What transformers calls attention's four matrices.
struct attention_names {
    std::string_view query = "q_proj", key = "k_proj", value = "v_proj", output = "o_proj";
};

/// What a layer has beyond its settings, which give its sizes, biases, head norms and window.
struct self_attention_options {
    std::optional<float> scale = std::nullopt;          ///< of the scores; by default 1 / sqrt(head size)
    std::optional<rope_config> rope = std::nullopt;     ///< by default the settings'
    std::optional<std::size_t> rotated = std::nullopt;  ///< the elements of a head that turn; by default all
    float soft_cap = 0;                                 ///< if not 0, a score s becomes cap * tanh(s / cap)
    bool sinks = false;                                 ///< each head has a logit that joins only the softmax's sum
    bool gguf_interleaves = false;                      ///< GGUF has q's and k's rows as `interleaved_rows`
    attention_names names = {};
};

/// Ranks split it by heads. A window of w shows a row the w - 1 positions before it, and with `both_ways` as many
/// after.
template <class Spec, attends Way = attends::backwards, template <class, std::size_t> class HeadNorm = rms_norm>
class self_attention {
    static constexpr std::size_t dim = width_of<Spec>;

    detail::head_shares own_;
    std::size_t head_size_;

public:
    dense<Spec, dyn, dim> query, key, value;
    dense<Spec, dim, dyn> output;
    std::optional<HeadNorm<Spec, dyn>> query_norm, key_norm;
    vector_of<Spec, dyn> sinks;  ///< empty for none

    /// `s` must have been checked. Throws as `rotary` does.
    self_attention(const transformer_settings& s, const layer_place& layer, const self_attention_options& options = {})
        : own_(detail::share_heads(s.heads, s.kv_heads, s.head_size, layer.ranks)),
          head_size_(s.head_size),
          query(own_.heads.times(s.head_size), s.dim, {.bias = s.qkv_bias}),
          key(own_.kv_heads.times(s.head_size), s.dim, {.bias = s.qkv_bias}),
          value(key),
          output(s.dim, own_.heads.times(s.head_size), {.bias = s.out_bias}),
          sinks(options.sinks ? own_.heads.count : 0),
          turn_(options.rope.value_or(s.rope), options.rotated.value_or(s.head_size), s.head_size),
          scoring_(scoring_of(s.window_of(layer.index), options)),
          layer_(layer.index),
          place_(layer.ranks),
          names_(options.names),
          gguf_interleaves_(options.gguf_interleaves) {
        if (s.qk_norm) {
            query_norm.emplace(s.head_size, s.eps);
            key_norm.emplace(s.head_size, s.eps);
        }
        if (Way == attends::backwards) layer.declare(slot_of(s));
    }

    /// The layer's output for x, [rows, dim], summed over the ranks. A cache gains the step's keys and values.
    template <expression X>
    [[nodiscard]] auto operator()(executor auto& exec, const auto& step, const X& x) const {
        step.check_place(place_);
        const std::size_t rows = x.shape()[0];
        return with_scratch(exec, rows, output.inputs(), [&](const auto& mixed) {
            mix(exec, step, x, reshape(mixed, rows, own_.heads.count, head_size_));
            return all_reduce(output(mixed), step);
        });
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        const std::size_t q_rows = own_.heads.whole * head_size_;
        const std::size_t kv_rows = own_.kv_heads.whole * head_size_;
        const row_order turned = gguf_interleaves_ ? interleaved_rows(turn_.size(), head_size_) : row_order{};
        f(input_name({names_.query, "attn_q"}, 0, turned), query);
        f(input_name({names_.key, "attn_k"}, q_rows, turned), key);
        f(input_name({names_.value, "attn_v"}, q_rows + kv_rows, {}), value);
        f({"q_norm", "attn_q_norm"}, query_norm);
        f({"k_norm", "attn_k_norm"}, key_norm);
        if (sinks.size() > 0) f({"sinks", "attn_sinks.weight"}, sinks, by_outputs(own_.heads));
        f({names_.output, "attn_output"}, output);
    }

private:
    static attention_options scoring_of(std::size_t window, const self_attention_options& options) {
        return {.causal = Way == attends::backwards,
                .window = window,
                .scale = options.scale,
                .window_after = Way == attends::backwards ? 0 : window,
                .soft_cap = options.soft_cap};
    }

    [[nodiscard]] kv_slot slot_of(const transformer_settings& s) const {
        kv_slot slot{own_.kv_heads.count, head_size_, head_size_, scoring_.window};
        if (s.cache_scales.empty()) return slot;
        const kv_head_scales* first = &s.cache_scales.at(layer_ * s.kv_heads + own_.kv_heads.first);
        slot.scales.assign(first, first + slot.heads);
        return slot;
    }

    /// GGUF may stack the three in one attn_qkv.
    [[nodiscard]] tensor_name input_name(tensor_name name, std::size_t first_row, const row_order& order) const {
        const std::size_t all_rows = (own_.heads.whole + 2 * own_.kv_heads.whole) * head_size_;
        name.forms.back().order = order;
        name.forms.push_back(
            {.in = dialect::gguf, .name = "attn_qkv", .first_row = first_row, .all_rows = all_rows, .order = order});
        return name;
    }

    void mix(executor auto& exec, const auto& step, const auto& x, const auto& mixed) const {
        const std::size_t rows = mixed.extent(0);
        const std::size_t heads = own_.heads.count;
        const std::size_t kv_heads = own_.kv_heads.count;
        auto qkv = exec.template scratch<f32, dyn, dyn, dyn>(rows, heads + 2 * kv_heads, head_size_);
        const auto q = slice<1>(qkv, 0, heads);
        const auto k = slice<1>(qkv, heads, heads + kv_heads);
        const auto v = slice<1>(qkv, heads + kv_heads, heads + 2 * kv_heads);

        reshape(qkv, rows, qkv.extent(1) * head_size_).on(exec) = concat(query(x), key(x), value(x));
        if (query_norm) q.on(exec) = (*query_norm)(q);
        if (key_norm) k.on(exec) = (*key_norm)(k);
        if constexpr (Way == attends::backwards) {
            step.cache(layer_).append(exec, turn_(k, step), v);
            mixed.on(exec) = attention(turn_(q, step), step.cache(layer_), sinks, scoring_);
        } else {
            const auto both = slice<1>(qkv, 0, heads + kv_heads);
            if (turn_.size() > 0) both.on(exec) = turn_(both, step);
            mixed.on(exec) = attention(q, k, v, step.segments(), sinks, scoring_);
        }
    }

    rotary<Spec> turn_;
    attention_options scoring_;
    std::size_t layer_;
    rank_place place_;
    attention_names names_;
    bool gguf_interleaves_;
};

}  // namespace weft::nn
