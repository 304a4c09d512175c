// Maxima and means over windows of images, in f32 or in int8.
#pragma once

#include <weft/expr/image.hpp>
#include <weft/expr/values/quantize.hpp>

#include <optional>

namespace weft {

struct pool_options {
    extent2d size = 2;
    std::optional<extent2d> stride = std::nullopt;  ///< the size, unless given
    extent2d padding = 0;                           ///< on each side; at most half the size
};

namespace detail {

struct pooling {
    image_layout layout;
    image_window window;
    bool mean = false;
    i32 zero_point = 0;
    bool operator==(const pooling&) const = default;
};

/// Its one argument is a batch of images.
template <class T, bool Mean>
struct pool_op : dense_op {
    using value_type = T;
    pooling how;
    bool operator==(const pool_op&) const = default;
};

inline image_window pool_window(std::string_view operation, const pool_options& options) {
    const auto& [size, stride, padding] = options;
    const auto window = image_window::checked(operation, size, stride.value_or(size), padding, 1);
    if (2 * padding.height > size.height || 2 * padding.width > size.width)
        fail<value_error>(operation, ": padding is ", shape<2>{padding.height, padding.width},
                          ", but it must be at most half the window of ", shape<2>{size.height, size.width});
    return window;
}

template <image_layout Layout, bool Mean, class X>
auto pool_node(std::string_view operation, X x, const pool_options& options, i32 zero_point = 0) {
    static_assert(rank_of<X> == 4, "weft: pooling takes a batch of images, which has four axes" WEFT_DETAIL_DYN_NOTE);
    if constexpr (rank_of<X> == 4) {
        constexpr image_shape fixed = image_shape::of(Layout, X::extents);
        const image_shape in = image_shape::of(Layout, x.shape());
        const image_window window = pool_window(operation, options);
        if (Mean && gives_codes<X> &&
            window.y.size * window.x.size > 32768)  // so that sums and their rounding are exact
            fail<value_error>(operation, ": a window of codes has at most 32768 elements, but this one is ",
                              shape<2>{window.y.size, window.x.size});
        using op = pool_op<std::conditional_t<gives_codes<X>, i8, f32>, Mean>;
        return make_node<image_shape{Layout, fixed.count, fixed.channels, dyn, dyn}.sizes()>(
            op{{}, {Layout, window, Mean, zero_point}}, window.over(operation, in, in.channels).sizes(), std::move(x));
    }
}

}  // namespace detail

// Each of these throws value_error for an option out of range, and shape_error if the window does not fit.

/// The greatest of each window, or NaN if it holds one. Padding never wins. i8 codes give codes of the same
/// quantization. Straight after a conv2d, it runs on that convolution's rows while they are hot.
template <image_layout Layout = channels_first, expression X>
auto max_pool2d(X&& x, const pool_options& options = {}) {
    return detail::pool_node<Layout, false>("max_pool2d", detail::hold(std::forward<X>(x)), options);
}

/// The mean of each window. Padding counts as zeros, as it does by default in PyTorch.
template <image_layout Layout = channels_first, expression X>
auto avg_pool2d(X&& x, const pool_options& options = {}) {
    static_assert(!detail::gives_codes<X>, "weft::avg_pool2d: i8 codes need their quantization as a third argument");
    return detail::pool_node<Layout, true>("avg_pool2d", detail::hold(std::forward<X>(x)), options);
}

/// The same for i8 codes, which keep their quantization.
template <image_layout Layout = channels_first, expression X>
auto avg_pool2d(X&& codes, const pool_options& options, const quantization& q) {
    static_assert(detail::gives_codes<X>, "weft: this operation takes i8 codes; quantize() the values first");
    detail::check_quantization("avg_pool2d", q);
    return detail::pool_node<Layout, true>("avg_pool2d", detail::hold(std::forward<X>(codes)), options, q.zero_point);
}

}  // namespace weft
