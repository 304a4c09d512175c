// Dtypes, tensors, expressions, the CPU executor, layers, LLaMA and RWKV. It needs only xsimd, as do the other
// families, which are in <weft/models/families.hpp>.
#pragma once

#include <weft/models/llama.hpp>
#include <weft/models/rwkv.hpp>
#include <weft/quant/error_limits.hpp>
#include <weft/tensors.hpp>
