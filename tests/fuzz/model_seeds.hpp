// A tiny, sound model in each format and dialect, as bundles.
#pragma once

#include "fuzz/bundle.hpp"

#include <weft/io/turbomind/turbomind.hpp>
#include <weft/llm/checkpoint/tensor_finder.hpp>
#include <weft/models/families.hpp>
#include <weft/models/llama.hpp>
#include <weft/models/rwkv.hpp>
#include "llm/gguf_names.hpp"

#include <string>
#include <utility>
#include <vector>

namespace weft::test::seeds {

using detail::message;
using extents = std::vector<std::size_t>;
using bundles = std::vector<std::string>;

/// By default its values are small and positive, in any dtype.
inline std::string tensor_line(std::string_view name, std::string_view dtype, const extents& sizes,
                               std::string_view fill = "3c3b3a3b3b3a") {
    std::string line = message("T ", name, ' ', dtype, ' ', fill);
    for (const std::size_t size : sizes) line += message(' ', size);
    return line + '\n';
}

template <class Model>
std::vector<std::pair<std::string, extents>> parameters_of(const typename Model::config_type& config) {
    std::vector<std::pair<std::string, extents>> all;
    Model(config).visit([&](std::string_view name, auto& member, split /*axis*/) {
        const auto sizes = member.shape();
        all.emplace_back(name, extents(sizes.begin(), sizes.end()));
    });
    return all;
}

// --- LLaMA

inline llama_config tiny_llama(std::size_t dim) {
    return {.dim = dim, .heads = 2, .kv_heads = 1, .ffn = dim, .vocab = 8};
}

inline std::string llama_json(std::size_t dim, std::string_view type, std::string_view more = "") {
    return bundle_part("config.json", message(R"({"model_type":")", type, R"(","hidden_size":)", dim,
                                              R"(,"intermediate_size":)", dim, R"(,"head_dim":)", dim / 2,
                                              R"(,"num_attention_heads":2,"num_key_value_heads":1,"vocab_size":8,)",
                                              R"("num_hidden_layers":1,"rms_norm_eps":1e-5)", more, '}'));
}

inline std::string llama_tensors(const llama_config& config, std::string_view dtype, bool gguf = false) {
    std::string lines;
    for (const auto& [name, sizes] : parameters_of<llama<>>(config))
        lines += tensor_line(gguf ? test::llama_gguf_name(name) : name, sizes.size() > 1 ? dtype : "f32", sizes);
    return lines;
}

enum class rwkv_dialect { authors, transformers, rwkv_cpp, llama_cpp };

inline std::string rwkv_name(rwkv_dialect dialect, const std::string& name) {
    if (dialect == rwkv_dialect::llama_cpp) return detail::rwkv_gguf_name(name);
    return dialect == rwkv_dialect::transformers ? detail::rwkv_transformers_name(name) : name;
}

inline std::string llama_keys(std::size_t dim, std::string_view family) {
    std::string lines = message("K general.architecture str ", family, '\n');
    for (const std::string& key :
         {message("embedding_length u64 ", dim), message("feed_forward_length u64 ", dim), message("block_count i32 1"),
          message("attention.head_count i32 2"), message("attention.head_count_kv i32 1"),
          message("context_length u64 64"), message("attention.layer_norm_rms_epsilon f32 1e-5")})
        lines += message("K ", family, '.', key, '\n');
    return lines;
}

/// With a feed-forward width of 32, and groups of 16 in act-order for GPTQ.
inline std::string packed_llama(std::size_t bits, bool awq) {
    std::string lines;
    for (const auto& [name, sizes] : parameters_of<llama<>>(tiny_llama(32))) {
        if (!name.ends_with("_proj.weight")) {
            lines += tensor_line(name, "f16", sizes);
            continue;
        }
        const std::string stem = name.substr(0, name.rfind('.') + 1);
        const std::size_t outputs = sizes[0], inputs = sizes[1], groups = awq ? 1 : 2, in_word = 32 / bits;
        lines += tensor_line(stem + "qweight", "i32",
                             awq ? extents{inputs, outputs / in_word} : extents{inputs / in_word, outputs});
        lines += tensor_line(stem + "qzeros", "i32", {groups, outputs / in_word}, "77");
        if (!awq) lines += tensor_line(stem + "g_idx", "i32", {inputs}, "0000000001000000");
        lines += tensor_line(stem + "scales", "f16", {groups, outputs});
    }
    return bundle_part("model.safetensors safetensors", lines);
}

/// The same with each matrix's tensors as `tensors(name, outputs, inputs)` gives them.
inline std::string scaled_llama(std::string (*tensors)(const std::string&, std::size_t, std::size_t)) {
    std::string lines;
    for (const auto& [name, sizes] : parameters_of<llama<>>(tiny_llama(32)))
        lines += name.ends_with("_proj.weight") ? tensors(name, sizes[0], sizes[1]) : tensor_line(name, "f16", sizes);
    return bundle_part("model.safetensors safetensors", lines);
}

inline std::string fp8_tensors(const std::string& name, std::size_t outputs, std::size_t inputs) {
    return tensor_line(name, "f8_e4m3", {outputs, inputs}, "38") +
           tensor_line(name + "_scale_inv", "f32", {outputs / 16, inputs / 32});
}

inline std::string mxfp4_tensors(const std::string& name, std::size_t outputs, std::size_t inputs) {
    return tensor_line(name + "_blocks", "u8", {outputs, inputs / 32, 16}, "1a") +
           tensor_line(name + "_scales", "u8", {outputs, inputs / 32}, "78");
}

inline std::string nvfp4_tensors(const std::string& name, std::size_t outputs, std::size_t inputs) {
    return tensor_line(name, "u8", {outputs, inputs / 2}, "1a") +
           tensor_line(name + "_scale", "f8_e4m3", {outputs, inputs / 16}, "38") +
           tensor_line(name + "_scale_2", "f32", {1});
}

inline std::string w4a16_tensors(const std::string& name, std::size_t outputs, std::size_t inputs) {
    const std::string shape = message(outputs == 16 ? "10" : "20", "00000020000000");
    return tensor_line(name + "_packed", "i32", {outputs, inputs / 8}) +
           tensor_line(name + "_shape", "i32", {2}, shape) + tensor_line(name + "_scale", "bf16", {outputs, 2}) +
           tensor_line(name + "_zero_point", "i32", {outputs / 8, 2}, "77");
}

inline bundles packed() {
    const auto config = [](std::string_view settings) {
        return llama_json(32, "llama", message(R"(,"quantization_config":)", settings));
    };
    const std::string decoded = bundle_part("weights", "f32");  // the fuzzer has no kernels for these dtypes
    return {config(R"({"quant_method":"gptq","bits":4,"group_size":16,"desc_act":true})") + packed_llama(4, false),
            config(R"({"quant_method":"fp8","weight_block_size":[16,32]})") + scaled_llama(fp8_tensors) + decoded,
            config(R"({"quant_method":"mxfp4"})") + scaled_llama(mxfp4_tensors) + decoded,
            config(R"({"quant_method":"modelopt"})") + scaled_llama(nvfp4_tensors) + decoded,
            config(R"({"quant_method":"compressed-tensors","config_groups":{"a":{"weights":{"group_size":16}}}})") +
                scaled_llama(w4a16_tensors),
            config(R"({"quant_method":"awq","bits":4,"group_size":32,"version":"gemm"})") + packed_llama(4, true),
            config(R"({"bits":4,"group_size":16,"checkpoint_format":"gptq_v2","dynamic":{"a":{}}})") +
                packed_llama(8, false) + bundle_part("weights", "q8_0"),
            llama_json(32, "llama") + packed_llama(4, false) +
                bundle_part("quantize_config.json", R"({"bits":4,"group_size":16,"meta":{"quantizer":"gptqmodel"}})")};
}

inline std::string turbomind_folder(const detail::turbomind_config& c) {
    std::string lines = tensor_line("tok_embeddings.weight", "f16", {c.vocab_size, c.width()}) +
                        tensor_line("output.weight", "f16", {c.vocab_size, c.width()}, "3a3b");
    for (const char* norm : {"norm.weight", "layers.0.attention_norm.weight", "layers.0.ffn_norm.weight"})
        lines += tensor_line(norm, "f16", {c.width()});
    for (std::size_t rank = 0; rank < c.tensor_para_size; ++rank) {
        for (const detail::turbomind_matrix& matrix : detail::turbomind_matrices(c)) {
            const auto add = [&](std::string_view part, std::string_view dtype, const extents& sizes) {
                lines += tensor_line(detail::turbomind_name(0, matrix.name, rank, part), dtype, sizes);
            };
            if (c.bits() == 0) {
                add("weight", "f16", {matrix.inputs, matrix.outputs});
            } else {
                add("qweight", "i32", {matrix.inputs * c.bits() / 32, matrix.outputs});
                add("scales", "f16", {matrix.outputs});
                add("zeros", "f16", {matrix.outputs});
            }
            if (matrix.has_bias) add("bias", "f16", {matrix.outputs});
        }
        if (c.int8_kv) lines += tensor_line(detail::turbomind_name(0, "past_kv_scale", rank, "weight"), "f32", {2});
    }
    return bundle_part("config.ini", detail::turbomind_config_text(c)) + bundle_part("tensors bare", lines);
}

inline bundles turbomind() {
    detail::turbomind_config c{
        .head_num = 2, .kv_head_num = 2, .size_per_head = 8, .inter_size = 16, .num_layer = 1, .vocab_size = 8};
    c.attn_bias = true;
    const std::string floats = turbomind_folder(c);
    c.weight_type = "int4", c.attn_bias = false, c.int8_kv = true, c.tensor_para_size = 2;
    return {floats, turbomind_folder(c)};
}

// --- RWKV

inline constexpr std::array rwkv_versions{rwkv_version::v4, rwkv_version::v5_1, rwkv_version::v5_2, rwkv_version::v6,
                                          rwkv_version::v7};

/// It has 8 tokens, heads of 4, a feed-forward width of `dim`, and a second layer in version 7, where that differs.
inline std::string rwkv_tensors(rwkv_version which, rwkv_dialect dialect, std::size_t dim = 8,
                                std::string_view dtype = "f32") {
    const rwkv_config config{which, dim, 4, dim, which == rwkv_version::v7 ? 2U : 1U, 8, 2, 2, 2, 2, 2};
    const bool inputs_first = dialect == rwkv_dialect::authors || dialect == rwkv_dialect::transformers;
    std::string lines;
    for (auto [name, sizes] : parameters_of<rwkv<>>(config)) {
        const bool low_rank = sizes.size() == 2 && !name.ends_with(".weight");
        if (low_rank && inputs_first) std::swap(sizes[0], sizes[1]);
        if (name.find("time_maa_w2.") != name.npos) {
            if (!name.ends_with('0')) continue;
            name.resize(name.size() - 2);
            sizes.insert(sizes.begin(), 5);
        }
        const bool decay = name.ends_with("time_decay");
        if (name.ends_with("r_k") || name.ends_with("time_faaaa") || (decay && which == rwkv_version::v5_2))
            sizes = {dim / 4, 4};
        const bool matrix = sizes.size() == 2 && name.ends_with(".weight");
        lines += tensor_line(rwkv_name(dialect, name), matrix ? dtype : "f32", sizes,
                             decay && which == rwkv_version::v4 ? "bc" : "3c3b3a3b3b3a");
    }
    return lines;
}

inline bundles rwkv_bin() {
    using rwkv_dialect::rwkv_cpp;
    bundles all{bundle_part("main bin", "K 8 32 1\n" + rwkv_tensors(rwkv_version::v6, rwkv_cpp, 32, "q4_0"))};
    for (const rwkv_version which : rwkv_versions)
        all.push_back(bundle_part(
            "main bin", message("K 8 8 ", which == rwkv_version::v7 ? 2 : 1, '\n', rwkv_tensors(which, rwkv_cpp))));
    return all;
}

// --- The other families, by their own tables

template <class Family>
typename Family::settings tiny_settings() {
    typename Family::settings s;
    static_cast<llama_config&>(s) = tiny_llama(8);
    return s;
}

template <class Family>
std::string family_tensors(const typename Family::settings& s, nn::dialect files) {
    std::map<std::string, extents> tensors;
    const auto add = [&](const nn::tensor_name& name, const auto& member, split /*axis*/) {
        const nn::stored_form& form = *std::ranges::find(name.forms, files, &nn::stored_form::in);
        const auto sizes = member.shape();
        tensors[form.name] = detail::shape_in_file(form, {sizes.begin(), sizes.end()});
    };
    detail::visit_names(typename Family::template model<nn::transformer_spec>(s), add);
    std::string lines;
    for (const auto& [name, sizes] : tensors) lines += tensor_line(name, "f32", sizes);
    return lines;
}

inline bundles other_families(nn::dialect files) {
    const auto bundle = [&](std::string_view type, std::string_view architecture, std::string_view json,
                            const std::string& keys, const std::string& tensors) {
        if (files == nn::dialect::gguf) return bundle_part("main gguf", llama_keys(8, architecture) + keys + tensors);
        return llama_json(8, type, json) + bundle_part("model.safetensors safetensors", tensors);
    };
    auto gemma = tiny_settings<gemma3_family>();
    gemma.qk_norm = true;
    auto granite = tiny_settings<granite_moe_family>();
    granite.experts.count = 3;
    auto bert = tiny_settings<bert_family>();
    bert.qkv_bias = bert.out_bias = bert.ffn_bias = true;
    bert.labels = 2;
    bert.context = 64;
    return {
        bundle("gemma3_text", "gemma3", R"(,"sliding_window":2,"final_logit_softcapping":3)",
               "K gemma3.attention.sliding_window u64 2\n", family_tensors<gemma3_family>(gemma, files)),
        bundle(
            "granitemoe", "granitemoe", R"(,"num_local_experts":3,"logits_scaling":2)",
            "K granitemoe.expert_count i32 3\nK granitemoe.expert_used_count i32 2\nK granitemoe.logit_scale f32 2\n",
            family_tensors<granite_moe_family>(granite, files)),
        bundle("bert", "bert", R"(,"max_position_embeddings":64,"id2label":{"0":"a"})",
               "K bert.attention.layer_norm_epsilon f32 1e-5\nK tokenizer.ggml.token_type_count i32 2\n",
               family_tensors<bert_family>(bert, files))};
}

inline bundles families() {
    bundles all = other_families(nn::dialect::transformers);
    for (std::string& one : other_families(nn::dialect::gguf)) all.push_back(std::move(one));
    return all;
}

// --- Containers of LLaMA and RWKV

inline bundles pth() {
    bundles all{llama_json(8, "llama") + bundle_part("pytorch_model.bin pth", llama_tensors(tiny_llama(8), "f16"))};
    for (const rwkv_version which : rwkv_versions)
        all.push_back(bundle_part("main pth", rwkv_tensors(which, rwkv_dialect::authors)));
    return all;
}

inline bundles safetensors() {
    const auto file = [](const std::string& lines) { return bundle_part("model.safetensors safetensors", lines); };
    const std::string plain = llama_tensors(tiny_llama(8), "f32");
    const std::size_t second_line = plain.find('\n') + 1;
    llama_config qwen = tiny_llama(32);
    qwen.qk_norm = qwen.qkv_bias = qwen.out_bias = qwen.tied_embeddings = true;
    return {llama_json(8, "llama",
                       R"(,"rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4},)"
                       R"("weft":{"kv_scales":{"keys":[0.5],"values":[0.5]}})") +
                file(plain),
            llama_json(8, "mistral", R"(,"sliding_window":2,"layer_types":["sliding_attention"])") +
                bundle_part("model.safetensors.index.json",
                            R"({"weight_map":{"model.embed_tokens.weight":"one","lm_head.weight":"two"}})") +
                bundle_part("one safetensors", plain.substr(0, second_line)) +
                bundle_part("two safetensors", plain.substr(second_line)),
            llama_json(32, "qwen3",
                       R"(,"attention_bias":true,"tie_word_embeddings":true,"use_sliding_window":true,)"
                       R"("rope_parameters":{"rope_type":"yarn","factor":4,"rope_theta":500,"beta_fast":32})") +
                file(llama_tensors(qwen, "f16")) + bundle_part("weights", "q4_0"),
            bundle_part("config.json", R"({"model_type":"rwkv","num_hidden_layers":1,"layer_norm_epsilon":1e-5})") +
                file(rwkv_tensors(rwkv_version::v4, rwkv_dialect::transformers))};
}

