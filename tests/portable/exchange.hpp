// What two files with different instruction sets pass to each other.
#pragma once

#include <weft/tensor/tensor.hpp>
#include <weft/tensor/weights.hpp>

#include <array>

namespace exchange {

using rows = weft::tensor<weft::f32, weft::dyn, 3>;
using layout = std::array<std::size_t, 8>;

/// It is not inline, so each file has its own.
constexpr layout layout_here{sizeof(rows),
                             alignof(rows),
                             sizeof(weft::tensor<weft::f32, 5>),
                             alignof(weft::tensor<weft::f32, 5>),
                             sizeof(weft::any_weights),
                             alignof(weft::any_weights),
                             sizeof(weft::view<weft::f32, weft::dyn>),
                             weft::host_memory::alignment};

layout native_layout();

/// Frees `given`, and makes a tensor with one row more, whose last element is twice that of `given`.
rows grow_natively(rows&& given);

}  // namespace exchange
