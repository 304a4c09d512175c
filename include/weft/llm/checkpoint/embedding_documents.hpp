// Writes embedding_settings as the files of sentence-transformers.
#pragma once

#include <weft/llm/checkpoint/embedding_files.hpp>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// A Pooling module's config, for states of this width. It has both spellings, since many programs read only one.
inline nlohmann::json pooling_json(const embedding_settings& settings, std::size_t width) {
    nlohmann::json config{{"word_embedding_dimension", width}, {"include_prompt", settings.include_prompt}};
    for (const std::string_view name : pooling_switches) config[std::string(name)] = false;
    nlohmann::json names;
    for (const pooling_mode mode : settings.pooling) {
        config[std::string(pooling_switches[static_cast<std::size_t>(mode)])] = true;
        names.push_back(name_of(mode));
    }
    config["pooling_mode"] = names.size() == 1 ? names[0] : names;
    return config;
}

/// The documents that give a folder these settings, by their paths in it. A classifier's activation goes into
/// `config`, its config.json. Throws unsupported_error if a step of the model would be lost.
inline std::map<std::string, nlohmann::json> embedding_documents(const embedding_settings& settings, std::size_t width,
                                                                 std::size_t labels, nlohmann::json& config) {
    if (!settings.unsupported.empty()) fail<unsupported_error>(settings.unsupported);
    std::map<std::string, nlohmann::json> files;
    const auto add_module = [&](std::string_view kind, std::string_view path, std::string_view package = "models.") {
        nlohmann::json& modules = files[std::string(module_list_file)];
        modules.push_back({{"idx", modules.size()},
                           {"name", message(modules.size())},
                           {"path", path},
                           {"type", message("sentence_transformers.", package, kind)}});
    };
    add_module("Transformer", "");
    nlohmann::json& first = files[std::string(first_module_file)];
    first["do_lower_case"] = settings.lower_case;
    if (settings.context > 0) first["max_seq_length"] = settings.context;
    const std::vector<std::size_t>& answers = settings.scoring.answers;
    if (!settings.scoring.question.empty()) {
        const nlohmann::json logits{{"method", "forward"}, {"method_output_name", "logits"}};
        first["modality_config"] = {{"text", logits}, {"message", logits}};
        first["modality_config"]["message"]["format"] = "flat";
        first["module_output_name"] = answers.empty() ? "scores" : "causal_logits";
    }
    if (!answers.empty()) {
        first["transformer_task"] = "text-generation";
        add_module("LogitScore", "1_LogitScore", "cross_encoder.modules.logit_score.");
        files["1_LogitScore/config.json"]["true_token_id"] = answers.front();
        if (answers.size() > 1) files["1_LogitScore/config.json"]["false_token_id"] = answers.back();
    } else if (settings.reranks) {
        first["transformer_task"] = "sequence-classification";
    } else {
        add_module("Pooling", "1_Pooling");
        files["1_Pooling/config.json"] = pooling_json(settings, width);
        if (settings.normalize) add_module("Normalize", "2_Normalize");
    }

    nlohmann::json& pipeline = files[std::string(pipeline_file)];
    pipeline["model_type"] = settings.reranks ? "CrossEncoder" : "SentenceTransformer";
    pipeline["prompts"] = settings.prompts;
    if (settings.default_prompt) pipeline["default_prompt_name"] = *settings.default_prompt;
    if (settings.width > 0) pipeline["truncate_dim"] = settings.width;
    if (labels > 0)
        config["sentence_transformers"]["activation_fn"] =
            activation_classes[static_cast<std::size_t>(settings.activation)];
    return files;
}

}  // namespace weft::detail
