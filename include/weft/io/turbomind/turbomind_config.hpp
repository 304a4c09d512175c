// Reads and writes the config.ini of a TurboMind folder.
#pragma once

#include <weft/io/turbomind/ini.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>

namespace weft::detail {

/// The keys of a config.ini that say what its model is, under their own names.
struct turbomind_config {
    std::string model_name = "llama";
    std::size_t head_num = 0, kv_head_num = 0, size_per_head = 0, inter_size = 0, num_layer = 0, vocab_size = 0;
    std::size_t session_len = 2048;
    float norm_eps = 1e-6F, rope_theta = 10000;
    std::int32_t start_id = 1, end_id = 2;
    std::string weight_type = "fp16";  ///< fp16, fp32, int8 or int4
    bool attn_bias = false;
    bool int8_kv = false;  ///< the bit of value 4 in quant_policy
    std::size_t tensor_para_size = 1;

    [[nodiscard]] std::size_t width() const { return head_num * size_per_head; }
    /// Of a code, or 0 for float weights.
    [[nodiscard]] std::size_t bits() const { return weight_type == "int8" ? 8 : weight_type == "int4" ? 4 : 0; }
};

/// The folder that holds config.ini, if `path` is that file, that folder or the workspace around it.
inline std::optional<std::filesystem::path> turbomind_weights_folder(const std::filesystem::path& path) {
    if (path.filename() == "config.ini" && is_present(path)) return folder_of(path);
    for (const std::filesystem::path& folder : {path, path / "triton_models" / "weights"})
        if (is_present(folder / "config.json") || is_present(folder / "model.safetensors")
                ? is_present(folder / "config.ini") && is_present(folder / "tok_embeddings.weight")
                : is_present(folder / "config.ini") || is_present(folder / "tok_embeddings.weight"))
            return folder;
    return std::nullopt;
}

/// Why a model of these sizes cannot be split evenly or packed into words, or "" if it can.
inline std::string turbomind_misfit(const turbomind_config& c) {
    const std::size_t ranks = c.tensor_para_size;
    using named_size = std::pair<std::string_view, std::size_t>;
    for (const auto& [what, count] :
         {named_size{"query heads", c.head_num}, {"KV heads", c.kv_head_num}, {"feed-forward rows", c.inter_size}})
        if (count % ranks != 0) return message("its ", count, ' ', what, " do not divide among ", ranks, " ranks");
    for (const std::size_t inputs : {c.width() / ranks, c.inter_size / ranks})
        if (inputs * c.bits() % 32 != 0)
            return message(c.weight_type, " packs ", 32 / c.bits(), " inputs into a word, but a rank has a matrix of ",
                           inputs);
    return "";
}

/// Refuses the keys that change the model in a way that weft lacks. Others, such as those for serving, are harmless.
inline void refuse_unsupported_keys(const ini_section& ini, const turbomind_config& c) {
    if (ini.whole_number("rotary_embedding", 0, limits::turbomind_size) != c.size_per_head)
        ini.refuse<unsupported_error>("rotary_embedding", "only size_per_head, ", c.size_per_head, ", is supported");
    if (ini.number("group_size", 0) != 0 && c.bits() > 0)
        ini.refuse<unsupported_error>(
            "group_size",
            "lmdeploy's later, GPU-ordered int4 is not supported; open the AWQ checkpoint that it was made from");
    for (const std::string_view key : {"prefix_cache_len", "rope_scaling_factor"})
        if (ini.number(key, 0) != 0) ini.refuse<unsupported_error>(key, "only 0 is supported");
    for (const std::string_view key : {"use_dynamic_ntk", "use_logn_attn"})
        if (ini.flag(key)) ini.refuse<unsupported_error>(key, "only 0 is supported");
    if (ini.whole_number("quant_policy", 0, limits::turbomind_size, 0) > 7)
        ini.refuse<unsupported_error>("quant_policy", "only 0, or 4 for an int8 KV cache, is supported");
}

/// tensor_para_size is 0 if the file does not say. Throws file_error or unsupported_error.
inline turbomind_config read_turbomind_config(const std::filesystem::path& path) {
    const ini_section ini(path, "llama");
    constexpr std::size_t most = limits::turbomind_size;
    const auto positive = [&](std::string_view key, std::optional<double> fallback) {
        const double value = ini.number(key, fallback);
        if (value < 0 || value > std::numeric_limits<float>::max())
            ini.refuse(key, "must be a float that is not negative");
        return static_cast<float>(value);
    };
    turbomind_config c;
    c.model_name = ini.text("model_name");
    c.head_num = ini.whole_number("head_num", 1, most);
    c.kv_head_num = ini.whole_number("kv_head_num", 0, c.head_num, 0);
    if (c.kv_head_num == 0) c.kv_head_num = c.head_num;
    if (c.head_num % c.kv_head_num != 0) ini.refuse("kv_head_num", "must divide head_num, ", c.head_num);
    c.size_per_head = ini.whole_number("size_per_head", 1, most / c.head_num);
    c.inter_size = ini.whole_number("inter_size", 1, most);
    c.num_layer = ini.whole_number("num_layer", 1, most_layers);
    c.vocab_size = ini.whole_number("vocab_size", 1, most);
    for (const std::string_view key : {"max_position_embeddings", "session_len"})  // the later one wins
        if (const std::size_t length = ini.whole_number(key, 0, most_context, 0); length > 0) c.session_len = length;
    c.norm_eps = positive("norm_eps", std::nullopt);
    c.rope_theta = positive("rope_theta", c.rope_theta);
    const auto id = [&](std::string_view key) {  // SentencePiece gives -1 for a token that it lacks
        return ini.number(key) == -1 ? -1 : static_cast<std::int32_t>(ini.whole_number(key, 0, most));
    };
    c.start_id = id("start_id");
    c.end_id = id("end_id");
    c.weight_type = lower_case(ini.text("weight_type"));
    if (c.bits() == 0 && c.weight_type != "fp16" && c.weight_type != "fp32")
        ini.refuse<unsupported_error>("weight_type", "must be fp16, fp32, int8 or int4");
    c.attn_bias = ini.flag("attn_bias");
    c.int8_kv = (ini.whole_number("quant_policy", 0, most, 0) & 4) != 0;
    c.tensor_para_size = ini.whole_number("tensor_para_size", 1, limits::shards, 0);
    refuse_unsupported_keys(ini, c);
    return c;
}

/// The serving keys have the values that lmdeploy's own converter gives them.
inline std::string turbomind_config_text(const turbomind_config& c) {
    std::string text = "[llama]\n";
    const auto add = [&](std::string_view key, const auto& value) { text += message(key, " = ", value, '\n'); };
    add("model_name", c.model_name);
    add("head_num", c.head_num);
    add("kv_head_num", c.kv_head_num);
    add("size_per_head", c.size_per_head);
    add("vocab_size", c.vocab_size);
    add("num_layer", c.num_layer);
    add("rotary_embedding", c.size_per_head);
    add("rope_theta", c.rope_theta);
    add("inter_size", c.inter_size);
    add("norm_eps", c.norm_eps);
    add("attn_bias", c.attn_bias ? 1 : 0);
    add("start_id", c.start_id);
    add("end_id", c.end_id);
    add("weight_type", c.weight_type);
    add("session_len", c.session_len);
    add("quant_policy", c.int8_kv ? 4 : 0);
    add("tensor_para_size", c.tensor_para_size);
    return text + "max_batch_size = 32\nmax_context_token_num = 4\nstep_length = 1\ncache_max_entry_count = 48\n" +
           "cache_chunk_size = 1\nuse_context_fmha = 1\n";
}

}  // namespace weft::detail
