// Products that read their sides in place: those with a vector, those of integers, and conv1d.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/cpu/vectors/conv1d.hpp>
#include <weft/cpu/vectors/integer_product.hpp>
#include <weft/cpu/vectors/matrix_vector.hpp>

namespace weft::detail::inline WEFT_ISA {

template <bool VectorFirst>
struct matrix_vector_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, float* out) {
        if constexpr (VectorFirst) {
            const float* vector = dense_floats(pass.cpu, std::get<0>(x.args));
            multiply(pass, readable(pass.cpu, std::get<1>(x.args)), vector, out);
        } else {
            const strided matrix = readable(pass.cpu, std::get<0>(x.args));
            multiply(pass, matrix, dense_floats(pass.cpu, std::get<1>(x.args)), out);
        }
    }

private:
    /// A packed dtype can be read only along its last axis.
    template <class X>
    static strided readable(engine& cpu, const X& x) {
        if constexpr (stored<X> && (!VectorFirst || scalar_dtype<typename X::value_type>))
            return strided(x.elements);
        else
            return materialise(cpu, x);
    }

    static void multiply(statement& pass, strided matrix, const float* vector, float* out) {
        if constexpr (VectorFirst) {
            std::swap(matrix.extents[matrix.rank - 2], matrix.extents[matrix.rank - 1]);
            std::swap(matrix.strides[matrix.rank - 2], matrix.strides[matrix.rank - 1]);
        }
        const shape<1> depth{matrix.columns()};
        const contraction plan({matrix.sizes(), {matrix.strides.data(), matrix.rank}}, {depth, shape<1>{1}}, false);
        matrix_vector_product<>(matrix, plan, vector).write(pass, out);
    }
};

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
struct kernel<detail::matrix_vector_op, host_memory> : detail::matrix_vector_kernel<false> {};
template <>
struct kernel<detail::vector_matrix_op, host_memory> : detail::matrix_vector_kernel<true> {};
template <bool Transposed>
struct kernel<detail::integer_product_op<Transposed>, host_memory> : detail::integer_product_kernel<Transposed> {};
template <>
struct kernel<detail::conv1d_op, host_memory> : detail::conv1d_kernel {};

}  // namespace weft
