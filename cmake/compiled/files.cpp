// Part of weft::compiled: reading and writing model files and state files.
#include <weft/io/definitions/read_tensors.hpp>
#include <weft/llm/convert/definitions/convert.hpp>
#include <weft/llm/runtime/states/definitions/state_file.hpp>

namespace weft::detail::inline WEFT_ISA {

template dtype_table dtype_table_of<false>(default_dtypes);
template dtype_table dtype_table_of<true>(default_dtypes);

}  // namespace weft::detail::inline WEFT_ISA
