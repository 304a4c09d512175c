// Convolution along one axis, as PyTorch's conv1d.
#pragma once

#include <weft/expr/linear.hpp>

namespace weft {

/// Settings for conv1d.
struct conv1d_options {
    std::size_t stride = 1;
    std::size_t padding = 0;  ///< zeros at each end
    std::size_t dilation = 1;
    std::size_t groups = 1;  ///< each group of outputs sees only its own share of the input channels

    bool operator==(const conv1d_options&) const = default;
};

namespace detail {

/// A convolution's sizes. `inputs` and `outputs` are the channels of one group.
struct conv1d_plan {
    conv1d_options options;
    std::size_t batches, inputs, length, outputs, taps, positions;

    bool operator==(const conv1d_plan&) const = default;
};

/// Arguments: the input, the filters, and the bias, which is empty for none.
struct conv1d_op : dense_op {
    conv1d_plan plan;
    bool operator==(const conv1d_op& other) const { return plan == other.plan; }
};

template <class = void>
conv1d_plan checked_conv1d(std::span<const std::size_t> x, const shape<3>& w, const conv1d_options& options) {
    const auto [stride, padding, dilation, groups] = options;
    constexpr std::size_t most = std::size_t{1} << 31;  // also catches a negative number that was cast
    if (std::min({stride, dilation, groups}) == 0 || std::max({stride, padding, dilation, groups}) > most)
        fail<value_error>("conv1d: stride is ", stride, ", padding ", padding, ", dilation ", dilation, " and groups ",
                          groups, ", but each must be at most 2^31, and only padding may be 0");
    if (w[0] % groups != 0)
        fail<shape_error>("conv1d: the weights are ", w, ", but their first extent must be a multiple of the ", groups,
                          " groups");
    if (from_back(x, 1) != checked_product(w[1], groups))
        fail<shape_error>("conv1d: the input is ", x, " and the weights are ", w, ", but with groups = ", groups,
                          " the input must have ", w[1] * groups, " channels");
    if (w[2] == 0) fail<shape_error>("conv1d: the weights are ", w, ", but a filter needs at least one tap");
    const std::size_t span = checked_product(w[2] - 1, dilation) + 1;
    const std::size_t padded = from_back(x) + 2 * padding;
    if (span > padded)
        fail<shape_error>("conv1d: a filter spans ", span, " positions, but the input is ", x, " and has only ", padded,
                          " with its padding");
    return {options, from_back(x, 2), w[1], from_back(x), w[0] / groups, w[2], (padded - span) / stride + 1};
}

template <class X, class W, class Bias>
auto conv1d_node(X x, W w, Bias bias, bool has_bias, const conv1d_options& options) {
    constexpr bool ranks_fit = (rank_of<X> == 2 || rank_of<X> == 3) && rank_of<W> == 3 && rank_of<Bias> == 1;
    static_assert(ranks_fit,
                  "weft::conv1d: the input must be [batch, channels, length] or [channels, length], the weights "
                  "[outputs, channels / groups, taps], and the bias [outputs]" WEFT_DETAIL_DYN_NOTE);
    if constexpr (ranks_fit) {
        constexpr std::size_t channels = from_back(X::extents, 1);
        static_assert(!integer_sides<X, W>,
                      "weft::conv1d: it computes in f32, which would round sums of integers; cast<f32>() one side");
        static_assert(
            channels == dyn || W::extents[1] == dyn || channels % std::max<std::size_t>(W::extents[1], 1) == 0,
            "weft::conv1d: the input's channels must be the weights' second extent times the "
            "groups" WEFT_DETAIL_DYN_NOTE);
        static_assert(may_equal(Bias::extents[0], W::extents[0]),
                      "weft::conv1d: the bias must have an entry for each output channel" WEFT_DETAIL_DYN_NOTE);
        const conv1d_plan plan = checked_conv1d(x.shape(), w.shape(), options);
        if (has_bias && bias.shape()[0] != w.shape()[0])
            fail<shape_error>("conv1d: the bias is ", bias.shape(), " and the weights are ", w.shape(),
                              ", but their first extents must be equal");
        constexpr auto extents = with_last(with_extent(X::extents, rank_of<X> - 2, W::extents[0]), dyn);
        const auto sizes = with_last(with_extent(x.shape(), rank_of<X> - 2, w.shape()[0]), plan.positions);
        return make_node<extents>(conv1d_op{{}, plan}, sizes, std::move(x), std::move(w), std::move(bias));
    }
}

}  // namespace detail

/// y[b, o, i] = the sum over c and k of w[o, c, k] * x[b, first + c, i * stride + k * dilation - padding], where
/// `first` is the first channel of o's group. x is [batch, channels, length] or [channels, length], and w is [outputs,
/// channels / groups, taps]. Throws shape_error, or value_error for a setting of 0.
template <expression X, expression W>
auto conv1d(X&& x, W&& w, const conv1d_options& options = {}) {
    return detail::conv1d_node(detail::hold(std::forward<X>(x)), detail::hold(std::forward<W>(w)),
                               detail::no_bias<detail::memory_of<X>, detail::memory_of<W>>(), false, options);
}

/// The same, plus a bias of [outputs].
template <expression X, expression W, expression Bias>
auto conv1d(X&& x, W&& w, Bias&& bias, const conv1d_options& options = {}) {
    return detail::conv1d_node(detail::hold(std::forward<X>(x)), detail::hold(std::forward<W>(w)),
                               detail::hold(std::forward<Bias>(bias)), true, options);
}

}  // namespace weft
