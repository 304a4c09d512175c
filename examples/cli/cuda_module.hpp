// The one function of weft-cuda.so. The weft program loads it only for --device cuda, so it starts without CUDA.
#pragma once

#include <weft/expr/collective.hpp>

namespace weft {
class accelerator;
}

/// A new accelerator on the given device, which is linked to the other `ranks` if there are any. Throws weft::error.
extern "C" [[gnu::visibility("default")]] weft::accelerator* weft_open_cuda(std::size_t device,
                                                                            weft::rank_group* ranks);
