// How a model embeds or reranks, be it an encoder or a decoder that was trained for that.
#pragma once

#include <weft/llm/checkpoint/decoder_task.hpp>
#include <weft/llm/checkpoint/embedding_files.hpp>
#include <weft/llm/checkpoint/embedding_question.hpp>
#include <weft/llm/checkpoint/model_plan.hpp>
#include <weft/llm/checkpoint/model_vocabulary.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Under the architecture's prefix. With these two, a score is the first row's logit less the second's.
inline constexpr std::string_view gguf_labels_key = ".classifier.output_labels";
inline std::vector<std::string> yes_and_no() { return {"yes", "no"}; }

inline constexpr std::string_view gguf_question_key = "tokenizer.chat_template.rerank";

/// The checkpoint and the plan must outlive it.
class decoder_settings_reader {
public:
    decoder_settings_reader(const checkpoint& file, const model_plan& plan)
        : file_(file), plan_(plan), sizes_(plan.settings->sizes()), classifier_(decoder_classifier(file)) {}

    /// Throws file_error, and unsupported_error for a GGUF key whose value is unknown.
    embedding_settings read() && {
        const std::size_t labels = classifier_ != nullptr ? classifier_rows() : 0;
        if (file_.gguf)
            settings_ = read_embedding_keys(*file_.gguf, file_.settings_path(), labels);
        else
            settings_ = embedding_folder_reader(folder_of_model(file_), *file_.config, std::max<std::size_t>(labels, 1))
                            .read_for_decoder();
        if (!settings_.reranks || !settings_.unsupported.empty()) return std::move(settings_);
        try {
            if (file_.gguf)
                read_gguf(*file_.gguf, labels);
            else
                read_folder(labels);
        } catch (const unsupported_error& problem) {
            settings_.unsupported = problem.what();
        }
        return std::move(settings_);
    }

private:
    [[nodiscard]] std::size_t classifier_rows() const {
        const std::size_t rows = std::max<std::size_t>(element_count(classifier_->shape) / sizes_.dim, 1);
        check_stored_shape(*classifier_, std::array{rows, sizes_.dim});
        return rows;
    }

    void append_row(const parameter_source& source, std::size_t rows, std::size_t row) {
        std::vector<float>& values = settings_.scoring.classifier;
        values.resize(values.size() + sizes_.dim);
        tensor_reader(source, stored_dtype_entry(source.tensor), rows, sizes_.dim)
            .read(row, f32_entry(), std::as_writable_bytes(std::span(values).last(sizes_.dim)));
    }

    void read_classifier(std::size_t labels) {
        if (labels == 0) fail<unsupported_error>(file_.path, ": is said to be a reranker, but has no classifier");
        for (std::size_t row = 0; row < labels; ++row) append_row({*classifier_}, labels, row);
    }

    void subtract_second_row() {
        std::vector<float>& values = settings_.scoring.classifier;
        for (std::size_t i = 0; i < sizes_.dim; ++i) values[i] -= values[sizes_.dim + i];
        values.resize(sizes_.dim);
    }

    void read_head_rows(const std::vector<std::size_t>& answers) {
        const auto head = std::ranges::find(plan_.parameters, plan_.head,
                                            [](const planned_parameter& one) { return one.listed.name.text; });
        for (const std::size_t id : answers) {
            if (id >= sizes_.vocab)
                fail<file_error>(file_.path, ": scores by token ", id, ", but has only ", sizes_.vocab, " tokens");
            append_row(head->source, sizes_.vocab, id);
        }
        if (answers.size() == 2) subtract_second_row();
    }

    [[nodiscard]] std::vector<std::size_t> usual_answers() const {
        const std::optional<vocabulary> words = read_model_vocabulary(file_, plan_.family, sizes_.vocab, {});
        std::vector<std::size_t> ids;
        for (const std::string& answer : yes_and_no()) {
            const std::optional<token> id = words ? search_pieces(*words, answer) : std::nullopt;
            if (!id) fail<unsupported_error>(file_.path, ": has no token \"", answer, "\" to rerank by");
            ids.push_back(index_of(*id));
        }
        return ids;
    }

    void read_folder(std::size_t labels) {
        decoder_scoring& scoring = settings_.scoring;
        const tokenizer_configs configs(folder_of_model(file_));
        const std::string source = read_chat_template(configs);
        if (has_usual_question(file_) && source.find("document") == std::string::npos) {
            scoring.question = usual_question;
            scoring.prompted_question = with_prompt_slot(scoring.question);
        } else {
            read_question(configs, source, scoring);
        }
        if (labels == 0 && !is_present(configs.folder / module_list_file)) scoring.answers = usual_answers();
        if (scoring.answers.empty())
            read_classifier(labels);
        else
            read_head_rows(scoring.answers);
    }

    void read_gguf(const gguf_metadata& keys, std::size_t labels) {
        decoder_scoring& scoring = settings_.scoring;
        scoring.question = keys.find<std::string>(gguf_question_key).value_or("");
        scoring.prompted_question =
            keys.find<std::string>(embedding_key("prompted_question")).value_or(with_prompt_slot(scoring.question));
        if (!asks_about_both(scoring.question) || !asks_about_both(scoring.with_prompt()))
            fail<unsupported_error>(file_.path, ": key ", gguf_question_key, " must have ", query_slot, " and ",
                                    document_slot, " for the model to rerank");
        read_classifier(labels);
        const auto names = keys.find<std::vector<std::string>>(message(file_.architecture(), gguf_labels_key));
        if (labels != 2 || names != yes_and_no()) return;
        subtract_second_row();
        if (!keys.contains(embedding_key("activation")))
            settings_.activation = score_activation::sigmoid;  // of the difference: llama.cpp's softmax of the two
    }

    const checkpoint& file_;
    const model_plan& plan_;
    model_sizes sizes_;
    const stored_tensor* classifier_;
    embedding_settings settings_;
};

/// Nothing for a decoder that only continues text.
inline std::optional<embedding_settings> read_text_settings(const checkpoint& file, const model_plan& plan) {
    if (plan.family.is_encoder) return read_embedding_settings(file, plan.settings->sizes().labels);
    if (!decoder_reads_texts(file)) return std::nullopt;
    return decoder_settings_reader(file, plan).read();
}

/// Sets what `model_info` says of those, and of a decoder that has them.
inline void describe_text_settings(const checkpoint& file, const model_plan& plan, embedding_settings& settings,
                                   std::optional<encoder_info>& reading) {
    std::optional<embedding_settings> found = read_text_settings(file, plan);
    if (!found) return;
    settings = *std::move(found);
    if (plan.family.is_encoder) return;
    const std::size_t width = plan.settings->sizes().dim;
    const nn::transformer_settings* own = plan.settings->transformer();
    // Without a head, the embeddings only stand in for one, unless the config ties them.
    const bool tied = file.config && (*file.config)["tie_word_embeddings"].value_or(false);
    reading = encoder_info{.width = width,
                           .context = own != nullptr ? own->context : most_context,
                           .labels = settings.scoring.classifier.size() / width,
                           .generates = tied || plan.head != plan.embedding};
}

}  // namespace weft::detail::inline WEFT_ISA
