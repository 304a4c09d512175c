// Part of weft::compiled: the matmul kernels of the dtypes with small blocks.
#include <weft/cpu/packing.hpp>

namespace weft::detail::inline WEFT_ISA {

#define WEFT_DETAIL_DEFINE(T) template const panel_format panel_format_of<T>;
WEFT_DETAIL_SMALL_BLOCK_DTYPES(WEFT_DETAIL_DEFINE)

}  // namespace weft::detail::inline WEFT_ISA
