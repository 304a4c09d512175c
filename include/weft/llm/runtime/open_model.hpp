// Opens any checkpoint that weft can run, finding its format, architecture, dtypes and tokenizer.
#pragma once

#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/loading/load.hpp>
#include <weft/text/open_tokenizer.hpp>

#include <filesystem>

namespace weft {
namespace detail::inline WEFT_ISA {

/// A template, so that the models are compiled only for a program that opens one.
template <class = void>
any_model open_on_cpu(const std::filesystem::path& path, const load_options& options, dtype_table dtypes);

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Opens a Hugging Face folder or a model's file, with kernels for each of `Dtypes` compiled in. A model whose own
/// tokenizer is missing or unreadable opens without one. Throws as `load` does.
template <class Dtypes = default_dtypes>
any_model open_model(const std::filesystem::path& path, const load_options& options = {}) {
    return detail::open_on_cpu(path, options, detail::dtype_table_of<true>(Dtypes{}));
}

}  // namespace WEFT_ISA
}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/definitions/open_model.hpp>
#endif
