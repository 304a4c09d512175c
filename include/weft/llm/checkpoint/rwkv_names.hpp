// What each kind of RWKV file calls the parameters of `rwkv`.
#pragma once

#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/folder_names.hpp>
#include <weft/llm/checkpoint/respelling.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

/// Whose conventions a file follows. rwkv.cpp keeps the authors' names, and transformers keeps their shapes.
enum class rwkv_dialect { authors, transformers, rwkv_cpp, llama_cpp };

inline constexpr folder_names rwkv_folder_names{"rwkv.", "blocks.", {"embeddings.", "ln_out.", "head."}};

/// Nothing if the checkpoint is not RWKV.
inline std::optional<rwkv_dialect> rwkv_dialect_of(const checkpoint& file) {
    if (file.format == file_format::rwkv_bin) return rwkv_dialect::rwkv_cpp;
    if (file.gguf) {
        if (file.architecture() == "rwkv6" || file.architecture() == "rwkv7") return rwkv_dialect::llama_cpp;
        return std::nullopt;
    }
    const auto has_prefix = [&](std::string_view prefix) {
        return std::ranges::any_of(file.tensors.tensors(),
                                   [&](const auto& one) { return one.name.starts_with(prefix); });
    };
    if (has_prefix("blocks.0.att.")) return rwkv_dialect::authors;
    if (file.architecture() == "rwkv" || (!file.config && has_prefix("rwkv.blocks.")))
        return rwkv_dialect::transformers;
    return std::nullopt;
}

/// A dialect's name for the tensor that the authors call `name`.
inline std::string rwkv_stored_name(rwkv_dialect dialect, std::string_view name) {
    if (dialect == rwkv_dialect::transformers && name != "head.weight") {
        static constexpr auto spellings = std::to_array<respelling>({
            {"emb.", "embeddings."},
            {"ln0", "pre_ln"},
            {"att.", "attention."},
            {"ffn.", "feed_forward."},
            {"time_mix_k", "time_mix_key"},
            {"time_mix_v", "time_mix_value"},
            {"time_mix_r", "time_mix_receptance"},
        });
        return "rwkv." + respelled(name, spellings);
    }
    if (dialect == rwkv_dialect::llama_cpp) {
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
    return std::string(name);
}

/// A checkpoint's tensors, looked up by the authors' names. The checkpoint must outlive it.
struct rwkv_tensors {
    const tensor_file* file;
    rwkv_dialect dialect;

    [[nodiscard]] std::string stored_name(std::string_view name) const {
        const std::string usual = rwkv_stored_name(dialect, name);
        return dialect == rwkv_dialect::transformers ? rwkv_folder_names.stored(*file, usual) : usual;
    }
    [[nodiscard]] const stored_tensor* find(std::string_view name) const { return file->find(stored_name(name)); }
    [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
    /// Throws file_error if it is missing.
    [[nodiscard]] const stored_tensor& at(std::string_view name) const {
        if (dialect == rwkv_dialect::rwkv_cpp && !has(name))  // the format has no count of tensors
            fail<file_error>(file->path(), ": may be a half-finished download: ", tensor_field(name), " is missing");
        return file->at(stored_name(name));
    }
    /// Whether its low-rank matrices are [inputs, outputs].
    [[nodiscard]] bool inputs_first() const {
        return dialect == rwkv_dialect::authors || dialect == rwkv_dialect::transformers;
    }
};

}  // namespace weft::detail
