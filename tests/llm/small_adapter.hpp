// A small random LoRA that a test can alter, write as a PEFT folder, and merge by plain loops.
#pragma once

#include "llm/small_model.hpp"

#include <weft/llm/runtime/adapters/open_adapter.hpp>

namespace weft::test {

struct small_adapter {
    struct module {
        std::string name;
        std::size_t rows, columns;
    };

    std::size_t rank;
    std::vector<module> modules;
    nlohmann::json config{{"peft_type", "LORA"}, {"r", rank}, {"lora_alpha", 1.5}};
    small_model file;  // only its tensors are used

    /// Adapters of different ranks have different values.
    small_adapter(std::size_t r, std::vector<module> all) : rank(r), modules(std::move(all)) {
        file.tensors.clear();
        for (const module& one : modules) {
            const bool table = is_table(one);
            file.add(name_of(one, 'A'), {rank, table ? one.rows : one.columns});
            file.add(name_of(one, 'B'), {table ? one.columns : one.rows, rank});
        }
    }

    /// The matrices of both of a small_model's layers, and with `ends` its embeddings and its head.
    static small_adapter of(const small_model& model, std::size_t rank, bool ends = true) {
        std::vector<module> all;
        for (const auto& [name, values] : model.tensors)
            if (values.shape.size() == 2 && name.starts_with("model.layers."))
                all.push_back({name.substr(0, name.rfind('.')), values.shape[0], values.shape[1]});
        const std::size_t vocab = model.config["vocab_size"];
        if (ends) all.push_back({"model.embed_tokens", vocab, small_model::dim});
        if (ends) all.push_back({"lm_head", vocab, small_model::dim});
        return {rank, all};
    }

    static bool is_table(const module& one) { return one.name.ends_with("embed_tokens"); }

    static std::string name_of(const module& one, char factor) {
        return detail::message("base_model.model.", one.name, is_table(one) ? ".lora_embedding_" : ".lora_", factor,
                               is_table(one) ? "" : ".weight");
    }

    const std::filesystem::path& write(const temp_dir& folder) const {
        folder.write("adapter_config.json", config.dump());
        folder.write("adapter_model.safetensors", file.safetensors());
        return folder.path();
    }

    [[nodiscard]] adapter open_for(const auto& model, float scale = 1) const {
        const temp_dir folder;
        return open_adapter(model, write(folder), {.scale = scale});
    }

    /// The model with these changes made in float64, and a head of its own.
    [[nodiscard]] small_model merged_into(small_model model, double scale = 1) const {
        model.tensors.emplace("lm_head.weight", model.tensors.at("model.embed_tokens.weight"));
        model.config["tie_word_embeddings"] = false;
        for (const module& one : modules) {
            const std::vector<float>& a = file.tensors.at(name_of(one, 'A')).values;
            const std::vector<float>& b = file.tensors.at(name_of(one, 'B')).values;
            std::vector<float>& values = model.tensors.at(one.name + ".weight").values;
            for (std::size_t at = 0; at < values.size(); ++at) {
                const std::size_t row = at / one.columns;
                const std::size_t column = at % one.columns;
                double sum = 0;
                for (std::size_t k = 0; k < rank; ++k)
                    sum += is_table(one) ? double{b[column * rank + k]} * a[k * one.rows + row]
                                         : double{b[row * rank + k]} * a[k * one.columns + column];
                values[at] = static_cast<float>(values[at] + scale * 1.5 / static_cast<double>(rank) * sum);
            }
        }
        return model;
    }
};

}  // namespace weft::test
