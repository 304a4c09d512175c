// What a model's own files say about generating text with it.
#pragma once

#include <weft/text/token.hpp>

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft {

/// The settings in a model's generation_config.json, or in GGUF's `general.sampling.*`. Each has the name and the
/// meaning of the option that it is the default of, and is empty if the model does not say.
struct generation_defaults {
    /// A `penalty_window` that covers any context, as transformers' penalty does.
    static constexpr std::size_t whole_text = std::size_t{1} << 20;

    std::optional<float> temperature{};  ///< 0 if `do_sample` is false
    std::optional<std::size_t> top_k{};
    std::optional<float> top_p{};
    std::optional<float> min_p{};
    std::optional<float> repeat_penalty{};
    std::optional<std::size_t> penalty_window{};
    std::optional<std::size_t> max_tokens{};
    std::vector<std::string> stop_strings{};
    std::vector<token> banned_tokens{};  ///< never to be chosen; sorted, and none is negative

    /// The settings that weft cannot obey, by their names in generation_config.json, with their values as JSON.
    std::map<std::string, std::string> unsupported{};
    /// A message that names the file and the first setting that is unsupported or malformed. Empty if there is none.
    std::string refusal{};

    bool operator==(const generation_defaults&) const = default;
};

}  // namespace weft
