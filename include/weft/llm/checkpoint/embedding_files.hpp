// Reads embedding_settings from the files of sentence-transformers, by its rules.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/json.hpp>
#include <weft/io/shards.hpp>
#include <weft/llm/checkpoint/checkpoint.hpp>
#include <weft/llm/checkpoint/decoder_task.hpp>
#include <weft/llm/checkpoint/embedding_keys.hpp>
#include <weft/llm/checkpoint/embedding_settings.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

inline constexpr std::string_view pipeline_file = "config_sentence_transformers.json";
inline constexpr std::string_view first_module_file = "sentence_bert_config.json";  // whatever the model's family

/// The switches that older files have in place of `pooling_mode`, in the order of the enum and of their vectors.
inline constexpr auto pooling_switches = std::to_array<std::string_view>(
    {"pooling_mode_cls_token", "pooling_mode_max_tokens", "pooling_mode_mean_tokens",
     "pooling_mode_mean_sqrt_len_tokens", "pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken"});

/// In the order of the enum.
inline constexpr auto activation_classes = std::to_array<std::string_view>(
    {"torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Sigmoid", "torch.nn.modules.activation.Tanh"});

/// A Python class without its module, which changes from one release to the next.
inline std::string_view class_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

class embedding_folder_reader {
public:
    /// `config` is the folder's config.json, and `labels` the width of the model's classifier, or 0.
    embedding_folder_reader(std::filesystem::path folder, json_field config, std::size_t labels)
        : folder_(std::move(folder)), config_(std::move(config)), labels_(labels) {}

    /// Throws file_error.
    embedding_settings read() && {
        settings_.reranks = labels_ > 0;
        settings_.activation = labels_ == 1 ? score_activation::sigmoid : score_activation::identity;
        try {
            // Without the list, sentence-transformers reads none of its other files.
            const bool listed = is_present(folder_ / module_list_file);
            const json_field pipeline = listed ? read_if_present(folder_ / pipeline_file) : json_field(nullptr, "");
            if (listed) {
                read_pipeline(pipeline);
                read_modules(read_json(folder_ / module_list_file));
            }
            if (labels_ > 0) read_activation(pipeline);
        } catch (const unsupported_error& problem) {
            settings_.unsupported = problem.what();
        }
        return std::move(settings_);
    }

    /// The same for a decoder, which may also rerank by its logits, and ask in the words of its chat template.
    embedding_settings read_for_decoder() && {
        decoder_ = true;
        return std::move(*this).read();
    }

private:
    static json_field read_if_present(const std::filesystem::path& path) {
        return is_present(path) ? read_json(path) : json_field(nullptr, path.string());
    }

    /// 0 if the field is missing.
    static std::size_t size_in(const json_field& field) {
        if (!field) return 0;
        if (field.raw().is_number() && field.raw().get<double>() > static_cast<double>(most_context))
            return most_context;  // transformers writes 1e30 for no limit
        if (field.as<std::size_t>() == 0) field.refuse("is 0, but must be at least 1");
        return field.as<std::size_t>();
    }

    static void require(const json_field& field, std::string_view only) {
        if (const auto value = field.value_or(only); value != only)
            field.refuse<unsupported_error>("is ", printable(value), ", but only ", only, " is supported");
    }

    void read_pipeline(const json_field& pipeline) {
        settings_.reranks = pipeline["model_type"].value_or(std::string_view()) == "CrossEncoder";
        if (!settings_.reranks) {
            require(pipeline["model_type"], "SentenceTransformer");
            settings_.width = size_in(pipeline["truncate_dim"]);
        }
        for (const auto& [name, text] : pipeline["prompts"].members())
            settings_.prompts.emplace(name, text.value_or(std::string()));
        if (const json_field chosen = pipeline["default_prompt_name"]) {
            const auto name = chosen.as<std::string>();
            if (settings_.prompts.contains(name))
                settings_.default_prompt = name;
            else if (settings_.reranks || (name != "query" && name != "document"))  // those two are empty by default
                chosen.refuse("is \"", printable(name), "\", but prompts has none of that name");
        }
    }

    void read_modules(const json_field& modules) {
        constexpr std::string_view package = "sentence_transformers.";
        if (modules.size() == 0) modules.refuse("lists no module");
        bool encoded = false, pooled = false;
        const json_field last = modules.at(modules.size() - 1);
        by_logits_ =
            decoder_ && settings_.reranks && class_name(last["type"].value_or(std::string_view())) == "LogitScore";
        for (const json_field& module : modules.elements()) {
            const auto type = module["type"].as<std::string_view>();
            const std::string_view kind = type.starts_with(package) ? class_name(type) : "";
            if (kind == "Transformer" && !encoded) {
                read_first_module(module["path"]);
                encoded = true;
            } else if (kind == "Pooling" && encoded && !pooled && !settings_.reranks) {
                read_pooling(read_json(folder_of_module(module["path"]) / "config.json"));
                pooled = true;
            } else if (kind == "Normalize" && pooled) {
                const json_field config = read_if_present(folder_of_module(module["path"]) / "config.json");
                require(config["module_input_name"], "sentence_embedding");
                require(config["module_output_name"], "sentence_embedding");
                settings_.normalize = true;
            } else if (kind == "LogitScore" && encoded && by_logits_ && settings_.scoring.answers.empty()) {
                const json_field config = read_json(folder_of_module(module["path"]) / "config.json");
                settings_.scoring.answers.push_back(config["true_token_id"].as<std::size_t>());
                if (const json_field no = config["false_token_id"])
                    settings_.scoring.answers.push_back(no.as<std::size_t>());
            } else if (kind != "Dropout") {  // which acts only in training
                module["type"].refuse<unsupported_error>("is ", printable(type), ", but weft runs only a Transformer",
                                                         settings_.reranks ? "" : ", then Pooling, then Normalize");
            }
        }
        if (!pooled && !settings_.reranks) modules.refuse<unsupported_error>("lists no Pooling, so it gives no vector");
    }

