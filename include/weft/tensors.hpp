// Dtypes, tensors, expressions and the CPU executor. Having no models, it compiles sooner than <weft/weft.hpp>.
#pragma once

#include <weft/cpu/conv/image_nodes.hpp>
#include <weft/cpu/executor.hpp>
#include <weft/dtype/builtin.hpp>
#include <weft/expr/operation.hpp>
#include <weft/tensor/adapters.hpp>
#include <weft/tensor/print.hpp>
#include <weft/tensor/slicing.hpp>
#include <weft/tensor/unstack.hpp>
