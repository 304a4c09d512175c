// Fills the parameters of any block or model from a file's tensors, knowing only what its `visit` lists.
#pragma once

#include <weft/llm/parameter_loader.hpp>

namespace weft {
inline namespace WEFT_ISA {

/// Gives values to every member that `module.visit` lists, which must already have its shape, from the part of the
/// file's tensor that its placement names. Weights of a fixed dtype are converted to it, and others take one of
/// `Dtypes`. Throws file_error for a tensor that is missing, of another shape or not finite, unsupported_error for
/// a tensor that nothing uses or a dtype that weft lacks, and memory_error if the weights would not fit.
template <class Dtypes = default_dtypes, class Module>
void load_parameters(Module& module, const tensor_file& file, const load_options& options = {},
                     const parameter_map& map = {}) {
    using namespace detail;
    parameter_loader(file, map, options, slots_of<Dtypes>(module, {}), dtype_table_of<false>(Dtypes{})).run();
}

}  // namespace WEFT_ISA
}  // namespace weft
