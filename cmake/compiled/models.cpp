// Part of weft::compiled: the built-in models, and their loaders.
#include <weft/llm/runtime/definitions/open_model.hpp>
#include <weft/llm/runtime/definitions/open_on_device.hpp>
#include <weft/llm/runtime/loading/definitions/load.hpp>
#include <weft/llm/runtime/loading/definitions/load_parameters.hpp>

namespace weft::detail::inline WEFT_ISA {

template any_model open_on_cpu<>(const std::filesystem::path& path, const load_options& options, dtype_table dtypes);
template any_model open_on_device<>(const std::filesystem::path& path, const accelerator& device,
                                    const load_options& options, dtype_table dtypes);

}  // namespace weft::detail::inline WEFT_ISA
