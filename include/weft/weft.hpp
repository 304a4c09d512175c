// Everything that needs only xsimd: dtypes, tensors, expressions, the CPU executor, blocks and models.
#pragma once

#include <weft/cpu/conv/image_nodes.hpp>
#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>
#include <weft/expr/operation.hpp>
#include <weft/models/families.hpp>
#include <weft/quant/error_limits.hpp>
#include <weft/tensor/print.hpp>
#include <weft/tensor/slicing.hpp>
