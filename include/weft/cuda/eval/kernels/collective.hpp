// Sums and joins over ranks.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/collective.hpp>

namespace weft::detail::cuda {

struct collective_launch {
    template <auto Extents, class X>
    static void compute(statement& pass, const node<collective_op<device_memory>, Extents, X>& x, float* out) {
        constexpr std::size_t rank = std::max<std::size_t>(rank_of<X>, 1);
        const X& own = std::get<0>(x.args);
        const std::size_t count = element_count(own.shape());
        pass.store(dynamic_view<f32, rank>(out + x.op.own_offset(count), padded<rank>(own.shape())), own);
        // NCCL needs all ranks to capture a collective together or not at all, and each finds its graphs by itself.
        if (x.op.ranks != nullptr)
            pass.gpu.work.between_graphs([&](cudaStream_t stream) { x.op.run(out, count, stream); });
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::collective_op<device_memory>, device_memory> : detail::cuda::collective_launch {};

}  // namespace weft
