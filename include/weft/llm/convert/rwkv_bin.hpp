// Writes RWKV as rwkv.cpp's .bin, with the shapes and dtypes that its own converter and quantiser give.
#pragma once

#include <weft/io/rwkv_bin.hpp>
#include <weft/llm/convert/outputs.hpp>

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

inline const dtype_entry& rwkv_bin_dtype_for(const dialect_tensor& tensor, const dtype_entry* general) {
    const dtype_entry& stored = *tensor.first().stored;
    const bool quantises = general != nullptr && general->block_values > 1;
    if (quantises && tensor.first().is_matrix && rwkv_cpp_quantises(tensor.name, tensor.shape.size())) return *general;
    const bool as_stored = general == nullptr && stored.block_values > 1 && tensor.shape.size() == 2;
    if (!tensor.first().is_matrix || (tensor.name.find(".time_") != tensor.name.npos && !as_stored))
        return built_in_dtype("f32");
    return general == nullptr || quantises ? stored : *general;
}

inline convert_report convert_to_rwkv_bin(const source_model& model, const std::filesystem::path& output,
                                          const convert_options& options) {
    conversion job(model, output, options, "rwkv.cpp", &stored_dtype::rwkv_bin);
    if (!model.plan.family.has(nn::dialect::rwkv_cpp))
        job.refuse("that format is for RWKV, and this is ", model.plan.architecture(model.file));
    if (!options.tokenizer.empty()) job.refuse("that format holds no tokenizer, so leave out the `tokenizer` option");
    if (model.embeds_vocabulary()) job.note("rwkv.cpp's format holds no tokenizer, so the model's is left out");
    const nn::family_name name = settings_in<json_settings_writer>(job, nn::dialect::rwkv_cpp)->name;
    for (const dialect_tensor& tensor : tensors_in(job, nn::dialect::rwkv_cpp, name))
        job.add(tensor.name, tensor.shape, tensor.parts, rwkv_bin_dtype_for(tensor, job.dtypes.general()));
    // rwkv.cpp's tools keep the input's order, so this gives their very files.
    std::ranges::stable_sort(job.tensors, {}, [&](const output_tensor& tensor) {
        return model.file.tensors.find(tensor.parts.front().parameter->source.tensor.name);
    });
    if (!job.begin()) return job.report;

    rwkv_bin_writer out(output,
                        {model.sizes.vocab, model.sizes.dim, model.sizes.layers, std::string(job.main_dtype())});
    for (const output_tensor& tensor : job.tensors) {
        out.begin(tensor.header);
        job.stream(tensor, [&](auto data) { out.write(data); });
    }
    out.finish();
    return job.report;
}

}  // namespace weft::detail::inline WEFT_ISA
