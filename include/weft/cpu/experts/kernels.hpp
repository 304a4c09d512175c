// The CPU's kernel for `routed_linear`.
#pragma once

#include <weft/cpu/adapters/hooks.hpp>
#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/experts/observed_experts.hpp>

namespace weft {
namespace detail::inline WEFT_ISA {

/// Writes [rows, k, outputs] for choices of [rows, k].
template <class = void>
[[gnu::noinline]] void multiply_routed(statement& pass, const routed_shape& sizes, reader x, const i32* choices,
                                       std::size_t rows, float* out) {
    const expert_groups groups(pass.cpu.scratch, {choices, sizes.picks}, sizes.experts());
    pass.cpu.counters.product_inputs += sizes.input_rows();
    if (pass.cpu.observers.empty())
        routed_product<>(pass, sizes, groups).run(x, out);
    else
        observed_experts<>(pass, sizes, groups, rows).run(x, out);
    if (pass.cpu.adapted != nullptr) kernels_of(*pass.cpu.adapted).add_routed(pass, sizes, x, choices, rows, out);
}

}  // namespace detail::inline WEFT_ISA

template <std::size_t Stacks>
struct kernel<detail::routed_linear_op<host_memory, Stacks>, host_memory> {
    template <class X>
    static void compute(detail::statement& pass, const X& node, float* out) {
        const auto& [x, choices] = node.args;
        const auto sizes = detail::routed_shape::of(node.op.stacks, x.shape(), choices.shape());
        const i32* chosen = detail::dense_elements(pass.cpu, choices);
        detail::multiply_routed(pass, sizes, detail::rows_of(x, pass), chosen, x.shape()[0], out);
    }
};

}  // namespace weft
