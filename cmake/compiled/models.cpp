// Part of weft::compiled: the arithmetic of the built-in models.
#include <weft/llm/runtime/open_model.hpp>

namespace weft::detail::inline WEFT_ISA {

template std::vector<model_passes> passes_of_each(default_families);

}  // namespace weft::detail::inline WEFT_ISA
