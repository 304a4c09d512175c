// Loads a checkpoint as a model whose type the program chose.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/runtime/loading/load_options.hpp>
#include <weft/llm/runtime/loading/load_parameters.hpp>
#include <weft/llm/runtime/loading/model_maker.hpp>

#include <filesystem>
#include <optional>
#include <utility>

namespace weft {
namespace detail::inline WEFT_ISA {

WEFT_API void load_with(const model_maker& maker, const std::filesystem::path& path, const load_options& options);

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Loads a Hugging Face folder or a model's file, converting its matrices to the spec's dtype if that is fixed.
/// With `options.ranks`, it loads this rank's share.
/// Throws shape_error if the spec fixes an extent at another value, unsupported_error for another architecture or a
/// setting that weft lacks, file_error for a half-finished download, and otherwise as `load_parameters` does.
template <class Model, class Dtypes = default_dtypes>
Model load(const std::filesystem::path& path, const load_options& options = {}) {
    std::optional<Model> model;
    detail::load_with(detail::maker_of(model, Dtypes{}, {}), path, options);
    return *std::move(model);
}

}  // namespace WEFT_ISA
}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/loading/definitions/load.hpp>
#endif
