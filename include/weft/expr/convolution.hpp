// Convolution in f32 and in int8, and the int8 form of `linear`.
#pragma once

#include <weft/expr/image.hpp>
#include <weft/expr/linear.hpp>
#include <weft/expr/values/quantize.hpp>

namespace weft {

struct conv_options {
    extent2d stride = 1;
    extent2d padding = 0;  ///< zeros on each side
    extent2d dilation = 1;
    std::size_t groups = 1;  ///< each group of outputs sees only its own share of the input channels
};

/// How a layer runs in int8. Its weights become symmetric codes from -127 to 127, and its bias int32:
///     y = clamp(round((sum((x - input.zero_point) * w) + bias) * input.scale * w_scale / output.scale) + zero point)
struct int8_options {
    quantization input, output;
    bool per_channel = true;  ///< a weight scale for each output, or one for all
    bool relu = false;        ///< clamps at the output's zero point
};

namespace detail {

/// A layer's settings. A back end derives from this to add the values.
struct filter_bank {
    std::size_t outputs, inputs, groups;  // channels, over all the groups
    image_window window;
    std::optional<int8_options> int8;
    const void* known_as = nullptr;  // by observers
};

/// Specialised by each back end, with pack<T>(settings, filters, bias).
template <class Memory>
struct filter_backend;

using optional_bias = std::optional<view<const f32, dyn>>;
using filter_view = view<const f32, dyn, dyn, dyn, dyn>;

template <class = void>
filter_bank checked_filters(std::string_view operation, const shape<4>& sizes, const optional_bias& bias,
                            const conv_options& options, const std::optional<int8_options>& int8) {
    if (element_count(sizes) == 0) fail<shape_error>(operation, ": the weights are empty");
    if (options.groups == 0 || sizes[0] % options.groups != 0)
        fail<shape_error>(operation, ": the weights are ", sizes, ", but their first extent must be a multiple of the ",
                          options.groups, " groups");
    if (bias && bias->size() != sizes[0])
        fail<shape_error>(operation, ": the bias is ", bias->shape(), ", but there are ", sizes[0], " outputs");
    if (int8) {
        check_quantization(message(operation, "'s input"), int8->input);
        check_quantization(message(operation, "'s output"), int8->output);
    }
    return {sizes[0], sizes[1] * options.groups, options.groups,
            image_window::checked(operation, {sizes[2], sizes[3]}, options.stride, options.padding, options.dilation),
            int8};
}

/// What the two kinds of prepared layer share. Copies share their values.
template <class T, std::size_t Outputs, std::size_t Inputs>
class prepared_layer {
public:
    using value_type = T;
    using memory = std::conditional_t<std::is_void_v<T>, void, host_memory>;  // dependent, to find the back end late

    [[nodiscard]] bool has_values() const { return bank_ != nullptr; }

    /// Internal, both.
    [[nodiscard]] const filter_bank* data() const { return bank_.get(); }
    [[nodiscard]] const std::shared_ptr<const filter_bank>& bank(std::string_view operation) const {
        if (!has_values()) fail<value_error>(operation, ": the weights have no values yet");
        return bank_;
    }

protected:
    void pack(const filter_bank& settings, const filter_view& filters, const optional_bias& bias) {
        check_extents(shape<2>{Outputs, Inputs}, shape<2>{settings.outputs, settings.inputs});
        bank_ = filter_backend<memory>::template pack<T>(settings, filters, bias);
    }

private:
    std::shared_ptr<const filter_bank> bank_;
};

/// Its one argument is a batch of images.
template <class T>
struct conv_op : dense_op {
    using value_type = T;
    using memory = host_memory;
    image_layout layout;
    std::shared_ptr<const filter_bank> bank;
    bool operator==(const conv_op&) const = default;
};

/// Its one argument is rows of codes.
struct int8_linear_op : dense_op {
    using value_type = i8;
    using memory = host_memory;
    std::shared_ptr<const filter_bank> bank;
    bool operator==(const int8_linear_op&) const = default;
};

template <std::size_t InputChannels, std::size_t WeightChannels>  // bare numbers, so that the compiler prints both
constexpr void check_conv_extents() {
    static_assert(may_equal(InputChannels, WeightChannels),
                  "weft::conv2d: the input must have the weights' number of input channels; is the layout "
                  "right?" WEFT_DETAIL_DYN_NOTE);
}

template <image_layout Layout, class T, std::size_t Outputs, std::size_t Inputs, class X>
auto conv_node(X x, std::shared_ptr<const filter_bank> bank) {
    static_assert(rank_of<X> == 4,
                  "weft::conv2d: the input must be a batch of images, which has four axes" WEFT_DETAIL_DYN_NOTE);
    static_assert(gives_codes<X> == std::same_as<T, i8>,
                  "weft::conv2d: i8 weights take i8 codes and f32 weights take values; use quantize() or dequantize()");
    if constexpr (rank_of<X> == 4) {
        constexpr image_shape fixed = image_shape::of(Layout, X::extents);
        check_conv_extents<fixed.channels, Inputs>();
        const image_shape in = image_shape::of(Layout, x.shape());
        if (in.channels != bank->inputs)
            fail<shape_error>("conv2d: the input ", x.shape(), " has ", in.channels, " channels, which come ",
                              Layout == channels_first ? "first" : "last", ", but the weights take ", bank->inputs);
        const auto sizes = bank->window.over("conv2d", in, bank->outputs).sizes();
        return make_node<image_shape{Layout, fixed.count, Outputs, dyn, dyn}.sizes()>(
            conv_op<T>{{}, Layout, std::move(bank)}, sizes, std::move(x));
    }
}

}  // namespace detail

/// A convolution's filters, bias and options, repacked once for either layout. T is f32 or i8; Outputs and Inputs count
/// channels. Filters are given as PyTorch holds them: [outputs, inputs / groups, height, width]. `{}` is no bias.
/// Constructors throw shape_error, and value_error for an option out of range.
template <class T, std::size_t Outputs = dyn, std::size_t Inputs = dyn>
class conv_weights : public detail::prepared_layer<T, Outputs, Inputs> {
public:
    static_assert(std::same_as<T, f32> || std::same_as<T, i8>, "weft::conv_weights: the dtype must be f32 or i8");
    static constexpr shape<4> extents{Outputs, dyn, dyn, dyn};

