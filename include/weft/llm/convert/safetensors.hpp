// Writes a model as a Hugging Face folder: safetensors, config.json and the tokenizer.
#pragma once

#include <weft/io/files/output_folder.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/llm/convert/embedding.hpp>
#include <weft/llm/convert/outputs.hpp>
#include <weft/llm/convert/tokenizer.hpp>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

class safetensors_conversion {
public:
    explicit safetensors_conversion(conversion& job) : job_(job), model_(job.model), embedding_(job) {
        const bool one_file = lower_case(job.output.extension().string()) == ".safetensors" && !is_folder(job.output);
        const family_choice& choice = model_.plan.choice;
        keeps_config_ = choice.by_config && choice.name.section.empty();
        name_ = keeps_config_ ? choice.name : settings_in<json_settings_writer>(job, nn::dialect::transformers)->name;
        plan_tensors();
        embedding_.add_folder_tensors();
        if (one_file && !is_known_alone())
            fail<value_error>(job.output.string(), ": this model needs its config.json too, so name a folder, with no ",
                              "\".safetensors\"");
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
    void plan_tensors() {
        for (dialect_tensor& tensor : tensors_in(job_, nn::dialect::transformers, name_)) {
            const source_parameter& p = tensor.first();
            const bool as_asked = !tensor.in_f32 && (p.is_matrix || p.stored->block_values == 1);
            job_.add(std::move(tensor.name), std::move(tensor.shape), std::move(tensor.parts),
                     as_asked ? job_.dtypes.usual(p) : built_in_dtype("f32"));
        }
    }

    /// Whether the tensors alone tell the family.
    [[nodiscard]] bool is_known_alone() const {
        for (const nn::family_name& name : model_.plan.family.names)
            for (const output_tensor& tensor : job_.tensors)
                if (!name.marker.empty() && tensor.header.name.starts_with(name.marker)) return true;
        return false;
    }

    void add_configs(const std::optional<vocabulary>& words) {
        const std::string_view dtype = job_.main_dtype();
        const bool own = keeps_config_ && model_.file.config;
        nlohmann::json config =
            own ? model_.file.config->raw()
                : settings_under<json_settings_writer>(job_, nn::dialect::transformers, name_, dtype)->config;
        config.erase("quantization_config");
        config["dtype"] = config["torch_dtype"] = dtype == "f32" ? "float32" : dtype == "f16" ? "float16" : "bfloat16";
        if (!model_.plan.family.is_encoder) config["tie_word_embeddings"] = model_.head == model_.embedding;
        if (words && (!own || !job_.options.tokenizer.empty())) {
            if (words->bos) config["bos_token_id"] = *words->bos;
            if (words->eos) config["eos_token_id"] = *words->eos;
            if (words->stop_tokens.size() > 1) config["eos_token_id"] = words->stop_tokens;
        } else if (const auto sampling = model_.folder() / "generation_config.json"; own && is_present(sampling)) {
            files_["generation_config.json"] = read_plain_text(sampling);
        }
        if (!job_.kv.keys.empty()) config["weft"]["kv_scales"] = {{"keys", job_.kv.keys}, {"values", job_.kv.values}};
        embedding_.add_to_folder(config, files_);
        files_["config.json"] = json_file_text(config, model_.file.path);
    }

    conversion& job_;
    const source_model& model_;
    embedding_output embedding_;
    bool keeps_config_ = false;
    nn::family_name name_;
    std::map<std::string, std::string> files_;  // all but the weights; none if those are the whole output
};

inline convert_report convert_to_safetensors(const source_model& model, const std::filesystem::path& output,
                                             const convert_options& options) {
    conversion job(model, output, options, "safetensors", &stored_dtype::safetensors);
    safetensors_conversion(job).write();
    return job.report;
}

}  // namespace weft::detail::inline WEFT_ISA
