// Works out an RWKV model's config, which most of its files leave to be read from the tensors.
#pragma once

#include <weft/io/rwkv_bin.hpp>
#include <weft/llm/checkpoint/gguf_settings.hpp>
#include <weft/llm/checkpoint/rwkv_names.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/models/rwkv/config.hpp>

#include <array>
#include <string_view>

namespace weft::detail {

inline rwkv_version rwkv_version_of(const rwkv_tensors& tensors) {
    if (tensors.has("blocks.0.att.r_k")) return rwkv_version::v7;
    if (tensors.has("blocks.0.att.time_maa_x")) return rwkv_version::v6;
    if (tensors.has("blocks.0.att.gate.weight")) {
        // Version 6 shows by its time_mix_x. In 5.2, only a time_first for each channel gives the renaming away.
        const stored_tensor* bonus = tensors.find("blocks.0.att.time_first");
        if (bonus != nullptr &&
            (tensors.has("blocks.0.att.time_mix_x") || (bonus->shape.size() > 1 && bonus->shape[1] > 1)))
            fail<unsupported_error>(bonus->path(), ": ", tensor_field(bonus->name),
                                    " shows web-rwkv's names and layout; open the .pth that it was made from");
        return rwkv_version::v5_2;
    }
    return tensors.has("blocks.0.att.ln_x.weight") ? rwkv_version::v5_1 : rwkv_version::v4;
}

/// One extent of a tensor that must have `rank` axes. Throws file_error unless it is from 1 to `most`.
inline std::size_t stored_extent(const stored_tensor& tensor, std::size_t rank, std::size_t axis, std::size_t most) {
    if (tensor.shape.size() != rank || tensor.shape[axis] < 1 || tensor.shape[axis] > most)
        fail<file_error>(tensor.path(), ": ", tensor_field(tensor.name), " has the shape ", tensor.shape,
                         ", but must have ", rank, " axes, with axis ", axis, " from 1 to ", most);
    return tensor.shape[axis];
}

inline std::size_t read_rwkv_head_size(const rwkv_tensors& tensors, const rwkv_config& c) {
    const stored_tensor& by_head = tensors.at(c.version == rwkv_version::v7   ? "blocks.0.att.r_k"
                                              : c.version == rwkv_version::v6 ? "blocks.0.att.time_faaaa"
                                                                              : "blocks.0.att.time_decay");
    const std::size_t heads = by_head.shape.empty() ? 1 : by_head.shape[0];
    if (heads == 0 || c.dim % heads != 0)
        fail<file_error>(by_head.path(), ": ", tensor_field(by_head.name), " has the shape ", by_head.shape,
                         ", but its first extent is the number of heads, and must divide the width, ", c.dim);
    return c.dim / heads;
}

inline void read_rwkv_ranks(const rwkv_tensors& tensors, rwkv_config& c) {
    const auto rank_of_path = [&](std::string_view down) {
        return stored_extent(tensors.at(down), 2, tensors.inputs_first() ? 1 : 0, most_width);
    };
    if (c.version == rwkv_version::v6) {
        c.mix_rank = divide_up(rank_of_path("blocks.0.att.time_maa_w1"), 5);
        c.decay_rank = rank_of_path("blocks.0.att.time_decay_w1");
    } else if (c.version == rwkv_version::v7) {
        c.decay_rank = rank_of_path("blocks.0.att.w1");
        c.rate_rank = rank_of_path("blocks.0.att.a1");
        c.gate_rank = rank_of_path("blocks.0.att.g1");
        if (c.layers > 1) c.value_rank = rank_of_path("blocks.1.att.v1");
    }
}

inline void read_rwkv_gguf(const checkpoint& file, rwkv_config& c) {
    const gguf_settings keys(file);
    keys.require_plain_decoder();
    c.version = file.architecture() == "rwkv6" ? rwkv_version::v6 : rwkv_version::v7;
    c.dim = keys.size("embedding_length", most_width);
    c.layers = keys.size("block_count", most_layers);
    c.ffn = keys.size_of_layers("feed_forward_length", most_width);
    c.head_size = keys.size("wkv.head_size", c.dim);
    c.eps = keys.value_or("attention.layer_norm_epsilon", c.eps);
    if (c.version == rwkv_version::v6) c.rescale_every = keys.value_or<std::size_t>("rescale_every_n_layers", 0);
    keys.require("token_shift_count", std::size_t{2});
}

/// The format has no count of tensors, so only its header can show that a file was cut short.
inline void read_rwkv_bin_header(const rwkv_tensors& tensors, rwkv_config& c) {
    const rwkv_bin_header header = read_rwkv_bin(tensors.file->path()).header;
    check_stored_shape(tensors.at("emb.weight"), std::array{header.vocab, header.dim});
    c.layers = header.layers;
    if (c.version == rwkv_version::v5_1 || c.version == rwkv_version::v5_2) c.group_eps = 1e-5F;
}

/// transformers' `rescale_every` changes only what it holds in memory, and so is not read.
inline void read_rwkv_json(const json_field& json, rwkv_config& c) {
    if (json["quantization_config"]) json["quantization_config"].refuse<unsupported_error>("is not supported");
    if (json["layer_norm_epsilon"].value_or(c.eps) != c.eps)  // its last norm ignores the setting
        json["layer_norm_epsilon"].refuse<unsupported_error>("is not supported at any value but ", c.eps);
    c.layers = json["num_hidden_layers"].value_or(c.layers);
}

/// The result has yet to be checked. Throws file_error or unsupported_error.
inline rwkv_config read_rwkv_config(const checkpoint& file, const rwkv_tensors& tensors) {
    rwkv_config c;
    c.vocab = stored_extent(tensors.at("emb.weight"), 2, 0, most_vocab);
    if (file.gguf) {
        read_rwkv_gguf(file, c);
    } else {
        c.version = rwkv_version_of(tensors);
        c.dim = stored_extent(tensors.at("emb.weight"), 2, 1, most_width);
        c.ffn = stored_extent(tensors.at("blocks.0.ffn.key.weight"), 2, 0, most_width);
        if (c.version != rwkv_version::v4) c.head_size = read_rwkv_head_size(tensors, c);
        while (tensors.has(message("blocks.", c.layers, ".ln1.weight")) ||
               tensors.has(message("blocks.", c.layers, ".att.key.weight")))
            ++c.layers;
        if (tensors.dialect == rwkv_dialect::rwkv_cpp) read_rwkv_bin_header(tensors, c);
        if (tensors.dialect == rwkv_dialect::transformers && file.config) read_rwkv_json(*file.config, c);
    }
    read_rwkv_ranks(tensors, c);
    return c;
}

}  // namespace weft::detail