    /// No values yet. Using it throws value_error.
    conv_weights() = default;

    conv_weights(const detail::filter_view& filters, const detail::optional_bias& bias,
                 const conv_options& options = {}) requires std::same_as<T, f32> {
        this->pack(detail::checked_filters("conv2d", filters.shape(), bias, options, {}), filters, bias);
    }

    /// Also throws value_error for a value that is not finite, or if an output's sum could overflow 32 bits.
    conv_weights(const detail::filter_view& filters, const detail::optional_bias& bias, const conv_options& options,
                 const int8_options& int8) requires std::same_as<T, i8> {
        this->pack(detail::checked_filters("conv2d", filters.shape(), bias, options, int8), filters, bias);
    }
};

/// A matrix of [outputs, inputs] and its bias, for `linear` on i8 codes. It throws as conv_weights<i8> does.
template <std::size_t Outputs = dyn, std::size_t Inputs = dyn>
class int8_weights : public detail::prepared_layer<i8, Outputs, Inputs> {
public:
    static constexpr shape<2> extents{Outputs, Inputs};

    int8_weights() = default;
    int8_weights(const view<const f32, dyn, dyn>& matrix, const detail::optional_bias& bias, const int8_options& int8) {
        const auto filters = reshape(matrix, matrix.extent(0), matrix.extent(1), 1, 1);
        this->pack(detail::checked_filters("linear", filters.shape(), bias, {}, int8), filters, bias);
    }
};

/// PyTorch's conv2d, of values with f32 weights or of i8 codes with i8 weights. Throws shape_error.
template <image_layout Layout = channels_first, expression X, class T, std::size_t Outputs, std::size_t Inputs>
auto conv2d(X&& x, const conv_weights<T, Outputs, Inputs>& w) {
    return detail::conv_node<Layout, T, Outputs, Inputs>(detail::hold(std::forward<X>(x)), w.bank("conv2d"));
}

/// The same in f32 with plain filters, which each call repacks.
template <image_layout Layout = channels_first, expression X>
auto conv2d(X&& x, const detail::filter_view& filters, const detail::optional_bias& bias = {},
            const conv_options& options = {}) {
    detail::filter_bank settings = detail::checked_filters("conv2d", filters.shape(), bias, options, {});
    settings.known_as = filters.data();
    return detail::conv_node<Layout, f32, dyn, dyn>(
        detail::hold(std::forward<X>(x)),
        detail::filter_backend<detail::memory_of<X>>::template pack<f32>(settings, filters, bias));
}

/// i8 codes of [..., inputs] give codes of [..., outputs]. Throws shape_error.
template <expression X, std::size_t Outputs, std::size_t Inputs>
auto linear(X&& codes, const int8_weights<Outputs, Inputs>& w) {
    using namespace detail;
    static_assert(gives_codes<X>, "weft: this operation takes i8 codes; quantize() the values first");
    static_assert(
        rank_of<X> > 0,
        "weft::linear: the input must be [..., inputs] and the weights [outputs, inputs]" WEFT_DETAIL_DYN_NOTE);
    check_linear_extents<from_back(extents_of<X>), Inputs>();
    const auto& bank = w.bank("linear");
    if (from_back(codes.shape()) != bank->inputs)
        fail<shape_error>("linear: the input is ", codes.shape(), " and the weights are ",
                          shape<2>{bank->outputs, bank->inputs}, ", but their last extents must be equal");
    const auto sizes = with_last(codes.shape(), bank->outputs);
    return make_node<with_last(extents_of<X>, Outputs)>(int8_linear_op{{}, bank}, sizes, hold(std::forward<X>(codes)));
}

}  // namespace weft
