// Turns texts into vectors, pooled and normalised as the model's files say.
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
#include <vector>

namespace weft::inline WEFT_ISA {

/// What an embedder keeps for its whole life. Each of the first four is by default the model's own.
struct embedder_options {
    std::vector<pooling_mode> pooling{};       ///< the vectors of several stand side by side
    std::optional<bool> normalize{};           ///< whether a vector is scaled to length 1
    std::size_t width = 0;                     ///< how many of a vector's first elements are kept after that
    std::size_t context = 0;                   ///< the tokens to which a longer text is cut, special ones included
    std::shared_ptr<cpu_executor> executor{};  ///< may be shared with others; by default it makes its own
    std::size_t batch_tokens = 1024;           ///< the most that the model is given at once, but for one longer text
};

/// What `embedder::embed` gives.
struct embed_result {
    tensor<f32, dyn, dyn> vectors;   ///< [texts, width]
    std::vector<std::size_t> cut{};  ///< the indices of the texts that were longer than the context, ascending
    std::size_t tokens = 0;          ///< that the model read
};

/// It is immutable: copies share the model, and any number of threads may use one, taking turns on its executor.
class embedder {
public:
    /// Throws what `model.tokenizer()` does, and value_error for an option that is out of range. Throws
    /// unsupported_error for a plain decoder, for a step that weft lacks, and for a reranker unless `pooling` is given.
    WEFT_API explicit embedder(const any_model& model, const embedder_options& options = {});

    /// The elements in a vector.
    [[nodiscard]] WEFT_API std::size_t width() const;
    /// The most tokens of a text that count.
    [[nodiscard]] WEFT_API std::size_t context() const;

    /// A vector for each text, with the same bits as it would have alone. No text becomes a control token.
    /// Throws value_error, before any work, for a text that is not UTF-8 or a prompt's name that the model lacks.
    [[nodiscard]] WEFT_API embed_result embed(std::span<const std::string> texts,
                                              const embed_options& options = {}) const;

    /// The same for one text: [1, width].
    [[nodiscard]] embed_result embed(const std::string& text, const embed_options& options = {}) const {
        return embed(std::span(&text, 1), options);
    }

private:
    struct parts;
    std::shared_ptr<const parts> self_;
};

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/embed/definitions/embedder.hpp>
#endif
