// Batches of images, and the windows that convolution and pooling slide over them.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/expr/kernel.hpp>

namespace weft {

/// The order of a batch's four axes. Operations take it as a template argument.
enum class image_layout {
    channels_first,  ///< [images, channels, height, width], as in PyTorch
    channels_last,   ///< [images, height, width, channels]
};
inline constexpr image_layout channels_first = image_layout::channels_first;
inline constexpr image_layout channels_last = image_layout::channels_last;

/// A number for each axis of an image: `2` for both, or `{2, 1}`.
struct extent2d {
    std::size_t height, width;

    constexpr extent2d(std::size_t both) : height(both), width(both) {}
    constexpr extent2d(std::size_t rows, std::size_t columns) : height(rows), width(columns) {}

    friend bool operator==(const extent2d&, const extent2d&) = default;
};

namespace detail {

/// A batch's extents by name.
struct image_shape {
    image_layout layout;
    std::size_t count, channels, height, width;

    static constexpr image_shape of(image_layout layout, const shape<4>& s) {
        return layout == channels_first ? image_shape{layout, s[0], s[1], s[2], s[3]}
                                        : image_shape{layout, s[0], s[3], s[1], s[2]};
    }
    [[nodiscard]] constexpr shape<4> sizes() const {
        return layout == channels_first ? shape<4>{count, channels, height, width}
                                        : shape<4>{count, height, width, channels};
    }

    /// Where an element of a dense batch is.
    [[nodiscard]] constexpr std::size_t at(std::size_t image, std::size_t channel, std::size_t y, std::size_t x) const {
        return layout == channels_first ? ((image * channels + channel) * height + y) * width + x
                                        : ((image * height + y) * width + x) * channels + channel;
    }
};

/// A window's movement along one axis.
struct window_axis {
    std::size_t size = 1, stride = 1, padding = 0, dilation = 1;

    [[nodiscard]] std::size_t span() const { return (size - 1) * dilation + 1; }
    [[nodiscard]] bool fits(std::size_t extent) const { return extent > 0 && extent + 2 * padding >= span(); }
    [[nodiscard]] std::size_t positions(std::size_t extent) const {
        return (extent + 2 * padding - span()) / stride + 1;
    }
    /// The indices from the first up to the second that an undilated window covers, without the padding.
    [[nodiscard]] std::pair<std::size_t, std::size_t> covered(std::size_t position, std::size_t extent) const {
        const std::size_t start = position * stride;
        return {std::max(start, padding) - padding, std::min(start + size - padding, extent)};
    }

    bool operator==(const window_axis&) const = default;
};

struct image_window {
    window_axis y, x;

    static constexpr std::size_t largest_setting = 4096;

    /// Throws value_error for a setting out of range.
    static image_window checked(std::string_view operation, extent2d size, extent2d stride, extent2d padding,
                                extent2d dilation) {
        const auto check = [&](std::string_view name, extent2d value, std::size_t least) {
            if (std::min(value.height, value.width) < least || std::max(value.height, value.width) > largest_setting)
                fail<value_error>(operation, ": ", name, " is ", shape<2>{value.height, value.width},
                                  ", but each must be from ", least, " to ", largest_setting);
        };
        check("the window", size, 1);
        check("stride", stride, 1);
        check("padding", padding, 0);
        check("dilation", dilation, 1);
        return {{size.height, stride.height, padding.height, dilation.height},
                {size.width, stride.width, padding.width, dilation.width}};
    }

    /// The shape of the result. Throws shape_error if the window does not fit.
    [[nodiscard]] image_shape over(std::string_view operation, const image_shape& in, std::size_t channels) const {
        if (!y.fits(in.height) || !x.fits(in.width))
            fail<shape_error>(operation, ": the input ", in.sizes(), " has images of ", shape<2>{in.height, in.width},
                              ", which with padding of ", shape<2>{y.padding, x.padding}, " do not hold a window of ",
                              shape<2>{y.span(), x.span()});
        return {in.layout, in.count, channels, y.positions(in.height), x.positions(in.width)};
    }

    bool operator==(const image_window&) const = default;
};

/// Whether an expression gives int8 codes, not real numbers.
template <class X>
inline constexpr bool gives_codes = std::same_as<typename std::remove_cvref_t<X>::value_type, i8>;

}  // namespace detail
}  // namespace weft
