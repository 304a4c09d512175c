// Writes a model as a Hugging Face folder: safetensors, config.json and the tokenizer.
#pragma once

#include <weft/io/files/output_folder.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/llm/convert/config.hpp>
#include <weft/llm/convert/rwkv_layout.hpp>
#include <weft/llm/convert/tokenizer.hpp>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The shape that the authors' .pth gives a tensor.
inline std::vector<std::size_t> rwkv_authors_shape(const rwkv_config& c, const rwkv_output& tensor) {
    const std::string_view name = tensor.name;
    std::vector<std::size_t> extents = tensor.shape;
    if (tensor.is_low_rank()) std::swap(extents[extents.size() - 2], extents.back());
    if (tensor.first().is_matrix || name.ends_with(".weight") || name.ends_with(".bias")) return extents;
    const bool decay = name.ends_with(".time_decay");
    if (name.ends_with(".time_faaaa") || name.ends_with(".r_k") || (decay && c.version == rwkv_version::v5_2))
        return {c.dim / c.head_size, c.head_size};
    if (name.ends_with(".time_first") || (decay && c.version < rwkv_version::v6)) return extents;
    return {1, 1, c.dim};
}

class safetensors_conversion {
public:
    explicit safetensors_conversion(conversion& job) : job_(job), model_(job.model) {
        const bool one_file = lower_case(job.output.extension().string()) == ".safetensors" && !is_folder(job.output);
        if (one_file && model_.llama_settings)
            fail<value_error>(job.output.string(), ": a LLaMA needs its config.json too, so name a folder, with no ",
                              "\".safetensors\"");
        if (model_.llama_settings)
            plan_llama();
        else
            plan_rwkv(*model_.rwkv_settings);
        // The format allows no padding, so only this order keeps every tensor aligned.
        std::stable_partition(job.tensors.begin(), job.tensors.end(),
                              [](const output_tensor& one) { return one.header.dtype == "f32"; });
        if (one_file) {
            if (!job.options.tokenizer.empty()) job.refuse("one file holds no tokenizer, so name a folder");
            if (model_.embeds_vocabulary()) job.note("one file holds no tokenizer, so the model's is left out");
            return;
        }
        job.writes_folder = true;
        const std::optional<vocabulary> words = job.words();
        if (words) files_ = tokenizer_folder_files(*words);
        add_configs(words);
    }

    void write() {
        if (!job_.begin()) return;
        if (files_.empty()) return write_tensors(job_.output);
        output_folder folder(job_.output, {.force = job_.options.force});
        write_tensors(folder.add("model.safetensors"));
        for (const auto& [name, content] : files_) folder.add(name, content);
        folder.commit();
    }

private:
    void write_tensors(const std::filesystem::path& path) {
        safetensors_writer out(path, job_.headers(), {{"format", "pt"}});
        for (const output_tensor& tensor : job_.tensors) job_.stream(tensor, [&](auto data) { out.write(data); });
        out.finish();
    }

    /// Vectors follow `weights` too, as in a model that transformers saved.
    void plan_llama() {
        for (const source_parameter& p : model_.parameters)
            job_.add(p.name, p.shape(), {{&p}},
                     p.is_matrix || p.stored->block_values == 1 ? job_.dtypes.usual(p) : built_in_dtype("f32"));
    }

    /// transformers has only version 4, so the others keep their authors' names. Decays need the precision they have.
    void plan_rwkv(const rwkv_config& c) {
        const bool four = c.version == rwkv_version::v4;
        if (!four)
            job_.note("transformers has no RWKV ", name_of(c.version), ", so the tensors keep their authors' names");
        for (rwkv_output& tensor : rwkv_outputs(job_, {})) {
            const source_parameter& p = tensor.first();
            for (output_part& part : tensor.parts) part.transposed = tensor.is_low_rank();
            const bool keeps = !p.is_matrix && p.stored->block_values == 1 && job_.dtypes.usual(p).name != "f32";
            job_.add(rwkv_stored_name(four ? rwkv_dialect::transformers : rwkv_dialect::authors, tensor.name),
                     rwkv_authors_shape(c, tensor), tensor.parts,
                     p.is_matrix ? job_.dtypes.usual(p)
                     : keeps     ? *p.stored
                                 : built_in_dtype("f32"));
        }
    }

    void add_configs(const std::optional<vocabulary>& words) {
        const std::string_view dtype = job_.main_dtype();
        const bool own = model_.file.config && (model_.llama_settings || model_.file.architecture() == "rwkv");
        nlohmann::json config = own                     ? model_.file.config->raw()
                                : model_.llama_settings ? llama_config_json(job_, *model_.llama_settings)
                                                        : rwkv_config_json(*model_.rwkv_settings, dtype);
        config.erase("quantization_config");
        config["dtype"] = config["torch_dtype"] = dtype == "f32" ? "float32" : dtype == "f16" ? "float16" : "bfloat16";
        config["tie_word_embeddings"] = model_.head == model_.embedding;
        if (words && (!own || !job_.options.tokenizer.empty())) {
            if (words->bos) config["bos_token_id"] = *words->bos;
            if (words->eos) config["eos_token_id"] = *words->eos;
            if (words->stop_tokens.size() > 1) config["eos_token_id"] = words->stop_tokens;
        } else if (const auto sampling = model_.folder() / "generation_config.json"; own && is_present(sampling)) {
            files_["generation_config.json"] = read_plain_text(sampling);
        }
        if (!job_.kv.keys.empty()) config["weft"]["kv_scales"] = {{"keys", job_.kv.keys}, {"values", job_.kv.values}};
        files_["config.json"] = json_file_text(config, model_.file.path);
    }

    conversion& job_;
    const source_model& model_;
    std::map<std::string, std::string> files_;  // all but the weights; none if those are the whole output
};

inline convert_report convert_to_safetensors(const source_model& model, const std::filesystem::path& output,
                                             const convert_options& options) {
    conversion job(model, output, options, "safetensors", &stored_dtype::safetensors);
    safetensors_conversion(job).write();
    return job.report;
}

}  // namespace weft::detail::inline WEFT_ISA
