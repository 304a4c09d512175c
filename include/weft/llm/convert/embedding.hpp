// What an embedder or a reranker adds to a converted model: its settings, and a decoder's classifier.
#pragma once

#include <weft/llm/checkpoint/embedding_documents.hpp>
#include <weft/llm/checkpoint/embedding_model.hpp>
#include <weft/llm/convert/job.hpp>
#include <weft/text/tokenizer/files/tokenizer_writer.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// It must outlive the writing of the job's tensors.
class embedding_output {
public:
    explicit embedding_output(conversion& job)
        : job_(job),
          settings_(job.model.text_settings.value_or(embedding_settings{})),
          labels_(settings_.scoring.classifier.size() / job.model.sizes.dim) {}

    /// Lists the classifier too. llama.cpp takes a softmax of its rows, so a lone one gets a second of zeros.
    void add_to_gguf(std::string_view architecture, gguf_keys& keys) {
        if (!job_.model.text_settings) return;
        for (const std::string& sentence : set_embedding_keys(settings_, architecture, keys)) job_.note(sentence);
        if (labels_ == 0) return;
        keys.set(message(architecture, gguf_labels_key), labels_ == 1 ? yes_and_no() : label_names());
        keys.set(gguf_question_key, settings_.scoring.question);
        keys.set(embedding_key("prompted_question"), settings_.scoring.prompted_question);
        add_classifier(gguf_classifier, std::max<std::size_t>(labels_, 2));
    }

    /// A model that scores by its head's rows needs no other tensor in a folder.
    void add_folder_tensors() {
        if (has_own_classifier()) add_classifier(folder_classifier, labels_);
    }

    /// `config` is the folder's config.json, and `files` its other files, by their paths.
    void add_to_folder(nlohmann::json& config, std::map<std::string, std::string>& files) const {
        if (!job_.model.text_settings) return;
        const source_model& model = job_.model;
        const std::size_t labels = std::max(labels_, model.sizes.labels);
        for (const auto& [name, document] : embedding_documents(settings_, model.sizes.dim, labels, config))
            files[name] = json_file_text(document, model.file.path);
        if (labels_ > 0) files["chat_template.jinja"] = question_template(settings_.scoring);
        if (!model.file.gguf) return;
        add_padding_token(files);
        if (!has_own_classifier()) return;
        if (config["eos_token_id"].is_number()) config["pad_token_id"] = config["eos_token_id"];
        std::string renamed;
        append_replaced(renamed, model.plan.choice.name.model_class, "CausalLM", "SequenceClassification");
        config["architectures"] = {renamed};
        const std::vector<std::string> names = label_names();
        for (std::size_t i = 0; i < labels_; ++i) config["id2label"][message(i)] = names[i];
    }

private:
    [[nodiscard]] bool has_own_classifier() const { return labels_ > 0 && settings_.scoring.answers.empty(); }

    /// sentence-transformers pads every batch, with a token that is never read.
    void add_padding_token(std::map<std::string, std::string>& files) const {
        const auto found = files.find("tokenizer_config.json");
        if (found == files.end()) return;
        nlohmann::json config = nlohmann::json::parse(found->second, nullptr, false);
        if (!config.is_object() || config.contains("pad_token") || !config.contains("eos_token")) return;
        config["pad_token"] = config["eos_token"];
        found->second = json_file_text(config, job_.model.file.path);
    }

    [[nodiscard]] std::vector<std::string> label_names() const {
        std::vector<std::string> names(labels_);
        for (std::size_t i = 0; i < labels_; ++i) names[i] = message("LABEL_", i);
        return names;
    }

    void add_classifier(std::string_view name, std::size_t rows) {
        const std::size_t width = job_.model.sizes.dim;
        const auto bytes = std::make_shared<std::vector<std::byte>>(rows * width * sizeof(float));
        std::ranges::copy(std::as_bytes(std::span(settings_.scoring.classifier)), bytes->begin());
        listed_ = {name, {rows, width}, false};
        const auto& file = job_.model.parameters.front().source.tensor.source.file;
        const stored_tensor tensor{std::string(name), "f32", listed_.shape, *bytes, {file, bytes}};
        classifier_ = {tensor.name, rows, width, false, {tensor}, &f32_entry(), &listed_, {nn::dialect::gguf}};
        job_.add(tensor.name, tensor.shape, {{.parameter = &*classifier_}}, built_in_dtype("f32"));
    }

    conversion& job_;
    embedding_settings settings_;
    std::size_t labels_;  // of a decoder's classifier
    nn::listed_parameter listed_{"", {}, false};
    std::optional<source_parameter> classifier_;
};

}  // namespace weft::detail::inline WEFT_ISA
