// Writes RWKV as rwkv.cpp's .bin, with the shapes and dtypes that its own converter and quantiser give.
#pragma once

#include <weft/io/rwkv_bin.hpp>
#include <weft/llm/convert/rwkv_layout.hpp>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

/// Whether rwkv.cpp's quantiser converts the tensor: any matrix but the embedding, the head and version 7's small ones.
inline bool rwkv_cpp_quantises(std::string_view name, std::size_t rank) {
    if (rank != 2 || name == "emb.weight" || name == "head.weight") return false;
    for (const char* kept : {"w1", "w2", "a1", "a2", "v1", "v2", "g1", "g2", "r_k"})
        if (name.ends_with(message(".att.", kept))) return false;
    return true;
}

inline const dtype_entry& rwkv_bin_dtype_for(const rwkv_output& tensor, const dtype_entry* general) {
    const dtype_entry& stored = *tensor.first().stored;
    const bool quantises = general != nullptr && general->block_values > 1;
    if (quantises && tensor.first().is_matrix && rwkv_cpp_quantises(tensor.name, tensor.shape.size())) return *general;
    const bool as_stored = general == nullptr && stored.block_values > 1 && tensor.shape.size() == 2;
    if (!tensor.first().is_matrix || (tensor.name.find(".time_") != tensor.name.npos && !as_stored))
        return built_in_dtype("f32");
    return general == nullptr || quantises ? stored : *general;
}

/// rwkv.cpp takes the exponentials of versions 4 and 5 once, when it converts.
inline float (*rwkv_bin_change(rwkv_version version, std::string_view name))(float) {
    if (version == rwkv_version::v4 && name.ends_with(".time_decay")) return [](float w) { return -std::exp(w); };
    if (version == rwkv_version::v4 || version >= rwkv_version::v6) return nullptr;
    if (name.ends_with(".time_decay")) return [](float w) { return std::exp(-std::exp(w)); };
    if (name.ends_with(".time_first")) return [](float u) { return std::exp(u); };
    return nullptr;
}

inline std::vector<std::size_t> rwkv_bin_shape(const rwkv_config& c, const rwkv_output& tensor) {
    const std::string_view name = tensor.name;
    const std::size_t heads = c.dim / c.head_size;
    if (c.version == rwkv_version::v4 || tensor.first().is_matrix || name.ends_with(".weight") ||
        name.ends_with(".bias"))
        return tensor.shape;
    if (name.ends_with(".r_k")) return {heads, c.head_size};
    if (c.version == rwkv_version::v7) return {tensor.parts.size(), 1, c.dim};
    if (name.ends_with(".time_decay") || name.ends_with(".time_first") || name.ends_with(".time_faaaa"))
        return {heads, tensor.shape.front() / heads, 1};
    return tensor.shape;
}

inline convert_report convert_to_rwkv_bin(const source_model& model, const std::filesystem::path& output,
                                          const convert_options& options) {
    conversion job(model, output, options, "rwkv.cpp", &stored_dtype::rwkv_bin);
    if (!model.rwkv_settings) job.refuse("that format is for RWKV, and this is ", model.file.architecture());
    if (!options.tokenizer.empty()) job.refuse("that format holds no tokenizer, so leave out the `tokenizer` option");
    if (model.embeds_vocabulary()) job.note("rwkv.cpp's format holds no tokenizer, so the model's is left out");
    const rwkv_config& c = *model.rwkv_settings;
    rwkv_conventions conventions{.fused_mixes = c.version == rwkv_version::v7 ? "x_rwkvag" : ""};
    if (c.version == rwkv_version::v5_1 || c.version == rwkv_version::v5_2) conventions.group_eps = 1e-5F;

    std::deque<source_parameter> unchanged;
    for (rwkv_output& tensor : rwkv_outputs(job, conventions)) {
        if (const auto change = rwkv_bin_change(c.version, tensor.name)) {
            const source_parameter& p = tensor.first();
            if (model.file.format == file_format::rwkv_bin && element_count(p.source.tensor.shape) == p.columns) {
                unchanged.emplace_back(p).source.edit = nullptr;  // a logarithm and back could move the last bit
                tensor.parts = {{&unchanged.back()}};
            } else {
                tensor.parts.front().change = change;
            }
        }
        job.add(tensor.name, rwkv_bin_shape(c, tensor), tensor.parts, rwkv_bin_dtype_for(tensor, job.dtypes.general()));
    }
    // rwkv.cpp's tools keep the input's order, so this gives their very files.
    std::ranges::stable_sort(job.tensors, {}, [&](const output_tensor& tensor) {
        return model.file.tensors.find(tensor.parts.front().parameter->source.tensor.name);
    });
    if (!job.begin()) return job.report;

    rwkv_bin_writer out(output, {c.vocab, c.dim, c.layers, std::string(job.main_dtype())});
    for (const output_tensor& tensor : job.tensors) {
        out.begin(tensor.header);
        job.stream(tensor, [&](auto data) { out.write(data); });
    }
    out.finish();
    return job.report;
}

}  // namespace weft::detail::inline WEFT_ISA
