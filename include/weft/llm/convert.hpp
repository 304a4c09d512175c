// Writes any model that weft reads in another format or dtype.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/cpu/simd/target.hpp>
#include <weft/llm/convert/options.hpp>

#include <filesystem>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

/// The name of the format that `convert` would write. Throws value_error if there is none.
WEFT_API std::string_view output_format_name(const std::filesystem::path& output, const convert_options& options);

}  // namespace weft::detail::inline WEFT_ISA

namespace weft::inline WEFT_ISA {

/// Writes the model at `model`, any that `open_model` opens, to `output`. It works through a few rows at a time, and
/// the output appears whole or not at all. Throws as `load` does for the input, value_error for a bad option or an
/// output that is an input, and unsupported_error for what the format cannot hold. Throws file_error if the output is
/// write-protected or a folder that is not empty, if an input changes meanwhile, or if writing fails.
WEFT_API convert_report convert(const std::filesystem::path& model, const std::filesystem::path& output,
                                const convert_options& options = {});

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/convert/definitions/convert.hpp>
#endif