inline bundles gguf() {
    const auto rwkv_file = [](rwkv_version which, std::string_view family, int layers) {
        std::string lines = message("K general.architecture str ", family, '\n');
        for (const std::string& key : {message("embedding_length u64 8"), message("feed_forward_length u64 8"),
                                       message("wkv.head_size i32 4"), message("block_count i32 ", layers)})
            lines += message("K ", family, '.', key, '\n');
        return bundle_part("main gguf", lines + rwkv_tensors(which, rwkv_dialect::llama_cpp));
    };
    const auto part = [](int index, const std::string& lines) {
        return bundle_part(message("main-0000", index + 1, "-of-00002.gguf gguf"),
                           message("K split.no i32 ", index, "\nK split.count i32 2\n", lines));
    };
    const std::string plain = llama_tensors(tiny_llama(8), "f32", true);
    llama_config qwen = tiny_llama(32);
    qwen.qkv_bias = true;
    return {bundle_part("main gguf", llama_keys(8, "llama") + "K llama.attention.sliding_window u64 2\n" +
                                         "K weft.kv_scales.keys [f32 0.5\nK weft.kv_scales.values [f32 0.5\n" +
                                         tensor_line("rope_freqs.weight", "f32", {2}) + plain),
            bundle_part("main gguf", llama_keys(32, "qwen2") + "K qwen2.rope.scaling.type str yarn\n" +
                                         "K qwen2.rope.scaling.factor f32 4\n" + llama_tensors(qwen, "q8_0", true)),
            part(0, llama_keys(8, "llama") + "K split.tensors.count i32 12\n") + part(1, plain),
            rwkv_file(rwkv_version::v6, "rwkv6", 1), rwkv_file(rwkv_version::v7, "rwkv7", 2)};
}

}  // namespace weft::test::seeds
