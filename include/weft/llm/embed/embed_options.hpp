// What one call of an embedder or a reranker takes.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

namespace weft {

/// With neither a prompt nor a prompt's name, the model's default prompt is taken, if it has one.
struct embed_options {
    /// Put before each text, or before a reranker's query. "" turns the default prompt off.
    std::optional<std::string> prompt{};
    /// Takes the model's own prompt of this name, such as "query".
    std::optional<std::string> prompt_name{};
    /// Called before each batch, on the calling thread. What it throws ends the call.
    std::function<void(std::size_t texts_done, std::size_t texts)> progress{};
    /// Ends the call with cancelled_error, within a batch.
    std::stop_token stop{};
};

}  // namespace weft
