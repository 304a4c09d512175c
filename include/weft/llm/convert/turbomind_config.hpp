// Chooses the config.ini of a model that is to become a TurboMind folder, or says why the format cannot hold it.
#pragma once

#include <weft/io/turbomind/turbomind_config.hpp>
#include <weft/llm/convert/job.hpp>

#include <algorithm>
#include <optional>
#include <string>

namespace weft::detail::inline WEFT_ISA {

inline std::string turbomind_weight_type(conversion& job, const convert_options& asked) {
    if (!asked.embedding_weights.empty() || !asked.head_weights.empty() || !asked.tensor_weights.empty())
        fail<value_error>("turbomind has one weight type, so leave out the `embedding_weights` option, ",
                          "the `head_weights` option and the `tensor_weights` option");
    const source_model& model = job.model;
    const std::string_view stored = model.find("model.layers.0.mlp.up_proj.weight")->stored->name;
    std::string type = lower_case(asked.weights);
    if (type == "f16" || type == "f32") type.insert(1, "p");
    if (type.empty() && model.file.turbomind) type = model.file.turbomind->weight_type;
    if (type.empty()) {
        type = stored == "f32" ? "fp32" : "fp16";
        if (stored != "f32" && stored != "f16")
            job.note("the matrices are written in f16, since turbomind cannot hold ", stored);
    }
    if (type != "fp16" && type != "fp32" && type != "int8" && type != "int4")
        fail<unsupported_error>("the `weights` option is ", printable(asked.weights),
                                ", but turbomind holds only f16, f32, int8 and int4");
    if (type.starts_with("int") && built_in_dtype(stored).block_values > 1)
        job.note("the matrices are quantised a second time; a float model would give less error");
    return type;
}

inline void refuse_what_turbomind_lacks(const conversion& job, const nn::transformer_settings& c) {
    if (c.heads * c.head_size != c.dim)
        job.refuse("its ", c.heads, " heads of ", c.head_size, " do not add up to its width, ", c.dim);
    if (c.qk_norm) job.refuse("the format has no norm of queries and keys");
    if (c.ffn_bias) job.refuse("the format has no feed-forward biases");
    if (std::ranges::any_of(c.windows, [](std::size_t window) { return window > 0; }))
        job.refuse("the format has no sliding window");
    if (c.rope.scaling != rope_scaling::none || c.rope.scale() != 1 || c.rope.still_pairs > 0 ||
        std::ranges::any_of(c.rope.divisors, [](float divisor) { return divisor != 1; }))
        job.refuse("the format has no RoPE scaling");
}

/// Without `int8_kv`. Throws value_error for a bad option, and unsupported_error for what the format cannot hold.
inline turbomind_config turbomind_config_for(conversion& job, const convert_options& asked,
                                             const std::optional<vocabulary>& words) {
    const checkpoint& file = job.model.file;
    const nn::transformer_settings& model = *job.model.transformer;
    check_setting("the `ranks` option", asked.ranks, limits::shards);
    refuse_what_turbomind_lacks(job, model);
    turbomind_config c{.head_num = model.heads,
                       .kv_head_num = model.kv_heads,
                       .size_per_head = model.head_size,
                       .inter_size = model.ffn,
                       .num_layer = model.layers,
                       .vocab_size = model.vocab,
                       .session_len = model.context,
                       .norm_eps = model.eps,
                       .rope_theta = model.rope.theta,
                       .weight_type = turbomind_weight_type(job, asked),
                       .attn_bias = model.qkv_bias || model.out_bias,
                       .tensor_para_size = asked.ranks};
    if (const std::string misfit = turbomind_misfit(c); !misfit.empty()) job.refuse(misfit);
    if (c.vocab_size % asked.ranks != 0)
        job.note("a vocabulary of ", c.vocab_size, " does not divide among ", asked.ranks,
                 " ranks; weft runs that, and lmdeploy does not");

    if (file.turbomind) {
        c.model_name = file.turbomind->model_name;
        c.start_id = file.turbomind->start_id;
        c.end_id = file.turbomind->end_id;
    }
    if (file.config) {
        const auto first_of = [](const json_field& ids, token fallback) {
            return (ids.raw().is_array() ? ids.at(0) : ids).value_or(fallback);
        };
        c.start_id = first_of((*file.config)["bos_token_id"], c.start_id);
        c.end_id = first_of((*file.config)["eos_token_id"], c.end_id);
    }
    if (words) {
        c.start_id = words->bos.value_or(-1);
        c.end_id = words->eos.value_or(-1);
    }
    return c;
}

}  // namespace weft::detail::inline WEFT_ISA
