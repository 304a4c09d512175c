// Part of weft::compiled: the matmul kernels, encoders and decoders of the built-in dtypes, and adapters' kernels.
#include <weft/cpu/adapters/kernels.hpp>
#include <weft/cpu/matmul/packing.hpp>
#include <weft/llm/checkpoint/tensors/dtype_table.hpp>

namespace weft::detail::inline WEFT_ISA {

#define WEFT_DETAIL_DEFINE(T) template const panel_format panel_format_of<T>;
WEFT_DETAIL_COMPILED_DTYPES(WEFT_DETAIL_DEFINE)

template const adapter_kernels& host_adapter_kernels<>();

template dtype_table dtype_table_of<false>(default_dtypes);
template dtype_table dtype_table_of<true>(default_dtypes);

}  // namespace weft::detail::inline WEFT_ISA
