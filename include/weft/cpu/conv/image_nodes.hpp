// Maps convolution, pooling and quantisation nodes to their kernels. Codes go from one such node to the next as bytes.
#pragma once

#include <weft/cpu/conv/convolution.hpp>
#include <weft/cpu/eval/evaluate.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

template <class X>
concept conv_of_any_dtype = node_of<X, conv_op<typename X::value_type>>;

inline bool is_observed(const engine& cpu, const filter_bank& bank) {
    for (const attached_observer* observer : cpu.observers)
        if (observer->find_conv(bank.known_as) != nullptr) return true;
    return false;
}

/// `out` if it points to T, and otherwise null.
template <class T, class Out>
T* pointer_if([[maybe_unused]] Out* out) {
    if constexpr (std::same_as<T, Out>)
        return out;
    else
        return nullptr;
}

/// Runs a conv2d, and the max_pool2d after it.
template <class Conv, class Out>
void run_conv(engine& cpu, const Conv& x, const image_window& pool, Out* out) {
    float* const floats = pointer_if<float>(out);
    const auto& images = std::get<0>(x.args);
    const auto& bank = static_cast<const packed_filters&>(*x.op.bank);
    const auto* input = dense_elements(cpu, images);
    convolve<typename Conv::value_type>(
        cpu, {bank, image_shape::of(x.op.layout, images.shape()), input, pool, floats, pointer_if<i8>(out)});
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
        if (images.op.layout == how.layout && (gives_codes<X> || !is_observed(pass.cpu, *images.op.bank)))
            return run_conv(pass.cpu, images, how.window, out);
    }
    pool_images(pass, how, image_shape::of(how.layout, images.shape()), dense_elements(pass.cpu, images), out);
}

/// What a node of dtype T can be written as: codes can go straight to floats.
template <class Out, class T>
concept floats_or = std::same_as<Out, f32> || std::same_as<Out, T>;

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <class T>
struct kernel<detail::quantize_op<T>, host_memory> {
    WEFT_INLINE static simd::floats run(const detail::quantize_op<T>& op, simd::floats x) {
        return simd::round_within(simd::product(x, op.reciprocal), op.low, op.high) + op.zero_point;
    }
};

template <class T>
struct kernel<detail::conv_op<T>, host_memory> {
    template <class X, detail::floats_or<T> Out>
    static void compute(detail::statement& pass, const X& x, Out* out) {
        detail::run_conv(pass.cpu, x, {}, out);
    }
};

template <class T, bool Mean>
struct kernel<detail::pool_op<T, Mean>, host_memory> {
    template <class X, detail::floats_or<T> Out>
    static void compute(detail::statement& pass, const X& x, Out* out) {
        detail::run_pool(pass, x, out);
    }
};

template <>
struct kernel<detail::int8_linear_op, host_memory> {
    template <class X, detail::floats_or<i8> Out>
    static void compute(detail::statement& pass, const X& x, Out* out) {
        detail::multiply_codes(pass.cpu, static_cast<const detail::packed_filters&>(*x.op.bank),
                               detail::row_count(x.shape()), detail::dense_elements(pass.cpu, std::get<0>(x.args)),
                               detail::pointer_if<float>(out), detail::pointer_if<i8>(out));
    }
};

}  // namespace weft
WEFT_END_INTRINSICS
