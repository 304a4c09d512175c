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

    bool operator==(const embedding_settings&) const = default;
};

namespace detail {

/// In the order of the enums, and as sentence-transformers and PyTorch spell them.
inline constexpr auto pooling_names =
    std::to_array<std::string_view>({"cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"});
inline constexpr auto score_activation_names = std::to_array<std::string_view>({"identity", "sigmoid", "tanh"});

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
