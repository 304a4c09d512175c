// A TurboMind folder under transformers' names: its settings, and its ranks' files joined into whole parameters.
#pragma once

#include <weft/core/respelling.hpp>
#include <weft/expr/cache_layer.hpp>
#include <weft/io/json.hpp>
#include <weft/io/turbomind/turbomind.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/llm/checkpoint/tensors/piece_reader.hpp>
#include <weft/nn/layers/rotary.hpp>
#include <weft/text/tokenizer/vocabulary.hpp>

#include <array>
#include <charconv>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// A file has [key scale, value scale], or [key scale, key zero, value scale, value zero].
inline kv_head_scales read_past_kv_scale(const stored_tensor& file) {
    const auto at = [&](std::size_t i) { return stored_float(file, i); };
    const kv_head_scales scales =
        file.shape[0] == 2 ? kv_head_scales{{at(0)}, {at(1)}} : kv_head_scales{{at(0), at(1)}, {at(2), at(3)}};
    for (const kv_scale& one : {scales.keys, scales.values})
        if (!one.is_valid())
            fail<file_error>(file.path(), ": has a scale of ", one.scale, " with a zero of ", one.zero,
                             ", but both must be finite, and the scale above 0");
    return scales;
}

/// What a config.json would say of the same model.
inline nlohmann::json turbomind_as_config(const turbomind_config& ini) {
    return {{"hidden_size", ini.width()},
            {"num_attention_heads", ini.head_num},
            {"num_key_value_heads", ini.kv_head_num},
            {"head_dim", ini.size_per_head},
            {"intermediate_size", ini.inter_size},
            {"num_hidden_layers", ini.num_layer},
            {"vocab_size", ini.vocab_size},
            {"max_position_embeddings", ini.session_len},
            {"rms_norm_eps", ini.norm_eps},
            {"tie_word_embeddings", true},  // unless the head differs
            {"attention_bias", ini.attn_bias},
            {"rope_theta", ini.rope_theta}};
}

/// [layer][KV head], or none.
inline std::vector<kv_head_scales> turbomind_cache_scales(const tensor_file& tensors, const turbomind_config& ini) {
    std::vector<kv_head_scales> scales;
    for (std::size_t layer = 0; ini.int8_kv && layer < ini.num_layer; ++layer)
        for (std::size_t rank = 0; rank < ini.tensor_para_size; ++rank)
            scales.insert(scales.end(), ini.kv_head_num / ini.tensor_para_size,
                          read_past_kv_scale(tensors.at(turbomind_name(layer, "past_kv_scale", rank, "weight"))));
    return scales;
}

/// The format turns neighbouring rows of q and k together.
inline nn::row_order turbomind_row_order(const turbomind_config& c, std::string_view parameter) {
    const bool turned = parameter.find(".q_proj.") != parameter.npos || parameter.find(".k_proj.") != parameter.npos;
    return turned ? nn::interleaved_rows(c.size_per_head, c.size_per_head) : nn::row_order{};
}

/// Has a folder's own vocabulary know of config.ini's start_id and end_id.
inline void add_turbomind_ids(const turbomind_config& c, vocabulary& words) {
    if (!words.bos && has_id(words, c.start_id)) words.bos = c.start_id;
    if (!has_id(words, c.end_id)) return;
    words.eos = words.eos.value_or(c.end_id);
    add_stop_token(words.stop_tokens, c.end_id);
}

/// Where one of a layer's linears is in each rank's file.
struct turbomind_linear {
    std::string_view ours, theirs;
    bool by_inputs;
    std::size_t first_output, outputs;
};

inline std::array<turbomind_linear, 7> turbomind_linears(const turbomind_config& c) {
    const std::size_t q = c.width() / c.tensor_para_size, kv = c.kv_head_num * c.size_per_head / c.tensor_para_size;
    const std::size_t hidden = c.inter_size / c.tensor_para_size;
    return {{{"self_attn.q_proj.", "attention.w_qkv", false, 0, q},
             {"self_attn.k_proj.", "attention.w_qkv", false, q, kv},
             {"self_attn.v_proj.", "attention.w_qkv", false, q + kv, kv},
             {"self_attn.o_proj.", "attention.wo", true, 0, c.width()},
             {"mlp.gate_proj.", "feed_forward.w1", false, 0, hidden},
             {"mlp.up_proj.", "feed_forward.w3", false, 0, hidden},
             {"mlp.down_proj.", "feed_forward.w2", true, 0, c.width()}}};
}

