// The expressions around a `linear` that its kernels can take over:
//     residual + activation(linear(x, first)) * linear(x, second)
// where all but the first product may be absent.
#pragma once

#include <weft/cuda/matmul/products.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/values/elementwise.hpp>

#include <optional>

namespace weft::detail::cuda {

template <class X, function F>
concept call_of = node_of<X, builtin_op<F>>;

template <class X>
concept stored_floats = requires(const X& x) {
    { x.elements.data() } -> std::same_as<const float*>;
};

template <class X>
concept bare_product = node_of<X, linear_op<device_memory>>;

template <class X>
concept function_of_product = node_of<X, elementwise_op> && bare_product<argument<0, X>>;

template <class X>
constexpr std::optional<activation> activation_of() {
    if constexpr (bare_product<X>) {
        return activation::none;
    } else if constexpr (call_of<X, function::square>) {
        if (activation_of<argument<0, X>>() == activation::relu) return activation::squared_relu;
    } else if constexpr (function_of_product<X>) {
        if (call_of<X, function::silu>) return activation::silu;
        if (call_of<X, function::sigmoid>) return activation::sigmoid;
        if (call_of<X, function::tanh>) return activation::tanh;
        if (call_of<X, function::relu>) return activation::relu;
    }
    return std::nullopt;
}

template <class X>
concept activated_product = activation_of<X>()
.has_value();

template <class X>
concept gated_product =
    call_of<X, function::multiply> && activated_product<argument<0, X>> && bare_product<argument<1, X>>;

/// The `linear` under an activation.
template <activated_product X>
const auto& product_in(const X& x) {
    if constexpr (bare_product<X>)
        return x;
    else
        return product_in(std::get<0>(x.args));
}

template <class X>
constexpr bool may_fuse_without_residual() {
    if constexpr (may_pass_through<X>)
        return may_fuse_without_residual<argument<0, X>>();
    else
        return activated_product<X> || gated_product<X>;
}

template <class X>
concept residual_product = call_of<X, function::add> && stored_floats<argument<0, X>> &&
    may_fuse_without_residual<argument<1, X>>();

template <class X>
concept may_fuse = residual_product<X> || may_fuse_without_residual<X>();

/// The distance between a view's rows, if they are dense and evenly spaced. The view is not empty.
template <class View>
std::optional<std::size_t> row_stride(const View& view) {
    const shape<2> sizes{view.size() / from_back(view.shape()), from_back(view.shape())};
    shape<2> strides{};
    if (!restride(view.shape(), view.strides(), sizes, strides) || (sizes[1] > 1 && strides[1] != 1))
        return std::nullopt;
    return sizes[0] > 1 ? strides[0] : 0;
}

/// What the types cannot say: that nothing is broadcast, that one rank has it all, and that two products are alike.
template <may_fuse X>
bool fuses(const X& x) {
    const auto& first = std::get<0>(x.args);
    if constexpr (residual_product<X>) {
        const auto& rest = std::get<1>(x.args);
        return std::ranges::equal(first.shape(), rest.shape()) && row_stride(first.elements) && fuses(rest);
    } else if constexpr (may_pass_through<X>) {
        return x.op.passes_through() && fuses(first);
    } else if constexpr (gated_product<X>) {
        const auto& a = product_in(first);
        const auto& b = std::get<1>(x.args);
        if constexpr (std::same_as<decltype(std::get<0>(a.args)), decltype(std::get<0>(b.args))>)
            return same_values(std::get<0>(a.args), std::get<0>(b.args)) && a.op.matrix.rows == b.op.matrix.rows &&
                   a.op.matrix.format == b.op.matrix.format && a.op.matrix.order == b.op.matrix.order;
        else
            return false;
    } else {
        return true;
    }
}

}  // namespace weft::detail::cuda

namespace weft {

/// The evaluator launches it, with all that it can take over.
template <>
struct kernel<detail::linear_op<device_memory>, device_memory> {};

}  // namespace weft
