// Writes any model that weft reads in another format or dtype.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/cpu/simd/target.hpp>
#include <weft/llm/checkpoint/family_entry.hpp>
#include <weft/llm/convert/options.hpp>
#include <weft/models/families.hpp>

#include <filesystem>
#include <string_view>

namespace weft::detail::inline WEFT_ISA {

/// The name of the format that `convert` would write. Throws value_error if there is none.
WEFT_API std::string_view output_format_name(const std::filesystem::path& output, const convert_options& options);

WEFT_API convert_report convert_among(std::span<const family_entry> families, const std::filesystem::path& model,
                                      const std::filesystem::path& output, const convert_options& options);

template <class... Families>
convert_report convert_among(family_list<Families...> /*list*/, const std::filesystem::path& model,
                             const std::filesystem::path& output, const convert_options& options) {
    const std::array entries{entry_of<Families>()...};
    return convert_among(entries, model, output, options);
}

#ifdef WEFT_COMPILED
extern template convert_report convert_among(default_families, const std::filesystem::path&,
                                             const std::filesystem::path&, const convert_options&);
#endif

}  // namespace weft::detail::inline WEFT_ISA

namespace weft::inline WEFT_ISA {

/// Writes the model at `model`, any of `Families`, to `output`. It works through a few rows at a time, and
/// the output appears whole or not at all. Throws as `load` does for the input, value_error for a bad option or an
/// output that is an input, and unsupported_error for what the format cannot hold. Throws file_error if the output is
/// write-protected or a folder that is not empty, if an input changes meanwhile, or if writing fails.
template <class Families = default_families>
convert_report convert(const std::filesystem::path& model, const std::filesystem::path& output,
                       const convert_options& options = {}) {
    return detail::convert_among(Families{}, model, output, options);
}

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/convert/definitions/convert.hpp>
#endif
