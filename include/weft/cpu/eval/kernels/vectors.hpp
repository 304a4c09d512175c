// Products that read their sides in place: those with a vector, batches of small ones, those of integers, and conv1d.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/vectors/batched_product.hpp>
#include <weft/cpu/vectors/conv1d.hpp>
#include <weft/cpu/vectors/integer_product.hpp>
#include <weft/cpu/vectors/matrix_vector.hpp>
#include <weft/cpu/vectors/row_product.hpp>

namespace weft::detail::inline WEFT_ISA {

struct matrix_vector_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& [a, b] = x.args;
        strided matrix;
        if constexpr (stored<argument<0, X>>)
            matrix = strided(a.elements);
        else
            matrix = materialise(pass.cpu, a);
        const contraction plan({matrix.sizes(), {matrix.strides.data(), matrix.rank}}, {b.shape(), shape<1>{1}}, false);
        matrix_vector_product<>(matrix, plan, dense_floats(pass.cpu, b)).write(pass, out);
    }
};

template <class X>
concept stored_f32 = stored<X> && std::same_as<typename X::value_type, f32>;

template <class Row, class Bias, class W>
[[gnu::noinline]] const source* multiply_single_row(const Row& row, const Bias& bias, const W& w, bool inputs_first,
                                                    frame& in) {
    engine& cpu = in.pass.cpu;
    if (in.rows != 1 || !cpu.observers.empty()) return nullptr;
    const shape<1> depth{from_back(row.shape())};
    const contraction plan({depth, shape<1>{1}}, {w.shape(), w.strides()}, !inputs_first);
    if (!row_product<>::can_read(plan)) return nullptr;
    auto* result = cpu.scratch.take<float>(in.columns);
    const source& stored_result = in.stored(strided(result, in.sizes));
    statement pass(cpu);
    auto* factors = cpu.scratch.take<float>(plan.depth);
    const reader values = rows_of(row, pass);
    pass.run(1, [&](std::size_t /*task*/, const workspace& work) {
        std::copy_n(values.read({0, 0, plan.depth}, work), plan.depth, factors);
    });
    ++cpu.counters.product_inputs;
    row_product<>(factors, w.data(), plan, bias.shape()[0] == 0 ? nullptr : dense_floats(cpu, bias))
        .write(pass, result);
    return &stored_result;
}

/// The result of a product that has one row, if its matrix can be read in place, and otherwise null.
template <bool InputsFirst, auto Extents, class Row, class Bias, class W>
const source* single_row_product(const node<plain_linear_op<InputsFirst>, Extents, Row, Bias, W>& x, frame& in) {
    if constexpr (stored_f32<W> && may_equal(from_back(Extents, 1), 1))
        return multiply_single_row(std::get<0>(x.args), std::get<1>(x.args), std::get<2>(x.args).elements, InputsFirst,
                                   in);
    else
        return nullptr;
}

struct vector_matrix_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const auto& [a, b] = x.args;
        const float* row = dense_floats(pass.cpu, a);
        if constexpr (stored_f32<argument<1, X>>) {
            const contraction plan({a.shape(), shape<1>{1}}, {b.shape(), b.elements.strides()}, false);
            if (row_product<>::can_read(plan))
                return row_product<>(row, b.elements.data(), plan, nullptr).write(pass, out);
        }
        const contraction plan({a.shape(), shape<1>{1}}, {b.shape(), dense_strides<f32>(b.shape())}, false);
        row_product<>(row, dense_floats(pass.cpu, b), plan, nullptr).write(pass, out);
    }
};

/// x's own elements if they are f32, and otherwise a dense copy.
template <class X>
auto float_elements([[maybe_unused]] engine& cpu, const X& x) {
    if constexpr (stored_f32<X>)
        return x.elements;
    else
        return dense_view(dense_floats(cpu, x), x.shape());
}

/// Writes the result of a batched_matmul_op, unless its matrices are large enough to gain from packing.
template <class A, class B>
bool multiply_small_batches(statement& pass, const A& left, const B& right, float* out) {
    if (!batched_product<>::suits(from_back(right.shape(), 1), from_back(right.shape())) || !pass.cpu.observers.empty())
        return false;
    const auto a = float_elements(pass.cpu, left);
    const auto b = float_elements(pass.cpu, right);
    const contraction plan({a.shape(), a.strides()}, {b.shape(), b.strides()}, false);
    batched_product<>(a.data(), b.data(), plan).write(pass, out);
    return true;
}

template <bool Transposed>
struct integer_product_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, i32* out) {
        const auto a = readable(pass.cpu, std::get<0>(x.args));
        const auto b = readable(pass.cpu, std::get<1>(x.args));
        const contraction plan({a.shape(), a.strides()}, {b.shape(), b.strides()}, Transposed);
        constexpr bool bytes = sizeof(*a.data()) == 1 && sizeof(*b.data()) == 1;
        integer_product<bytes>(integer_elements(a.data()), integer_elements(b.data()), plan).write(pass, out);
    }

private:
    template <class X>
    static auto readable(engine& cpu, const X& x) {
        if constexpr (stored<X>)
            return x.elements;
        else
            return dense_view(dense_elements(cpu, x), x.shape());
    }
};

struct conv1d_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        const float* input = dense_floats(pass.cpu, std::get<0>(x.args));
        const float* filters = dense_floats(pass.cpu, std::get<1>(x.args));
        const auto& bias = std::get<2>(x.args);
        const float* offsets = bias.shape()[0] == 0 ? nullptr : dense_floats(pass.cpu, bias);
        conv1d_driver<>(x.op.plan, input, filters, offsets).write(pass, out);
    }
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <>
struct kernel<detail::matrix_vector_op, host_memory> : detail::matrix_vector_kernel {};
template <>
struct kernel<detail::vector_matrix_op, host_memory> : detail::vector_matrix_kernel {};
template <bool Transposed>
struct kernel<detail::integer_product_op<Transposed>, host_memory> : detail::integer_product_kernel<Transposed> {};
template <>
struct kernel<detail::conv1d_op, host_memory> : detail::conv1d_kernel {};

}  // namespace weft
