// Fills the parameters of any block or model from a file's tensors, knowing only what its `visit` lists.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/llm/runtime/loading/load_options.hpp>
#include <weft/llm/runtime/loading/parameter_slot.hpp>

#include <vector>

namespace weft {
namespace detail::inline WEFT_ISA {

WEFT_API void fill_slots(std::vector<parameter_slot> slots, const tensor_file& file, const parameter_map& map,
                         const load_options& options, dtype_table decoders);

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Gives values to every member that `module.visit` lists, which must already have its shape, from the part of the
/// file's tensor that its placement names. Weights of a fixed dtype are converted to it, and others take one of
/// `Dtypes`. Throws file_error for a tensor that is missing, of another shape or not finite, unsupported_error for
/// a tensor that nothing uses or a dtype that weft lacks, and memory_error if the weights would not fit.
template <class Dtypes = default_dtypes, class Module>
void load_parameters(Module& module, const tensor_file& file, const load_options& options = {},
                     const parameter_map& map = {}) {
    detail::fill_slots(detail::slots_of(module, Dtypes{}, {}), file, map, options,
                       detail::dtype_table_of<false>(Dtypes{}));
}

}  // namespace WEFT_ISA
}  // namespace weft

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/loading/definitions/load_parameters.hpp>
#endif
