// Writes a model as GGUF, with the keys, names and shapes that llama.cpp looks for.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/llm/convert/rwkv_layout.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// llama.cpp's number for a file that is mostly of one dtype. It is only shown to users.
inline std::uint32_t gguf_file_type(std::string_view dtype) {
    constexpr auto numbers = std::to_array<std::pair<std::string_view, std::uint32_t>>({{"f16", 1},
                                                                                        {"q4_0", 2},
                                                                                        {"q4_1", 3},
                                                                                        {"q8_0", 7},
                                                                                        {"q5_0", 8},
                                                                                        {"q5_1", 9},
                                                                                        {"q2_k", 10},
                                                                                        {"q3_k", 11},
                                                                                        {"q4_k", 14},
                                                                                        {"q5_k", 16},
                                                                                        {"q6_k", 18},
                                                                                        {"iq4_nl", 25},
                                                                                        {"iq4_xs", 30},
                                                                                        {"bf16", 32}});
    for (const auto& [name, number] : numbers)
        if (name == dtype) return number;
    return 0;
}

class gguf_conversion {
public:
    explicit gguf_conversion(conversion& job) : job_(job), model_(job.model) {
        if (model_.llama_settings)
            plan_llama(*model_.llama_settings);
        else
            plan_rwkv(*model_.rwkv_settings);
        set_size("vocab_size", model_.vocab);
        set_size("block_count", model_.layers);
        keys_.set("general.file_type", gguf_file_type(job.main_dtype()));
        keys_.set("general.quantization_version", std::uint32_t{2});
        if (model_.file.gguf) copy_keys(*model_.file.gguf);
        if (!model_.embeds_vocabulary() || !job.options.tokenizer.empty()) set_vocabulary();
        if (!job.kv.keys.empty()) keys_.set(gguf_key_scales, job.kv.keys), keys_.set(gguf_value_scales, job.kv.values);
    }

    void write() {
        if (!job_.begin()) return;
        std::vector<tensor_header> headers = job_.headers();
        if (!divisors_.empty())
            headers.insert(headers.begin(), {std::string(gguf_rope_divisors), "f32", {divisors_.size()}});
        gguf_writer out(job_.output, headers, keys_);
        out.write(std::as_bytes(std::span(divisors_)));
        for (const output_tensor& tensor : job_.tensors) job_.stream(tensor, [&](auto data) { out.write(data); });
        out.finish();
    }

private:
    void set_architecture(std::string_view name) {
        architecture_ = name;
        keys_.set("general.architecture", name);
    }
    void set_size(std::string_view key, std::size_t value) {
        keys_.set(message(architecture_, '.', key), static_cast<std::uint32_t>(value));
    }
    void set_real(std::string_view key, float value) { keys_.set(message(architecture_, '.', key), value); }

    /// The name, the licence and the tokenizer stay byte for byte, even a tokenizer that weft cannot run.
    void copy_keys(const gguf_metadata& from) {
        for (const std::string_view key : from.keys()) {
            const bool stale = key.starts_with(architecture_ + '.') || key.starts_with("split.") ||
                               key.starts_with("quantize.") || key == "general.alignment" ||
                               key == "general.file_type" ||
                               (key.starts_with("tokenizer.") && !job_.options.tokenizer.empty());
            if (!stale) keys_.copy(from, key);
        }
    }

    void set_vocabulary() {
        if (const auto words = job_.words()) {
            const gguf_vocabulary_writer written(*words, model_.vocab, keys_);
            for (const std::string& sentence : written.notes) job_.note(sentence);
        } else {
            keys_.set("tokenizer.ggml.model", "none");
        }
    }

    void plan_llama(const llama_config& c) {
        const std::string family = model_.file.architecture();
        set_architecture(family == "mistral" || family == "ministral" ? "llama" : family);
        if (architecture_ != "llama" && (c.out_bias || c.ffn_bias))
            job_.refuse("llama.cpp's ", family, " has no bias after attention or in the feed-forward network");
        if (architecture_ == "qwen2" && c.heads * c.head_size != c.dim)
            job_.refuse("llama.cpp's qwen2 needs the heads to be as wide as the model, ", c.dim, ", not ",
                        c.heads * c.head_size);
        set_size("context_length", c.context);
        set_size("embedding_length", c.dim);
        set_size("feed_forward_length", c.ffn);
        set_size("attention.head_count", c.heads);
        set_size("attention.head_count_kv", c.kv_heads);
        for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"})
            set_size(key, c.head_size);
        set_real("attention.layer_norm_rms_epsilon", c.eps);
        set_window(c);
        set_rope(c);

        for (const source_parameter& p : model_.parameters) {
            output_part part{&p};
            if (architecture_ == "llama" && is_rotated(p.name))
                part.own_row = [size = c.head_size](std::size_t row) { return unpaired_row(row, size); };
            add(llama_gguf_name(p.name), p.shape(), {part});
        }
    }

    void set_window(const llama_config& c) {
        if (std::ranges::all_of(c.windows, [&](std::size_t size) { return size == 0 || size >= c.context; })) return;
        if (architecture_ != "llama" || std::ranges::count(c.windows, c.windows.front()) != std::ssize(c.windows))
            job_.refuse("it has no key for a sliding window in Qwen, or in only some layers");
        set_size("attention.sliding_window", c.windows.front());
        job_.note("llama.cpp ignores the sliding window, so its logits will differ after ", c.windows.front(),
                  " tokens");
    }

