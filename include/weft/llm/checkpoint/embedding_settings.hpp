// How a model's own files say to turn a text into a vector, or two texts into a score.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// How the states of a text's tokens become one vector.
enum class pooling_mode {
    first_token,    ///< the first token's
    max,            ///< the largest value of each element
    mean,           ///< the sum, divided by the number of tokens
    root_mean,      ///< the sum, divided by the square root of that number
    weighted_mean,  ///< the mean in which the n-th token counts n times
    last_token,     ///< the last token's
};

/// What turns a reranker's logits into scores.
enum class score_activation { identity, sigmoid, tanh };

/// How a decoder reranks: it reads a question about a query and a document, and its last state gives the scores.
struct decoder_scoring {
    std::string question{};              ///< `{query}` and `{document}` stand for the texts
    std::string prompted_question{};     ///< with `{prompt}` too; if it is empty, a prompt goes before the query
    std::vector<float> classifier{};     ///< [labels, width]
    std::vector<std::size_t> answers{};  ///< if that is one token's row of the head, less another's: their ids

    /// The question to ask when there is a prompt.
    [[nodiscard]] std::string with_prompt() const {
        const std::size_t at = question.find("{query}");
        if (!prompted_question.empty() || at == std::string::npos) return prompted_question;
        return std::string(question).insert(at, "{prompt}");
    }

    bool operator==(const decoder_scoring&) const = default;
};

/// What `any_model::info().embedding` holds. The defaults are sentence-transformers' for a folder without its files.
struct embedding_settings {
    bool reranks = false;  ///< whether the files describe a reranker, and not an embedder
    std::vector<pooling_mode> pooling{pooling_mode::mean};  ///< the vectors of several stand side by side
    bool include_prompt = true;                             ///< whether a prompt's tokens are pooled too
    bool normalize = false;                                 ///< whether a vector is scaled to length 1
    std::size_t width = 0;    ///< how many of a vector's first elements are kept after that; 0 keeps all
    std::size_t context = 0;  ///< the most tokens in a text; 0 leaves it to the tokenizer and the model
    bool lower_case = false;  ///< whether a text is put in lower case before the tokenizer sees it
    std::map<std::string, std::string> prompts{};  ///< by name; a prompt is put before a text
    std::optional<std::string> default_prompt{};   ///< the name of the one to take when none is asked for
    score_activation activation = score_activation::identity;
    /// If the files ask for a step that weft lacks, the message with which embedding, reranking and converting fail.
    std::string unsupported{};
    decoder_scoring scoring{};  ///< empty but for a decoder that reranks

    bool operator==(const embedding_settings&) const = default;
};

namespace detail {

/// In the order of the enums, and as sentence-transformers and PyTorch spell them.
inline constexpr auto pooling_names =
    std::to_array<std::string_view>({"cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"});
inline constexpr auto score_activation_names = std::to_array<std::string_view>({"identity", "sigmoid", "tanh"});

inline constexpr std::string_view query_slot = "{query}", document_slot = "{document}", prompt_slot = "{prompt}";

/// Calls visit(part, is_slot) for each slot of a question, and for each stretch of its own words.
template <class Visit>
void for_each_question_part(std::string_view question, Visit visit) {
    std::size_t done = 0;
    for (std::size_t at = question.find('{'); at != std::string_view::npos; at = question.find('{', at + 1)) {
        for (const std::string_view slot : {query_slot, document_slot, prompt_slot}) {
            if (!question.substr(at).starts_with(slot)) continue;
            if (at > done) visit(question.substr(done, at - done), false);
            visit(slot, true);
            done = at + slot.size();
        }
    }
    if (done < question.size()) visit(question.substr(done), false);
}

/// The enumerator whose place `name` has among `names`. Otherwise throws an Error whose message starts with `field`.
template <class Enum, class Error = value_error, std::size_t Count>
Enum enumerator_named(const std::array<std::string_view, Count>& names, std::string_view name, std::string_view field) {
    const auto found = std::ranges::find(names, name);
    if (found != names.end()) return static_cast<Enum>(found - names.begin());
    std::string known;
    for (const std::string_view each : names) known += message(known.empty() ? "" : ", ", each);
    fail<Error>(field, " is \"", name, "\", but must be one of ", known);
}

}  // namespace detail

/// As sentence-transformers spells it: "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean" or "lasttoken".
constexpr std::string_view name_of(pooling_mode mode) { return detail::pooling_names[static_cast<std::size_t>(mode)]; }

/// As the enum spells it.
constexpr std::string_view name_of(score_activation activation) {
    return detail::score_activation_names[static_cast<std::size_t>(activation)];
}

}  // namespace weft
