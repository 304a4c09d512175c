// Everything that needs only xsimd: dtypes, tensors, expressions, the CPU executor, blocks and models.
#pragma once

#include <weft/cpu/executor.hpp>
#include <weft/cpu/image_nodes.hpp>
#include <weft/dtype/builtin.hpp>
#include <weft/nn/llama.hpp>
#include <weft/nn/rwkv.hpp>
#include <weft/quant/error_limits.hpp>
#include <weft/tensor/print.hpp>
#include <weft/tensor/slicing.hpp>
