// Dtypes, tensors, expressions, blocks and models on an NVIDIA GPU. Compile it with nvcc, and link weft::cuda.
#pragma once

#include <weft/cuda/tensor.hpp>
#include <weft/dtype/builtin.hpp>
#include <weft/expr/operation.hpp>
#include <weft/models/llama.hpp>
#include <weft/models/rwkv.hpp>
#include <weft/tensor/print.hpp>
#include <weft/tensor/unstack.hpp>

namespace weft {

/// A spec whose parameters, states and activations are on the device: `llama<on_device<llama_spec>>`.
template <class Spec>
struct on_device : Spec {
    using memory = device_memory;
};

}  // namespace weft
