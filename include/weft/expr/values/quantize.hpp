// Between real numbers and int8 codes, and elementwise operations on codes. All fuse like other elementwise nodes.
#pragma once

#include <weft/dtype/quantization.hpp>
#include <weft/expr/values/elementwise.hpp>

namespace weft {
namespace detail {

/// Gives quantization::code of each value.
template <class T>
struct quantize_op : elementwise_op {
    using value_type = T;
    float reciprocal, zero_point, low, high;  // low and high are the codes' limits less the zero point
    bool operator==(const quantize_op&) const = default;
};

template <class T, class X>
auto codes_of(std::string_view what, X&& x, const quantization& q, code_range codes = {}) {
    check_quantization(what, q, codes);
    return elementwise_node(quantize_op<T>{{},
                                           1 / q.scale,
                                           static_cast<float>(q.zero_point),
                                           static_cast<float>(codes.min - q.zero_point),
                                           static_cast<float>(codes.max - q.zero_point)},
                            hold(std::forward<X>(x)));
}

}  // namespace detail

// Each of these throws value_error for a scale that is not positive, or a zero point that is not a code.

/// The i8 code of each value.
template <expression X>
auto quantize(X&& x, const quantization& q) {
    return detail::codes_of<i8>("quantize", std::forward<X>(x), q);
}

/// The value of each i8 code.
template <expression X>
auto dequantize(X&& codes, const quantization& q) {
    static_assert(std::same_as<typename std::remove_cvref_t<X>::value_type, i8>,
                  "weft: this operation takes i8 codes; quantize() the values first");
    detail::check_quantization("dequantize", q);
    return (std::forward<X>(codes) - static_cast<float>(q.zero_point)) * q.scale;
}

/// Each value moved to the nearest that has a code, as in quantisation-aware training.
template <expression X>
auto fake_quantize(X&& x, const quantization& q, code_range codes = {}) {
    return (detail::codes_of<f32>("fake_quantize", std::forward<X>(x), q, codes) - q.zero_point) * q.scale;
}

/// ReLU of i8 codes, which keep their quantization.
template <expression X>
auto relu(X&& codes, const quantization& q) {
    static_assert(std::same_as<typename std::remove_cvref_t<X>::value_type, i8>,
                  "weft: this operation takes i8 codes; quantize() the values first");
    detail::check_quantization("relu", q);
    return detail::elementwise_node(detail::quantize_op<i8>{{}, 1, 0, static_cast<float>(q.zero_point), 127},
                                    detail::hold(std::forward<X>(codes)));
}

/// The codes, under `output`, of the sum of two tensors of codes. It broadcasts, and rounds once.
template <expression A, expression B>
auto add(A&& a, const quantization& of_a, B&& b, const quantization& of_b, const quantization& output) {
    return quantize(dequantize(std::forward<A>(a), of_a) + dequantize(std::forward<B>(b), of_b), output);
}

}  // namespace weft
