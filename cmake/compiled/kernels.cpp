// Part of weft::compiled: the matmul kernels of the built-in dtypes.
#include <weft/cpu/matmul/packing.hpp>

namespace weft::detail::inline WEFT_ISA {

#define WEFT_DETAIL_DEFINE(T) template const panel_format panel_format_of<T>;
WEFT_DETAIL_COMPILED_DTYPES(WEFT_DETAIL_DEFINE)

}  // namespace weft::detail::inline WEFT_ISA
