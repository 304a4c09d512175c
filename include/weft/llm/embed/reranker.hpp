// Scores how well documents answer a query, with a model that reads the two together.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/checkpoint/embedding_settings.hpp>
#include <weft/llm/embed/embed_options.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/tensor/tensor.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::inline WEFT_ISA {

/// What a reranker keeps for its whole life. Each of the first two is by default the model's own.
struct reranker_options {
    std::optional<score_activation> activation{};  ///< what turns logits into scores
    std::size_t context = 0;                       ///< the tokens to which a query and a document together are cut
    std::shared_ptr<cpu_executor> executor{};      ///< may be shared with others; by default it makes its own
    std::size_t batch_tokens = 1024;  ///< the most that the model is given at once, but for one longer pair
};

/// What `reranker::rerank` gives.
struct rerank_result {
    tensor<f32, dyn, dyn> scores;    ///< [documents, labels], in the documents' order
    std::vector<std::size_t> cut{};  ///< the indices of the documents that did not fit with the query, ascending
    std::size_t tokens = 0;          ///< that the model read

    /// The documents' indices, from the highest score down; equal ones keep their order, and NaN comes last. A model
    /// with several labels needs to be told which of them counts. Throws value_error for one that it lacks, or none.
    [[nodiscard]] WEFT_API std::vector<std::size_t> best_first(std::optional<std::size_t> label = std::nullopt) const;
};

/// It is immutable: copies share the model, and any number of threads may use one, taking turns on its executor.
class reranker {
public:
    /// Throws what `model.tokenizer()` does, and value_error for an option that is out of range. Throws
    /// unsupported_error for a model that gives no scores, and for a step that weft lacks.
    WEFT_API explicit reranker(const any_model& model, const reranker_options& options = {});

    /// The scores that each document gets. Most rerankers give one.
    [[nodiscard]] WEFT_API std::size_t labels() const;
    /// The most tokens of a query and a document that count. An encoder cuts the longer of the two first,
    /// and a decoder the document.
    [[nodiscard]] WEFT_API std::size_t context() const;

    /// Each document's scores, with the same bits as it would have alone. No text becomes a control token.
    /// Throws value_error, before any work, for a text that is not UTF-8 or a prompt's name that the model lacks.
    [[nodiscard]] WEFT_API rerank_result rerank(std::string_view query, std::span<const std::string> documents,
                                                const embed_options& options = {}) const;

private:
    struct parts;
    std::shared_ptr<const parts> self_;
};

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/embed/definitions/reranker.hpp>
#endif
