// Norms over the last axis, and softmax over any axes.
#pragma once

#include <weft/expr/axes/axis_set.hpp>

namespace weft {
namespace detail {

struct rms_norm_op : row_op {
    float eps;
    bool operator==(const rms_norm_op&) const = default;
};
struct layer_norm_op : row_op {
    float eps;
    bool operator==(const layer_norm_op&) const = default;
};
struct l2_norm_op : row_op {
    float eps;
    bool operator==(const l2_norm_op&) const = default;
};

/// softmax over the last axis, or its logarithm.
template <bool Log>
struct softmax_op : row_op {};

/// The same over any other axes.
template <bool Log>
struct softmax_along_op : dense_op {
    axis_set axes;
    bool operator==(const softmax_along_op&) const = default;
};

template <class Op, class X, class... Parameters>
auto norm_node([[maybe_unused]] std::string_view name, Op op, X x, Parameters... parameters) {
    static_assert(rank_of<X> > 0, "weft: a norm or softmax needs an input with at least one axis" WEFT_DETAIL_DYN_NOTE);
    static_assert(((stretches_to(Parameters::extents, X::extents) &&
                    may_equal(from_back(Parameters::extents), from_back(X::extents))) &&
                   ...),
                  "weft: a norm's gain and bias must have the input's last extent" WEFT_DETAIL_DYN_NOTE);
    const auto sizes = x.shape();
    [[maybe_unused]] const auto check = [&](std::span<const std::size_t> other) {
        if (!stretches_to(other, sizes) || from_back(other) != from_back(sizes))
            fail<shape_error>(name, ": the input is ", sizes, " and its gain or bias is ", other,
                              ", but that must have the input's last extent and broadcast to it");
    };
    (check(parameters.shape()), ...);
    return make_node<X::extents>(op, sizes, std::move(x), std::move(parameters)...);
}

template <bool Log, int... Axes, class X>
auto softmax_node(X x) {
    constexpr axis_set axes = named_axes<rank_of<X>, Axes...>();
    const auto sizes = x.shape();
    if constexpr (sizeof...(Axes) == 0 || axes == only_last_axis(rank_of<X>))
        return norm_node("softmax", softmax_op<Log>{}, std::move(x));
    else
        return make_node<X::extents>(softmax_along_op<Log>{{}, axes}, sizes, std::move(x));
}

}  // namespace detail

/// x * gain / sqrt(mean(x^2) + eps). x is [..., n] and gain is [n]. Throws shape_error.
template <expression X, expression Gain>
auto rms_norm(X&& x, Gain&& gain, float eps = 1e-5F) {
    return detail::norm_node("rms_norm", detail::rms_norm_op{{}, eps}, detail::hold(std::forward<X>(x)),
                             detail::hold(std::forward<Gain>(gain)));
}

/// (x - mean(x)) / sqrt(variance(x) + eps) * gain + bias, with the biased variance. x is [..., n]; gain and bias are
/// [n]. For a group norm, pass x as [..., groups, n] and the others as [groups, n]. Throws shape_error.
template <expression X, expression Gain, expression Bias>
auto layer_norm(X&& x, Gain&& gain, Bias&& bias, float eps = 1e-5F) {
    return detail::norm_node("layer_norm", detail::layer_norm_op{{}, eps}, detail::hold(std::forward<X>(x)),
                             detail::hold(std::forward<Gain>(gain)), detail::hold(std::forward<Bias>(bias)));
}

/// x / max(sqrt(sum(x^2)), eps) over the last axis, which is PyTorch's `normalize`.
template <expression X>
auto l2_norm(X&& x, float eps = 1e-12F) {
    return detail::norm_node("l2_norm", detail::l2_norm_op{{}, eps}, detail::hold(std::forward<X>(x)));
}

/// exp(x) / sum(exp(x)) over the axes that are named, by default the last, without overflow. Where every element is
/// -infinity it gives zeros.
template <int... Axes, expression X>
auto softmax(X&& x) {
    return detail::softmax_node<false, Axes...>(detail::hold(std::forward<X>(x)));
}

/// x - logsumexp(x) over the same axes. Where every element is -infinity it gives NaN.
template <int... Axes, expression X>
auto log_softmax(X&& x) {
    return detail::softmax_node<true, Axes...>(detail::hold(std::forward<X>(x)));
}

}  // namespace weft
