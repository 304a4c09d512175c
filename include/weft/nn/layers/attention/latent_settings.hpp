// The settings of latent attention, and their rows in a family's table.
#pragma once

#include <weft/nn/family/setting_table.hpp>
#include <weft/nn/transformer_settings.hpp>

namespace weft::nn {

struct latent_settings {
    std::size_t latent = 0;        ///< what keys and values are made from
    std::size_t query_latent = 0;  ///< the same for queries, or 0 if they come straight from the input
    std::size_t plain = 0;         ///< the elements of a head's query and key that do not turn
    std::size_t turned = 0;        ///< those that do; in the keys, all heads share them
    std::size_t value = 0;         ///< of a head
    bool interleaved = true;       ///< RoPE pairs neighbours
    float eps = 1e-6F;             ///< of the latents' norms; transformers takes it from no config

    bool operator==(const latent_settings&) const = default;

    /// Throws value_error for a setting that is out of range.
    [[nodiscard]] const latent_settings& checked(std::size_t heads) const {
        using namespace weft::detail;
        check_setting("heads", heads, most_experts);  // each has matrices of its own, as an expert has
        check_setting("the latent size", latent, most_width / heads);
        if (query_latent > 0) check_setting("the queries' latent size", query_latent, most_width);
        check_setting("a head's plain size", plain, most_width / heads);
        check_setting("a head's turned size", turned, most_width / heads);
        check_setting("a head's value size", value, most_width / heads);
        return *this;
    }
};

}  // namespace weft::nn

namespace weft::detail {

/// llama.cpp describes the one head of the cache, and the real heads under keys of their own. Older files, which have
/// one tensor for the heads' keys and values, describe only the real heads.
inline void gguf_latent_rows(nn::latent_settings& own, nn::setting_table& f) {
    const bool split = !f.reading() || f.has({.gguf = "attention.key_length_mla"});
    const nn::setting_key key_size{.gguf = split ? "attention.key_length_mla" : "attention.key_length"};
    std::size_t both = own.plain + own.turned;
    f.size(key_size, both);
    if (both <= own.turned)
        f.reject(key_size, message("is ", both, ", but must be above the ", own.turned, " that turn"));
    own.plain = both - own.turned;
    f.size({.gguf = split ? "attention.value_length_mla" : "attention.value_length"}, own.value);
    if (!split) return;
    f.require({.gguf = "attention.head_count_kv"}, std::size_t{1});
    f.require({.gguf = "attention.key_length"}, own.latent + own.turned);
    f.require({.gguf = "attention.value_length"}, own.latent);
}

}  // namespace weft::detail

namespace weft::nn {

/// The rows for the heads, the latents and RoPE. They follow those for the layers and the context.
inline void latent_rows(transformer_settings& s, latent_settings& own, setting_table& f) {
    const bool gguf = f.in(dialect::gguf);
    const std::size_t most_heads = std::min(detail::most_experts, detail::most_experts_in_all / s.layers);
    f.size({"num_attention_heads", "attention.head_count", "heads"}, s.heads, most_heads);
    f.size({"kv_lora_rank", "attention.kv_lora_rank", "latent"}, own.latent);
    f.size({"qk_rope_head_dim", "rope.dimension_count", "turned_size"}, own.turned);

    const setting_key query_latent{"q_lora_rank", "attention.q_lora_rank", "query_latent", true};
    if (f.reading() && (gguf || f.is_null(query_latent))) own.query_latent = 0;
    if (gguf)
        f.aside(query_latent, own.query_latent);
    else if (own.query_latent > 0)
        f.size(query_latent, own.query_latent);
    else
        f.record(query_latent, nullptr);

    if (gguf) {
        detail::gguf_latent_rows(own, f);
        if (f.reading()) own.interleaved = true;
    } else {
        f.size({"qk_nope_head_dim", "", "plain_size"}, own.plain);
        f.size({"v_head_dim", "", "value_size"}, own.value);
        f.record({"num_key_value_heads"}, s.heads);
        f({"rope_interleave"}, own.interleaved);
    }
    s.kv_heads = 1;
    s.head_size = own.turned;  // as in transformers, for RoPE
    f.rope(s.rope, {.size = own.turned, .context = s.context, .also = {.score_factor = true}});
}

}  // namespace weft::nn
