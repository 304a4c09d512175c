// Maps convolution, pooling and quantisation nodes to their kernels. Codes go from one such node to the next as bytes.
#pragma once

#include <weft/cpu/conv/convolution.hpp>
#include <weft/cpu/eval/evaluate.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class T>
WEFT_INLINE simd::floats apply(const quantize_op<T>& op, simd::floats x) {
    return simd::round_within(simd::product(x, op.reciprocal), op.low, op.high) + op.zero_point;
}

/// x's row-major elements, as codes if it gives those and otherwise as floats: where they are if it has them.
template <class X>
auto dense_elements(engine& cpu, const X& x) {
    if constexpr (!gives_codes<X>) {
        return dense_floats(cpu, x);
    } else {
        if constexpr (stored<X>)
            if (x.elements.is_contiguous()) return x.elements.data();
        const view_for<i8, host_memory, X::extents> codes(cpu.scratch.take<i8>(element_count(x.shape())), x.shape());
        ++cpu.counters.temporaries;
        if (!codes.empty()) assign(cpu, codes, x);
        return static_cast<const i8*>(codes.data());
    }
}

template <class X>
concept conv_of_any_dtype = node_of<X, conv_op<typename X::value_type>>;

inline bool is_observed(const engine& cpu, const filter_bank& bank) {
    for (const attached_observer* observer : cpu.observers)
        if (observer->find_conv(bank.known_as) != nullptr) return true;
    return false;
}

/// Runs a conv2d, and the max_pool2d after it.
template <class Conv>
void run_conv(engine& cpu, const Conv& x, const image_window& pool, float* floats, i8* codes) {
    const auto& images = std::get<0>(x.args);
    const auto& bank = static_cast<const packed_filters&>(*x.op.bank);
    const auto* input = dense_elements(cpu, images);
    convolve<typename Conv::value_type>(
        cpu, {bank, image_shape::of(x.op.layout, images.shape()), input, pool, floats, codes});
    if constexpr (!gives_codes<Conv>) {
        for (const attached_observer* observer : cpu.observers)
            if (const named_matrix* known = observer->find_conv(bank.known_as))
                observer->hooks.conv2d({known->name, {input, images.shape()}, {floats, x.shape()}, x.op.layout});
    }
}

template <class T, bool Mean, auto Extents, class X, class Out>
void run_pool(statement& pass, const node<pool_op<T, Mean>, Extents, X>& x, Out* out) {
    const X& images = std::get<0>(x.args);
    const pooling& how = x.op.how;
    if constexpr (!Mean && conv_of_any_dtype<X>) {
        // An observer is shown the whole convolution.
        if (images.op.layout == how.layout && (gives_codes<X> || !is_observed(pass.cpu, *images.op.bank))) {
            if constexpr (std::same_as<Out, i8>)
                return run_conv(pass.cpu, images, how.window, nullptr, out);
            else
                return run_conv(pass.cpu, images, how.window, out, nullptr);
        }
    }
    pool_images(pass, how, image_shape::of(how.layout, images.shape()), dense_elements(pass.cpu, images), out);
}

template <class Linear>
void run_int8_linear(engine& cpu, const Linear& x, float* floats, i8* codes) {
    multiply_codes(cpu, static_cast<const packed_filters&>(*x.op.bank), row_count(x.shape()),
                   dense_elements(cpu, std::get<0>(x.args)), floats, codes);
}

template <class T, auto Extents, class X>
void compute(statement& pass, const node<conv_op<T>, Extents, X>& x, float* out) {
    run_conv(pass.cpu, x, {}, out, nullptr);
}
template <auto Extents, class X>
void compute_codes(statement& pass, const node<conv_op<i8>, Extents, X>& x, i8* out) {
    run_conv(pass.cpu, x, {}, nullptr, out);
}

template <class T, bool Mean, auto Extents, class X>
void compute(statement& pass, const node<pool_op<T, Mean>, Extents, X>& x, float* out) {
    run_pool(pass, x, out);
}
template <bool Mean, auto Extents, class X>
void compute_codes(statement& pass, const node<pool_op<i8, Mean>, Extents, X>& x, i8* out) {
    run_pool(pass, x, out);
}

template <auto Extents, class X>
void compute(statement& pass, const node<int8_linear_op, Extents, X>& x, float* out) {
    run_int8_linear(pass.cpu, x, out, nullptr);
}
template <auto Extents, class X>
void compute_codes(statement& pass, const node<int8_linear_op, Extents, X>& x, i8* out) {
    run_int8_linear(pass.cpu, x, nullptr, out);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
