// Products of plain tensors, which go to cuBLAS.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>

namespace weft::detail::cuda {

template <class = void>
void multiply_plain(statement& pass, const dense_product& p) {
    if (p.inputs > 0) return pass.gpu.products.multiply(pass.gpu.work, p);
    pass.store(dynamic_view<f32, 1>(p.out, p.batches * p.rows * p.outputs), scalar{0});
}

struct plain_linear_launch {
    template <bool InputsFirst, auto Extents, class... Args>
    static void compute(statement& pass, const node<plain_linear_op<InputsFirst>, Extents, Args...>& x, float* out) {
        const auto& [input, bias, w] = x.args;
        const dynamic_view<f32, 2> y(out, element_count(x.shape()) / x.shape().back(), x.shape().back());
        multiply_plain(pass, {.x = pass.dense_floats(input),
                              .w = pass.dense_floats(w),
                              .out = out,
                              .rows = y.extent(0),
                              .inputs = input.shape().back(),
                              .outputs = y.extent(1),
                              .inputs_first = InputsFirst});
        if (bias.shape()[0] > 0) pass.store(y, y + dynamic_view<const f32, 1>(pass.dense_floats(bias), y.extent(1)));
    }
};

struct batched_matmul_launch {
    template <auto Extents, class A, class B>
    static void compute(statement& pass, const node<batched_matmul_op, Extents, A, B>& x, float* out) {
        const auto& [a, b] = x.args;
        const std::size_t m = from_back(a.shape(), 1);
        const std::size_t k = from_back(a.shape());
        const std::size_t n = from_back(b.shape());
        const auto batched = [&](const auto& side, const auto& sizes) -> const float* {
            return std::ranges::equal(side.shape(), sizes) ? pass.dense_floats(side)
                                                           : pass.materialise(side, sizes).data();
        };
        multiply_plain(pass, {.x = batched(a, with_last(x.shape(), k)),
                              .w = batched(b, with_extent(x.shape(), Extents.size() - 2, k)),
                              .out = out,
                              .rows = m,
                              .inputs = k,
                              .outputs = n,
                              .batches = element_count(x.shape()) / (m * n),
                              .inputs_first = true});
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <bool InputsFirst>
struct kernel<detail::plain_linear_op<InputsFirst>, device_memory> : detail::cuda::plain_linear_launch {};
template <>
struct kernel<detail::batched_matmul_op, device_memory> : detail::cuda::batched_matmul_launch {};

}  // namespace weft
