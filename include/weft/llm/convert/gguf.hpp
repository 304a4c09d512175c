// Writes a model as GGUF, with the keys, names and shapes that llama.cpp looks for.
#pragma once

#include <weft/io/gguf_writer.hpp>
#include <weft/llm/convert/embedding.hpp>
#include <weft/llm/convert/gguf_factors.hpp>
#include <weft/text/tokenizer/files/gguf_vocabulary_writer.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// llama.cpp's number for a file that is mostly of one dtype. It is only shown to users.
inline std::uint32_t gguf_file_type(std::string_view dtype) {
    // clang-format off
    constexpr auto numbers = std::to_array<std::pair<std::string_view, std::uint32_t>>({
        {"f16", 1}, {"q4_0", 2}, {"q4_1", 3}, {"q8_0", 7}, {"q5_0", 8}, {"q5_1", 9}, {"q2_k", 10}, {"q3_k", 11},
        {"q4_k", 14}, {"q5_k", 16}, {"q6_k", 18}, {"iq2_xxs", 19}, {"iq2_xs", 20}, {"iq3_xxs", 23}, {"iq1_s", 24},
        {"iq4_nl", 25}, {"iq3_s", 26}, {"iq2_s", 29}, {"iq4_xs", 30}, {"iq1_m", 31}, {"bf16", 32}, {"tq1_0", 36},
        {"tq2_0", 37}, {"mxfp4", 38}, {"nvfp4", 39}, {"q1_0", 40}, {"q2_0", 41}, {"f8_e4m3", 42}});
    // clang-format on
    for (const auto& [name, number] : numbers)
        if (name == dtype) return number;
    return 0;
}

class gguf_conversion {
public:
    explicit gguf_conversion(conversion& job) : job_(job), model_(job.model), embedding_(job) {
        const auto settings = settings_in<gguf_settings_writer>(job, nn::dialect::gguf);
        architecture_ = settings->name.gguf;
        keys_ = std::move(settings->keys);
        setting_tensors_ = std::move(settings->tensors);
        std::vector<dialect_tensor> tensors = tensors_in(job, nn::dialect::gguf, settings->name);
        for (const dialect_tensor& tensor : tensors) names_.insert(tensor.name);
        for (dialect_tensor& tensor : tensors) add(std::move(tensor));
        keys_.set("general.file_type", gguf_file_type(job.main_dtype()));
        keys_.set("general.quantization_version", std::uint32_t{2});
        if (model_.file.gguf) copy_keys(*model_.file.gguf);
        if (!model_.embeds_vocabulary() || !job.options.tokenizer.empty()) set_vocabulary();
        embedding_.add_to_gguf(architecture_, keys_);
        if (job.kv.keys.empty()) return;
        keys_.set(gguf_key_scales, job.kv.keys);
        keys_.set(gguf_value_scales, job.kv.values);
    }

    void write() {
        if (!job_.begin()) return;
        std::vector<tensor_header> headers = job_.headers();
        auto place = headers.begin();
        for (const setting_tensor& one : setting_tensors_)
            place = headers.insert(place, {std::string(one.name), "f32", {one.values.size()}}) + 1;
        gguf_writer out(job_.output, headers, keys_);
        for (const setting_tensor& one : setting_tensors_) out.write(std::as_bytes(std::span(one.values)));
        for (const output_tensor& tensor : job_.tensors) job_.stream(tensor, [&](auto data) { out.write(data); });
        out.finish();
    }

private:
    void add(dialect_tensor tensor) {
        const bool as_asked = tensor.first().is_matrix && !tensor.in_f32;
        const dtype_entry* dtype = as_asked ? &job_.dtypes.usual(tensor.first()) : &built_in_dtype("f32");
        std::string factors_name = gguf_factors_name(tensor.name);
        std::vector<float> factors;
        if (!dtype->is_target && !names_.contains(factors_name)) factors = gguf_factors_of(tensor);
        if (!factors.empty()) dtype = &built_in_dtype(unscaled_dtype(dtype->name));
        for (output_part& part : tensor.parts) part.unscaled = !factors.empty();
        job_.add(std::move(tensor.name), std::move(tensor.shape), std::move(tensor.parts), *dtype);
        if (job_.tensors.back().parts.front().unscaled)
            setting_tensors_.push_back({*names_.insert(std::move(factors_name)).first, std::move(factors)});
    }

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
            const gguf_vocabulary_writer written(*words, model_.sizes.vocab, keys_);
            for (const std::string& sentence : written.notes) job_.note(sentence);
        } else {
            keys_.set("tokenizer.ggml.model", "none");
        }
    }

    conversion& job_;
    const source_model& model_;
    embedding_output embedding_;
    std::string architecture_;
    gguf_keys keys_;
    std::set<std::string> names_;                  // of the tensors
    std::vector<setting_tensor> setting_tensors_;  // and the matrices' factors
};

inline convert_report convert_to_gguf(const source_model& model, const std::filesystem::path& output,
                                      const convert_options& options) {
    conversion job(model, output, options, "gguf", &stored_dtype::gguf);
    gguf_conversion(job).write();
    return job.report;
}

}  // namespace weft::detail::inline WEFT_ISA
