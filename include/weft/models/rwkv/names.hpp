// What each kind of RWKV file calls the parameters, which weft knows by their authors' names.
#pragma once

#include <weft/core/respelling.hpp>
#include <weft/nn/family/setting_table.hpp>

#include <array>
#include <string>
#include <string_view>

namespace weft::detail {

inline constexpr std::string_view rwkv_authors_marker = "blocks.0.att.";

inline std::string rwkv_transformers_name(std::string_view name) {
    static constexpr auto spellings = std::to_array<respelling>({
        {"emb.", "embeddings."},
        {"ln0", "pre_ln"},
        {"att.", "attention."},
        {"ffn.", "feed_forward."},
        {"time_mix_k", "time_mix_key"},
        {"time_mix_v", "time_mix_value"},
        {"time_mix_r", "time_mix_receptance"},
    });
    return name == "head.weight" ? std::string(name) : "rwkv." + respelled(name, spellings);
}

inline std::string rwkv_gguf_name(std::string_view name) {
    static constexpr auto spellings = std::to_array<respelling>({
        {"emb.", "token_embd."},
        {"blocks.0.ln0", "token_embd_norm"},
        {"ln_out", "output_norm"},
        {"head.", "output."},
        {"blocks.", "blk."},
        {"ln1", "attn_norm"},
        {"ln2", "attn_norm_2"},
        {"ln_x", "ln"},
        {"time_maa_w1", "w1"},
        {"time_maa_w2", "w2"},
        {"time_maa_", "lerp_"},
        {".x_", ".lerp_"},
        {"time_faaaa", "first"},
        {"time_decay", "decay"},
        {"att.", "time_mix_"},
        {"ffn.", "channel_mix_"},
    });
    return respelled(name, spellings) + (name.ends_with(".weight") || name.ends_with(".bias") ? "" : ".weight");
}

/// rwkv.cpp keeps the authors' names. transformers has its own, but only for version 4.
inline std::string rwkv_stored_name(nn::dialect in, const nn::family_name& under, std::string_view name) {
    if (in == nn::dialect::gguf) return rwkv_gguf_name(name);
    const bool authors = in == nn::dialect::rwkv_cpp || under.marker == rwkv_authors_marker;
    return authors ? std::string(name) : rwkv_transformers_name(name);
}

}  // namespace weft::detail
