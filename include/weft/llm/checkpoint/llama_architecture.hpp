// Joins LLaMA-family checkpoints to `llama`.
#pragma once

#include <weft/llm/checkpoint/architecture.hpp>
#include <weft/llm/checkpoint/cache_scales.hpp>
#include <weft/llm/checkpoint/folder_names.hpp>
#include <weft/llm/checkpoint/llama_gguf.hpp>
#include <weft/llm/checkpoint/llama_json.hpp>
#include <weft/llm/checkpoint/llama_turbomind.hpp>
#include <weft/llm/checkpoint/tensors/packed_checkpoint.hpp>
#include <weft/models/llama.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace weft::detail {
inline namespace WEFT_ISA {

inline constexpr std::string_view llama_embedding = "model.embed_tokens.weight", llama_head = "lm_head.weight";
inline constexpr folder_names llama_folder_names{"model.", "layers.", {"embed_tokens.", "norm.", "lm_head."}};

/// Compares a piece at a time, so that neither tensor stays in memory.
inline bool same_values(const stored_tensor& a, const stored_tensor& b) {
    constexpr std::size_t piece_bytes = std::size_t{2} << 20;
    if (a.dtype != b.dtype || a.shape != b.shape) return false;
    for (std::size_t at = 0; at < a.bytes.size(); at += piece_bytes) {
        const std::size_t size = std::min(piece_bytes, a.bytes.size() - at);
        if (std::memcmp(a.bytes.data() + at, b.bytes.data() + at, size) != 0) return false;
        a.release(a.bytes.first(at + size));
        b.release(b.bytes.first(at + size));
    }
    return true;
}

/// The layers' vectors are allocated when the model is made, and each is no longer than a side of these matrices.
inline void check_llama_sizes(const tensor_file& tensors, const load_plan<llama_config>& plan) {
    const llama_config& c = plan.config;
    const auto check = [&](std::string_view parameter, std::size_t rows) {
        check_stored_shape(plan.parameters.find(tensors, parameter).tensor, std::array{rows, c.dim});
    };
    for (std::size_t layer = 0; layer < c.layers; ++layer) {
        check(message("model.layers.", layer, ".self_attn.q_proj.weight"), c.heads * c.head_size);
        check(message("model.layers.", layer, ".mlp.up_proj.weight"), c.ffn);
    }
}

/// GGUF's llama and TurboMind turn neighbouring rows of q and k together: their row 2i + j of a head is transformers'
/// row i + j * size / 2. These give their row for transformers', and the reverse.
constexpr std::size_t paired_row(std::size_t row, std::size_t size) {
    const std::size_t within = row % size;
    return row - within + within % (size / 2) * 2 + within / (size / 2);
}
constexpr std::size_t unpaired_row(std::size_t row, std::size_t size) {
    const std::size_t within = row % size;
    return row - within + within / 2 + within % 2 * (size / 2);
}
constexpr bool is_rotated(std::string_view parameter) {
    return parameter.find(".q_proj.") != parameter.npos || parameter.find(".k_proj.") != parameter.npos;
}

inline llama_config read_llama_config(const checkpoint& file) {
    const llama_config c = file.gguf        ? read_llama_gguf(file)
                           : file.turbomind ? read_llama_turbomind(file.tensors, *file.turbomind)
                                            : read_llama_json(*file.config);
    return naming_file(file.settings_path(), [&] { return c.checked(); });
}

inline load_plan<llama_config> plan_llama(const checkpoint& file) {
    const bool gguf = file.gguf.has_value();
    const std::optional<turbomind_config> turbomind = file.turbomind;
    const bool folder = !gguf && !turbomind;
    const std::optional<packed_settings> packed = packed_settings_of(file);
    const auto stored_name = [=](const tensor_file& tensors, std::string_view name) {
        if (folder) return llama_folder_names.stored(tensors, name);
        return gguf ? llama_gguf_name(name) : llama_turbomind_name(name);
    };
    llama_config c = read_llama_config(file);

    // A tied file may hold either matrix or both. As in transformers, a head that differs is used.
    const std::string embedding_name = stored_name(file.tensors, llama_embedding);
    const std::string head_name = stored_name(file.tensors, llama_head);
    const stored_tensor* embedding = file.tensors.find(embedding_name);
    const stored_tensor* head = file.tensors.find(head_name);
    if (embedding != nullptr && head != nullptr)
        c.tied_embeddings = c.tied_embeddings && same_values(*embedding, *head);
    if (packed && find_packed_matrix(file.tensors, head_name, *packed)) c.tied_embeddings = false;
    const bool head_alone = c.tied_embeddings && embedding == nullptr && head != nullptr;

    const auto locate = [=](const tensor_file& tensors, std::string_view name) -> parameter_source {
        if (turbomind) return find_in_turbomind(tensors, *turbomind, name);
        const std::string stored = head_alone && name == llama_embedding ? head_name : stored_name(tensors, name);
        if (gguf) return {find_in_llama_gguf(tensors, c, stored)};
        if (auto matrix = packed ? find_packed_matrix(tensors, stored, *packed) : std::nullopt)
            return source_of(*std::move(matrix));
        return {tensors.at(stored)};
    };
    const bool paired = turbomind || (gguf && file.architecture() == "llama");
    const auto find = [=, size = c.head_size](const tensor_file& tensors, std::string_view name) {
        parameter_source source = locate(tensors, name);
        if (paired && is_rotated(name)) source.stored_row = [size](std::size_t row) { return paired_row(row, size); };
        return source;
    };
    // Older checkpoints hold frequencies that follow from the config. A TurboMind folder has refused its own strays.
    const std::set<std::string> biases = packed ? unused_biases(file.tensors) : std::set<std::string>();
    const auto ignore = [=, layers = c.layers](std::string_view name) {
        if (turbomind || name == head_name) return true;
        if (gguf) return name == gguf_rope_divisors;
        return name.ends_with(".inv_freq") || biases.contains(std::string(name)) ||
               llama_folder_names.is_outside(name, layers);
    };
    load_plan<llama_config> plan{c, {find, ignore}};
    plan.vital = {embedding_name, stored_name(file.tensors, "model.norm.weight"), head_name};
    if (folder) plan.notes = llama_folder_names.notes(file.tensors, c.layers);
    check_llama_sizes(file.tensors, plan);
    // Only now, since they take memory for each head of each layer that the config claims.
    if (!turbomind) plan.config.cache_scales = recorded_cache_scales(file, c);
    return plan;
}

}  // namespace WEFT_ISA

template <class Spec>
struct architecture<llama<Spec>> {
    static constexpr std::string_view names = "llama, mistral, ministral, qwen2, qwen3";
    static constexpr std::string_view embedding = llama_embedding, head = llama_head;

    static bool recognises(const checkpoint& file) {
        const std::string type = file.architecture();
        if (type == "mistral" || type == "ministral") return !file.gguf;
        return type == "llama" || type == "qwen2" || type == "qwen3";
    }
    static load_plan<llama_config> plan(const checkpoint& file) { return plan_llama(file); }
    static std::string name(const checkpoint& file, const llama_config& /*config*/) { return file.architecture(); }
    static setting_list settings(const llama_config& c) {
        return {{"layers", c.layers},       {"dim", c.dim}, {"heads", c.heads}, {"kv_heads", c.kv_heads},
                {"head_size", c.head_size}, {"ffn", c.ffn}, {"vocab", c.vocab}, {"context", c.context}};
    }
};

}  // namespace weft::detail