    void set_rope(const llama_config& c) {
        const rope_config& rope = c.rope;
        const std::vector<float> stretched =
            naming_file(model_.file.path, [&] { return rope.frequencies(c.head_size); });
        set_real("rope.freq_base", rope.theta);
        divisors_ = rope.divisors;
        if (rope.scaling == rope_scaling::llama3) {
            divisors_ = rope_config{.theta = rope.theta}.frequencies(c.head_size);
            for (std::size_t i = 0; i < divisors_.size(); ++i) divisors_[i] /= stretched[i];
        } else if (rope.scaling != rope_scaling::none) {
            keys_.set(architecture_ + ".rope.scaling.type", rope.scaling == rope_scaling::yarn ? "yarn" : "linear");
            set_real("rope.scaling.factor", rope.factor);
            if (rope.scaling == rope_scaling::yarn) set_yarn(rope, c.head_size);
        }
        if (!divisors_.empty() && architecture_ != "llama")
            job_.refuse("llama.cpp's ", architecture_, " has no llama3 scaling of RoPE");
    }

    /// llama.cpp multiplies its own scale by attn_factor, and reads no key for the ramp.
    void set_yarn(const rope_config& rope, std::size_t head_size) {
        set_size("rope.scaling.original_context_length", rope.original_context);
        const rope_config usual{.theta = rope.theta,
                                .scaling = rope_scaling::yarn,
                                .factor = rope.factor,
                                .original_context = rope.original_context};
        if (rope.scale() != usual.scale()) set_real("rope.scaling.attn_factor", rope.scale() / usual.scale());
        const std::vector<float> wanted = rope.frequencies(head_size);
        if (wanted == usual.frequencies(head_size)) return;
        if (architecture_ != "llama")
            job_.refuse("llama.cpp's ", architecture_, " runs YaRN only with beta_fast 32, beta_slow 1 and truncate");
        divisors_ = usual.frequencies(head_size);
        for (std::size_t i = 0; i < divisors_.size(); ++i) divisors_[i] /= wanted[i];
        if (!rope.divisors.empty()) return;
        keys_.set(gguf_ramp_beta_fast, rope.beta_fast);
        keys_.set(gguf_ramp_beta_slow, rope.beta_slow);
        keys_.set(gguf_ramp_truncate, rope.truncate);
    }

    void plan_rwkv(const rwkv_config& c) {
        if (c.version < rwkv_version::v6)
            job_.refuse("llama.cpp runs RWKV 6 and 7, and this is version ", name_of(c.version),
                        "; rwkv.cpp's format and safetensors hold it");
        if (c.version == rwkv_version::v7 && c.head_size % 64 != 0)
            job_.note(
                "llama.cpp's vector kernel for RWKV 7 can crash unless heads are a multiple of 64 wide, and these are ",
                c.head_size);
        set_rwkv_keys(c);
        for (rwkv_output& tensor : rwkv_outputs(job_, {.fused_mixes = "lerp_fused", .rescales = true})) {
            if (tensor.name.ends_with(".lerp_fused")) tensor.shape = {tensor.parts.size(), 1, 1, c.dim};
            if (tensor.name.ends_with(".time_faaaa")) tensor.shape = {c.dim / c.head_size, c.head_size};
            add(rwkv_stored_name(rwkv_dialect::llama_cpp, tensor.name), tensor.shape, tensor.parts);
            // Layer 0 blends no values, but llama.cpp wants the tensors for it, in the shapes of a0, a1 and a2.
            if (tensor.name.starts_with("blocks.0.att.a"))
                add(message("blk.0.time_mix_v", tensor.name.back(), ".weight"), tensor.shape, tensor.parts);
        }
    }

    void set_rwkv_keys(const rwkv_config& c) {
        set_architecture(c.version == rwkv_version::v6 ? "rwkv6" : "rwkv7");
        set_size("context_length", std::size_t{1} << 20);  // llama.cpp needs these two, though they mean nothing here
        set_size("attention.head_count", 0);
        set_size("embedding_length", c.dim);
        set_size("feed_forward_length", c.ffn);
        set_size("wkv.head_size", c.head_size);
        set_real("attention.layer_norm_epsilon", c.eps);
        if (c.version == rwkv_version::v6) {
            set_size("time_mix_extra_dim", c.mix_rank);
            set_size("time_decay_extra_dim", c.decay_rank);
            set_size("rescale_every_n_layers", c.rescale_every);
        } else {
            set_size("attention.decay_lora_rank", c.decay_rank);
            set_size("attention.iclr_lora_rank", c.rate_rank);
            set_size("attention.value_residual_mix_lora_rank", c.value_rank);
            set_size("attention.gate_lora_rank", c.gate_rank);
        }
    }

    void add(std::string name, std::vector<std::size_t> extents, std::vector<output_part> parts) {
        const source_parameter& first = *parts.front().parameter;
        job_.add(std::move(name), std::move(extents), std::move(parts),
                 first.is_matrix ? job_.dtypes.usual(first) : built_in_dtype("f32"));
    }

    conversion& job_;
    const source_model& model_;
    std::string architecture_;
    gguf_keys keys_;
    std::vector<float> divisors_;
};

inline convert_report convert_to_gguf(const source_model& model, const std::filesystem::path& output,
                                      const convert_options& options) {
    conversion job(model, output, options, "gguf", &stored_dtype::gguf);
    gguf_conversion(job).write();
    return job.report;
}

}  // namespace weft::detail::inline WEFT_ISA
