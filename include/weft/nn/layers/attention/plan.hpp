// A self-attention layer's sizes, cache slot and names: all of it that needs no template.
#pragma once

#include <weft/expr/attention.hpp>
#include <weft/nn/layers/attention/options.hpp>
#include <weft/nn/layers/head_shares.hpp>
#include <weft/nn/layers/layer_place.hpp>
#include <weft/nn/layers/rotary.hpp>
#include <weft/nn/transformer_settings.hpp>

namespace weft::detail {

/// What a layer's input is multiplied by. Each is a part of one row of scratch, in this order.
enum class attention_input { query, key, value };

struct attention_plan {
    std::size_t head_size, rotated;
    head_shares own;
    attention_options scoring;
    std::size_t cache_layer;
    rank_place place;
    nn::attention_names names;
    nn::query_growth growth;
    float eps;
    bool gated, makes_keys, makes_values, gguf_interleaves;

    /// Throws value_error for options that do not fit the settings or each other.
    attention_plan(const nn::transformer_settings& s, const nn::layer_place& layer,
                   const nn::self_attention_options& options, nn::attends way)
        : head_size(options.head_size > 0 ? options.head_size : s.head_size),
          rotated(options.rotated.value_or(options.rope.value_or(s.rope).rotated_of(head_size))),
          own(checked_shares(s.heads, options.kv_heads > 0 ? options.kv_heads : s.kv_heads, head_size, layer.ranks)),
          scoring{.causal = way == nn::attends::backwards,
                  .window = s.window_of(layer.index),
                  .scale = options.scale,
                  .window_after = way == nn::attends::backwards ? 0 : s.window_of(layer.index),
                  .soft_cap = options.soft_cap},
          cache_layer(options.cache_of.value_or(layer.index)),
          place(layer.ranks),
          names(options.names),
          growth(options.growth),
          eps(s.eps),
          gated(options.gated),
          makes_keys(!options.cache_of),
          makes_values(makes_keys && !options.keys_as_values),
          gguf_interleaves(options.gguf_interleaves) {
        if (options.cache_of && (way != nn::attends::backwards || cache_layer >= layer.index))
            fail<value_error>("layer ", layer.index, " is to read the cache of layer ", cache_layer,
                              ", but only a decoder's earlier layers have one for it");
        if (!std::isfinite(growth.beta) || growth.period == 0)
            fail<value_error>("the queries grow by ", growth.beta, " every ", growth.period,
                              " positions, but the first must be finite, and the second above 0");
    }

    /// This rank's rows of a matrix. There are none of one that the layer lacks.
    [[nodiscard]] share rows_of(attention_input which) const {
        if (which == attention_input::query) return own.heads.times(query_stride());
        const bool made = which == attention_input::key ? makes_keys : makes_values;
        return made ? own.kv_heads.times(head_size) : share{};
    }

    /// From one head's queries to the next's.
    [[nodiscard]] std::size_t query_stride() const { return gated ? 2 * head_size : head_size; }

    [[nodiscard]] kv_slot slot(const nn::transformer_settings& s) const {
        kv_slot made{own.kv_heads.count, head_size, head_size, scoring.window};
        if (s.cache_scales.empty() || cache_layer >= s.layers) return made;  // a drafting layer is not calibrated
        for (std::size_t head = own.kv_heads.first; head < own.kv_heads.end(); ++head)
            made.scales.push_back(s.cache_scales.at(cache_layer * s.kv_heads + head * s.kv_heads / own.kv_heads.whole));
        return made;
    }

    /// GGUF may stack the matrices in one attn_qkv, which has all three even if the layer does not use them.
    [[nodiscard]] nn::tensor_name name_of(attention_input which) const {
        const std::size_t q_rows = rows_of(attention_input::query).whole;
        const std::size_t k_rows = own.kv_heads.whole * head_size;
        const std::size_t all_rows = q_rows + 2 * k_rows;
        nn::tensor_name name(names.query, "attn_q");
        std::size_t first_row = 0;
        if (which == attention_input::key) {
            name = {names.key, "attn_k"};
            first_row = q_rows;
        } else if (which == attention_input::value) {
            name = {names.value, "attn_v"};
            first_row = q_rows + k_rows;
        }
        if (!names.stacked.empty())
            name.forms.front() = {.in = nn::dialect::transformers,
                                  .name = std::string(names.stacked),
                                  .first_row = first_row,
                                  .all_rows = all_rows};
        if (gguf_interleaves && which != attention_input::value)
            name.forms.back().order =
                nn::interleaved_rows(rotated, which == attention_input::query ? query_stride() : head_size);
        nn::stored_form stacked = name.forms.back();
        stacked.name = "attn_qkv";
        stacked.first_row = first_row;
        stacked.all_rows = all_rows;
        name.forms.push_back(std::move(stacked));
        return name;
    }

private:
    static head_shares checked_shares(std::size_t heads, std::size_t kv_heads, std::size_t head_size,
                                      const rank_place& ranks) {
        check_setting("head_size", head_size, most_width / heads);
        if (kv_heads > heads || heads % kv_heads != 0)
            fail<value_error>("heads is ", heads, ", which is no multiple of kv_heads, ", kv_heads);
        return share_heads(heads, kv_heads, head_size, ranks);
    }
};

}  // namespace weft::detail
