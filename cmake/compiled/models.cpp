// Part of weft::compiled: the built-in models.
#include <weft/llm/runtime/open_model.hpp>

namespace weft::detail::inline WEFT_ISA {

template any_model open_on_cpu(default_families, const std::filesystem::path&, const load_options&, dtype_table);

}  // namespace weft::detail::inline WEFT_ISA
