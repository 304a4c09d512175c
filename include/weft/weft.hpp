// Everything that needs only xsimd: dtypes, tensors, expressions, the CPU executor, blocks and models.
#pragma once

#include <weft/models/families.hpp>
#include <weft/quant/error_limits.hpp>
#include <weft/tensors.hpp>
