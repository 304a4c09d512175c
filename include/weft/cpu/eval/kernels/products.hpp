// Products, as sources that the matmul driver fills tile by tile.
#pragma once

#include <weft/cpu/eval/kernels/vectors.hpp>
#include <weft/cpu/matmul/deferred_matrix.hpp>
#include <weft/cpu/matmul/matmul.hpp>
#include <weft/cpu/matmul/packing.hpp>
#include <weft/cpu/observed.hpp>

namespace weft::detail::inline WEFT_ISA {

/// The statement's one evaluation of x.
template <class X>
product_input& input_of(const X& x, statement& pass) {
    static char type = 0;  // only its address is used
    for (product_input* input = pass.inputs; input != nullptr; input = input->next)
        if (input->type == &type && same_values(*static_cast<const X*>(input->node), x)) return *input;
    const reader rows = rows_of(x, pass);
    pass.inputs = &pass.cpu.scratch.make<product_input>(&x, &type, rows, from_back(x.shape()), nullptr, pass.inputs);
    return *pass.inputs;
}

/// A plain matrix as panels in scratch: in its own dtype if that is packed, and otherwise in f32.
template <bool InputsFirst, class W>
std::pair<const panel_format*, const std::byte*> pack_plain(engine& cpu, const W& w) {
    constexpr bool keeps_dtype = !InputsFirst && stored<W> && packed_dtype<typename W::value_type>;
    const panel_format& format = panel_format_of<std::conditional_t<keeps_dtype, typename W::value_type, f32>>;
    const std::size_t outputs = w.shape()[InputsFirst ? 1 : 0];
    const std::size_t inputs = w.shape()[InputsFirst ? 0 : 1];
    auto* panels = cpu.scratch.take<std::byte>(matrix_bytes(format, outputs, inputs));
    if constexpr (keeps_dtype) {
        std::fill_n(panels, matrix_bytes(format, outputs, inputs), std::byte{});
        pack_panels(cpu.pool, format, outputs, inputs, panels, [&](std::size_t row, std::size_t /*thread*/) {
            return reinterpret_cast<const std::byte*>(w.elements[row].data());
        });
    } else {
        statement pass(cpu);
        pack_float_panels(pass, rows_of(w, pass), InputsFirst, outputs, inputs, reinterpret_cast<float*>(panels));
    }
    return {&format, panels};
}

struct product_kernel {
    static constexpr bool packs_sides = true;

    template <class X>
    static const source& tiles(const X& x, frame& in) {
        if constexpr (!node_of<X, linear_op<host_memory>>) {
            if (const source* row = single_row_product(x, in)) return *row;
        }
        engine& cpu = in.pass.cpu;
        product_input& input = input_of(std::get<0>(x.args), in.pass);
        const auto& bias = std::get<1>(x.args);
        const float* offsets = bias.shape()[0] == 0 ? nullptr : dense_floats(cpu, bias);
        if constexpr (node_of<X, linear_op<host_memory>>) {
            return in.make<product>(in, input, format_of(x.op.matrix), panels_of(cpu, x.op.matrix), offsets,
                                    x.op.matrix.data.get(), x.op.matrix.order.get());
        } else {
            const auto& w = std::get<2>(x.args);
            const auto [format, panels] = pack_plain<node_of<X, plain_linear_op<true>>>(cpu, w);
            const void* address = nullptr;
            if constexpr (stored<decltype(w)>) address = w.elements.data();
            return in.make<product>(in, input, *format, panels, offsets, address);
        }
    }
};

struct batched_matmul_kernel {
    template <auto Extents, class A, class B>
    static void compute(statement& pass, const node<batched_matmul_op, Extents, A, B>& x, float* out) {
        const auto& [a, b] = x.args;
        if (multiply_small_batches(pass, a, b, out)) return;
        const std::size_t m = from_back(a.shape(), 1);
        const std::size_t k = from_back(a.shape());
        const std::size_t n = from_back(b.shape());
        // Seen as rows of whole matrices, the batches broadcast as rows do.
        const auto matrices = [&](const auto& side) {
            const auto sizes = with_last(without_axis(side.shape(), side.shape().size() - 1),
                                         from_back(side.shape(), 1) * from_back(side.shape()));
            return row_finder(strided(const_cast<float*>(dense_floats(pass.cpu, side)), sizes),
                              std::span(x.shape()).first(Extents.size() - 1));
        };
        const row_finder lefts = matrices(a);
        const row_finder rights = matrices(b);
        using matrix =
            view<std::conditional_t<Extents.empty(), void, const f32>, dyn, dyn>;  // dependent, to instantiate late
        for (std::size_t batch = 0; batch < row_count(x.shape()) / m; ++batch)
            store(pass.cpu, strided(out + batch * m * n, shape<2>{m, n}),
                  matmul(matrix(reinterpret_cast<const float*>(lefts[batch]), m, k),
                         matrix(reinterpret_cast<const float*>(rights[batch]), k, n)));
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::linear_op<host_memory>, host_memory> : detail::product_kernel {};
template <bool InputsFirst>
struct kernel<detail::plain_linear_op<InputsFirst>, host_memory> : detail::product_kernel {};
template <>
struct kernel<detail::batched_matmul_op, host_memory> : detail::batched_matmul_kernel {};

}  // namespace weft
