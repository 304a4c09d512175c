// Part of weft::compiled: reading and writing model files and state files.
#include <weft/io/definitions/read_tensors.hpp>
#include <weft/llm/convert/definitions/convert.hpp>
#include <weft/llm/runtime/definitions/opening.hpp>
#include <weft/llm/runtime/loading/definitions/load.hpp>
#include <weft/llm/runtime/loading/definitions/load_parameters.hpp>
#include <weft/llm/runtime/open_on_device.hpp>
#include <weft/llm/runtime/states/definitions/state_file.hpp>

namespace weft::detail::inline WEFT_ISA {

template dtype_table dtype_table_of<false>(default_dtypes);
template dtype_table dtype_table_of<true>(default_dtypes);
template convert_report convert_among(default_families, const std::filesystem::path&, const std::filesystem::path&,
                                      const convert_options&);
template any_model open_on_device(default_families, const std::filesystem::path&, const accelerator&,
                                  const load_options&, dtype_table);

}  // namespace weft::detail::inline WEFT_ISA
