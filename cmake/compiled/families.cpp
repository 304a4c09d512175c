// Part of weft::compiled: making the built-in models, and listing their settings and parameters.
#include <weft/llm/convert.hpp>
#include <weft/llm/runtime/open_on_device.hpp>

namespace weft::detail::inline WEFT_ISA {

template any_model open_on_cpu(default_families, const std::filesystem::path&, const load_options&, dtype_table);
template any_model open_on_device(default_families, const std::filesystem::path&, const accelerator&,
                                  const load_options&, dtype_table);
template convert_report convert_among(default_families, const std::filesystem::path&, const std::filesystem::path&,
                                      const convert_options&);

}  // namespace weft::detail::inline WEFT_ISA