/// The file of a parameter that ranks do not split.
inline std::string turbomind_whole_name(std::string_view parameter) {
    constexpr auto spellings = std::to_array<respelling>({
        {"model.", ""},
        {"embed_tokens", "tok_embeddings"},
        {"lm_head", "output"},
        {"input_layernorm", "attention_norm"},
        {"post_attention_layernorm", "ffn_norm"},
    });
    return respelled(parameter, spellings);
}

inline pieced_matrix join_turbomind_matrix(const tensor_file& tensors, const turbomind_config& c, std::size_t layer,
                                           const turbomind_linear& linear) {
    pieced_matrix matrix{0, 0, c.bits() > 0 ? packing::turbomind : packing::none, c.bits(), {}};
    for (std::size_t rank = 0; rank < c.tensor_para_size; ++rank) {
        const auto file = [&](std::string_view part) {
            return tensors.at(turbomind_name(layer, linear.theirs, rank, part));
        };
        const stored_tensor values = file(c.bits() > 0 ? "qweight" : "weight");
        const std::size_t inputs = values.shape[0] * (c.bits() > 0 ? 32 / c.bits() : 1);
        matrix_piece piece{values,
                           linear.by_inputs ? 0 : rank * linear.outputs,
                           linear.outputs,
                           linear.by_inputs ? rank * inputs : 0,
                           inputs,
                           values.shape[1],
                           linear.first_output};
        if (c.bits() > 0) {
            piece.scales = file("scales");
            piece.zeros = file("zeros");
        } else {
            matrix.bits = values.dtype == "f32" ? 32 : 16;
        }
        matrix.rows = piece.first_row + piece.rows;
        matrix.columns = piece.first_column + piece.columns;
        matrix.pieces.push_back(std::move(piece));
    }
    return matrix;
}

inline stored_tensor join_turbomind_bias(const tensor_file& tensors, const turbomind_config& c, std::size_t layer,
                                         const turbomind_linear& linear) {
    stored_tensor whole = tensors.at(turbomind_name(layer, linear.theirs, 0, "bias"));
    const std::size_t value_bytes = whole.bytes.size() / whole.shape[0];
    const auto joined = std::make_shared<std::vector<std::byte>>();
    for (std::size_t rank = 0; rank < c.tensor_para_size; ++rank) {
        const stored_tensor& file = tensors.at(turbomind_name(layer, linear.theirs, rank, "bias"));
        const auto part = file.bytes.subspan(linear.first_output * value_bytes, linear.outputs * value_bytes);
        for (std::size_t i = 0; i < file.shape[0]; ++i)
            if (!std::isfinite(stored_float(file, i))) fail<file_error>(file.path(), ": holds a NaN or an infinity");
        if (linear.by_inputs && !std::ranges::equal(part, whole.bytes))
            fail<file_error>(file.path(), ": differs from rank 0's, but each rank must have a copy of the whole bias");
        if (!linear.by_inputs || rank == 0) joined->insert(joined->end(), part.begin(), part.end());
    }
    whole.shape = {joined->size() / value_bytes};
    whole.bytes = *joined;
    whole.source.copy = joined;
    return whole;
}

/// A parameter, with the rows of q and k still in the folder's order.
inline parameter_source find_in_turbomind(const tensor_file& tensors, const turbomind_config& c,
                                          std::string_view name) {
    for (const turbomind_linear& linear : turbomind_linears(c)) {
        if (name.find(linear.ours) == name.npos) continue;
        std::size_t layer = 0;
        std::from_chars(name.data() + std::string_view("model.layers.").size(), name.data() + name.size(), layer);
        if (name.ends_with(".bias")) return {join_turbomind_bias(tensors, c, layer, linear)};
        return source_of(join_turbomind_matrix(tensors, c, layer, linear));
    }
    return {tensors.at(turbomind_whole_name(name))};
}

}  // namespace weft::detail::inline WEFT_ISA