    [[nodiscard]] std::filesystem::path folder_of_module(const json_field& path) const {
        return path.as<std::string_view>().empty() ? folder_ : folder_ / name_within_folder(path);
    }

    /// The earliest releases named the file for the model's family.
    [[nodiscard]] json_field first_module_config() const {
        std::vector<std::string> names = names_in(folder_);
        std::ranges::sort(names);
        for (const std::string& name : names)
            if (name.starts_with("sentence_") && name.ends_with("_config.json") &&
                !is_present(folder_ / first_module_file))
                return read_json(folder_ / name);
        return read_if_present(folder_ / first_module_file);
    }

    void read_first_module(const json_field& path) {
        if (const auto name = path.as<std::string_view>(); !name.empty() && name != ".")
            path.refuse<unsupported_error>("is ", printable(name), ", but weft runs the model beside this file");
        const json_field config = first_module_config();
        const char* const task = by_logits_ ? "text-generation" : "sequence-classification";
        const char* const output = by_logits_ ? "causal_logits" : "scores";
        require(config["transformer_task"], settings_.reranks ? task : "feature-extraction");
        require(config["module_output_name"], settings_.reranks ? output : "token_embeddings");
        require(config["modality_config"]["text"]["method_output_name"],
                settings_.reranks ? "logits" : "last_hidden_state");
        settings_.context = size_in(config["max_seq_length"]);
        settings_.lower_case = config["do_lower_case"].value_or(false);

        const auto refuse = [](const json_field& field) {
            field.refuse<unsupported_error>("is set, which is not supported");
        };
        if (config["tokenizer_name_or_path"]) refuse(config["tokenizer_name_or_path"]);
        if (const json_field chat = config["modality_config"]["message"]; chat && !(decoder_ && settings_.reranks))
            refuse(chat);
        for (const std::string_view group :
             {"processor_kwargs", "tokenizer_args", "processing_kwargs", "config_kwargs", "config_args"}) {
            const bool of_tokenizer = group == "processor_kwargs" || group == "tokenizer_args";
            for (const auto& [key, value] : config[group].members()) {
                if (of_tokenizer && key == "model_max_length")
                    settings_.context = size_in(value);
                else if (key != "trust_remote_code" && !value.raw().empty())
                    refuse(value);
            }
        }
    }

    void read_pooling(const json_field& config) {
        settings_.include_prompt = config["include_prompt"].value_or(true);
        std::vector<pooling_mode> modes;
        if (const json_field named = config["pooling_mode"]) {
            for (const json_field& name : named.raw().is_array() ? named.elements() : std::vector{named})
                modes.push_back(enumerator_named<pooling_mode, unsupported_error>(
                    pooling_names, printable(name.as<std::string_view>()), message(name.path(), ": ", name.name())));
            if (modes.empty() || modes.size() > pooling_names.size())
                named.refuse("has ", modes.size(), " entries, but must have from 1 to ", pooling_names.size());
        } else {
            for (std::size_t mode = 0; mode < pooling_switches.size(); ++mode)
                if (config[pooling_switches[mode]].value_or(false)) modes.push_back(static_cast<pooling_mode>(mode));
        }
        if (!modes.empty()) settings_.pooling = std::move(modes);
    }

    /// A class from outside PyTorch is passed over, as it is without trust_remote_code.
    void read_activation(const json_field& pipeline) {
        const json_field newer = config_["sentence_transformers"]["activation_fn"];
        std::vector<json_field> places{newer.exists() ? newer : config_["sbert_ce_default_activation_function"]};
        if (settings_.reranks) places.insert(places.begin(), pipeline["activation_fn"]);
        for (const json_field& place : places) {
            const auto path = place.value_or(std::string_view());
            if (!path.starts_with("torch.")) continue;
            const auto found = std::ranges::find(activation_classes, class_name(path), class_name);
            if (found == activation_classes.end())
                place.refuse<unsupported_error>("is ", printable(path), ", but weft has Identity, Sigmoid and Tanh");
            settings_.activation = static_cast<score_activation>(found - activation_classes.begin());
            return;
        }
    }

    std::filesystem::path folder_;
    json_field config_;
    std::size_t labels_;
    bool decoder_ = false, by_logits_ = false;
    embedding_settings settings_;
};

/// An encoder's settings, from any format. `labels` is the width of its classifier, or 0. Throws file_error, and
/// unsupported_error for a GGUF key whose value is unknown.
inline embedding_settings read_embedding_settings(const checkpoint& file, std::size_t labels) {
    embedding_settings settings{.reranks = labels > 0};
    if (file.gguf) settings = read_embedding_keys(*file.gguf, file.settings_path(), labels);
    if (file.config) settings = embedding_folder_reader(folder_of_model(file), *file.config, labels).read();
    if (settings.reranks && labels == 0 && settings.unsupported.empty())
        settings.unsupported = file.path + ": is said to be a reranker, but has no classifier that weft runs";
    return settings;
}

}  // namespace weft::detail
