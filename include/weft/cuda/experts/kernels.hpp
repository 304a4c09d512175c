// The GPU's kernel for `routed_linear`.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/cuda/experts/routed_product.hpp>

namespace weft {
namespace detail::cuda {

/// Throws value_error for a choice that is not an expert, unless a graph is being collected.
inline void check_choices(engine& gpu, const routed_shape& sizes, const i32* choices) {
    if (gpu.work.replays()) return;
    std::vector<i32> all(sizes.picks);
    device_memory::download(all.data(), choices, all.size() * sizeof(i32));
    for (std::size_t pick = 0; pick < all.size(); ++pick)
        if (static_cast<std::size_t>(all[pick]) >= sizes.experts()) fail_choice(all[pick], pick, sizes.experts());
}

}  // namespace detail::cuda

template <std::size_t Stacks>
struct kernel<detail::routed_linear_op<device_memory, Stacks>, device_memory> {
    template <class X>
    static void compute(detail::cuda::statement& pass, const X& node, float* out) {
        const auto& x = std::get<0>(node.args);
        const auto& choices = std::get<1>(node.args);
        const auto sizes = detail::routed_shape::of(node.op.stacks, x.shape(), choices.shape());
        const i32* chosen = pass.dense_elements(choices);
        detail::cuda::check_choices(pass.gpu, sizes, chosen);
        detail::cuda::routed_product<>(pass.gpu, sizes, pass.dense_floats(x), chosen).run(out);
    }
};

}  // namespace weft
