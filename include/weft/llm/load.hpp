// Loads a checkpoint as a model whose type the program chose.
#pragma once

#include <weft/llm/llama_architecture.hpp>
#include <weft/llm/load_share.hpp>
#include <weft/llm/rwkv_architecture.hpp>

#include <filesystem>

namespace weft {
namespace detail::inline WEFT_ISA {

template <class... Models>
struct model_list {};

/// The models that `open_model` tries, in order.
using known_models = model_list<llama<>, rwkv<>>;

template <class Model, class Dtypes>
Model load_checkpoint(const checkpoint& file, const load_options& options) {
    return load_share<Model, Dtypes>(file, architecture<Model>::plan(file), options, {});
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Loads a Hugging Face folder or a model's file, converting its matrices to the spec's dtype if that is fixed.
/// With `options.ranks`, it loads this rank's share.
/// Throws shape_error if the spec fixes an extent at another value, unsupported_error for another architecture or a
/// setting that weft lacks, file_error for a half-finished download, and otherwise as `load_parameters` does.
template <class Model, class Dtypes = default_dtypes>
Model load(const std::filesystem::path& path, const load_options& options = {}) {
    const detail::checkpoint file = detail::open_checkpoint(path);
    if (!detail::architecture<Model>::recognises(file))
        detail::refuse_architecture(file, detail::architecture<Model>::names);
    return detail::load_checkpoint<Model, Dtypes>(file, options);
}

}  // namespace WEFT_ISA
}  // namespace weft
