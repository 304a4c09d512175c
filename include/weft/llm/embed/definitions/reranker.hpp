// Defines `reranker`, and the order of its results.
#pragma once

#include <weft/llm/embed/pair_question.hpp>
#include <weft/llm/embed/reranker.hpp>
#include <weft/llm/embed/text_feeder.hpp>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::inline WEFT_ISA {

struct reranker::parts {
    parts(const any_model& model, embedding_settings settings, const reranker_options& options)
        : question(question_of(model.tokenizer(), settings.scoring)),
          feeder(model, std::move(settings), options, special_tokens(model.tokenizer())),
          labels(model.info().encoder->labels) {}

    static std::optional<detail::pair_question> question_of(const tokenizer& words, const decoder_scoring& scoring) {
        if (scoring.question.empty()) return std::nullopt;
        return detail::pair_question(words, scoring);
    }

    [[nodiscard]] std::size_t special_tokens(const tokenizer& words) const {
        if (question) return question->encode("", "", "", detail::most_context).tokens.size();
        return words.encode_pair("", "", detail::most_context).tokens.size();
    }

    static embedding_settings choose_settings(const any_model& model, const reranker_options& options) {
        const embedding_settings& own = detail::usable_settings(model, "reranker");
        if (model.info().encoder->labels == 0)
            detail::fail<unsupported_error>("reranker: the model has no classifier, so it gives vectors but no scores");
        embedding_settings settings = own.reranks ? own : embedding_settings{};
        settings.activation = options.activation.value_or(own.activation);
        return settings;
    }

    [[nodiscard]] float score(float logit) const {
        switch (feeder.settings.activation) {
            case score_activation::sigmoid: return 1 / (1 + std::exp(-logit));
            case score_activation::tanh: return std::tanh(logit);
            case score_activation::identity: break;
        }
        return logit;
    }

    [[nodiscard]] rerank_result rerank(std::string_view query, std::span<const std::string> documents,
                                       const embed_options& options) const {
        detail::require_utf8(query, "the query");
        const std::string prompt = feeder.prompt(options);
        const std::string asked = feeder.prepared(question ? "" : prompt, query);
        tensor<f32, dyn, dyn> scores(documents.size(), labels);
        const auto encode = [&](std::string_view document) {
            const std::string text = feeder.prepared("", document);
            return question ? question->encode(prompt, asked, text, feeder.context)
                            : feeder.words.encode_pair(asked, text, feeder.context);
        };
        const auto run = [&](std::size_t first, std::span<const encoder_input> batch, std::size_t /*tokens*/) {
            feeder.model.classify(*feeder.executor, batch, slice(scores, first, first + batch.size()));
        };
        auto counted = feeder.feed(documents, options, encode, run);
        for (float& value : std::span(scores.data(), scores.size())) value = score(value);
        return {std::move(scores), std::move(counted.cut), counted.tokens};
    }

    std::optional<detail::pair_question> question;  // a decoder's
    detail::text_feeder feeder;
    std::size_t labels;
};

WEFT_API reranker::reranker(const any_model& model, const reranker_options& options)
    : self_(std::make_shared<const parts>(model, parts::choose_settings(model, options), options)) {}

WEFT_API std::size_t reranker::labels() const { return self_->labels; }
WEFT_API std::size_t reranker::context() const { return self_->feeder.context; }

WEFT_API rerank_result reranker::rerank(std::string_view query, std::span<const std::string> documents,
                                        const embed_options& options) const {
    return self_->rerank(query, documents, options);
}

WEFT_API std::vector<std::size_t> rerank_result::best_first(std::optional<std::size_t> label) const {
    const std::size_t labels = scores.extent(1), column = label.value_or(0);
    if (!label && labels > 1)
        detail::fail<value_error>("the model gives ", labels, " scores for a document; the `label` option says ",
                                  "which of them counts, from 0 to ", labels - 1);
    if (column >= labels)
        detail::fail<value_error>("the `label` option is ", column, ", but must be below ", labels,
                                  ", the model's number of labels");
    std::vector<std::size_t> order(scores.extent(0));
    std::iota(order.begin(), order.end(), std::size_t{0});
    std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
        const float first = scores.data()[a * labels + column], second = scores.data()[b * labels + column];
        return first > second || (std::isnan(second) && !std::isnan(first));
    });
    return order;
}

}  // namespace weft::inline WEFT_ISA
