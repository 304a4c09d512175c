// A causal convolution's filters, and the slot that holds its last inputs.
#pragma once

#include <weft/expr/causal_conv.hpp>
#include <weft/nn/layers/layer_place.hpp>

#include <optional>
#include <string>

namespace weft::detail {

/// The name of some rows of a tensor that has `all_rows`, in every dialect. With 0 for that, it is the whole tensor's.
inline nn::tensor_name named_rows(nn::tensor_name name, std::size_t first_row, std::size_t all_rows) {
    for (nn::stored_form& form : name.forms) {
        form.first_row = first_row;
        form.all_rows = all_rows;
    }
    return name;
}

/// The same for one of several parts, which weft calls `own`.
inline nn::tensor_name named_part(std::string_view own, const nn::tensor_name& whole, std::size_t first_row,
                                  std::size_t all_rows) {
    return named_rows({own, whole.forms}, first_row, all_rows);
}

}  // namespace weft::detail

namespace weft::nn {

struct causal_conv_options {
    bool bias = false;
    std::string slot = "conv";  ///< each convolution in one layer needs its own
    /// If files hold these filters as some rows of a larger tensor: how many that has, and the first of these.
    std::size_t all_rows = 0, first_row = 0;
};

/// One filter of `width` taps for each channel, as PyTorch's Conv1d has with as many groups as channels.
template <class Spec>
struct causal_conv {
    basic_tensor<f32, typename Spec::memory, dyn, dyn> taps;  ///< [channels, width]
    std::optional<vector_of<Spec, dyn>> bias;                 ///< the caller adds it, with its activation

    /// This rank's channels. Throws value_error for a width below 2, which would leave the slot empty.
    causal_conv(const share& channels, std::size_t width, const layer_place& layer,
                const causal_conv_options& options = {})
        : taps(channels.count, width), own_(channels), layer_(layer.index), options_(options) {
        if (width < 2) detail::fail<value_error>("a convolution's width is ", width, ", but it must be at least 2");
        if (options.bias) bias.emplace(channels.count);
        layer.declare(recurrent_slot{options.slot, {width - 1, channels.count}});
    }

    /// The convolution of x, [rows, channels], without the bias. Evaluating it advances the slot, so do that once.
    template <expression X>
    [[nodiscard]] auto operator()(const auto& step, X&& x) const {
        return weft::causal_conv(std::forward<X>(x), taps, step.recurrent(layer_, options_.slot));
    }

    void visit(auto&& visitor) {
        const auto f = with_prefix("", visitor);
        tensor_name weight = detail::named_rows("weight", options_.first_row, options_.all_rows);
        weight.forms.front().shape = {std::max(options_.all_rows, own_.whole), 1, taps.extent(1)};
        f(weight, taps, by_outputs(own_));
        f(detail::named_rows("bias", options_.first_row, options_.all_rows), bias, by_outputs(own_));
    }

private:
    share own_;
    std::size_t layer_;
    causal_conv_options options_;
};

}  // namespace weft::nn
