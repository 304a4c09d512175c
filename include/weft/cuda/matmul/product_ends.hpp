// What a product's kernels do before and after their sums.
#pragma once

#include <weft/cuda/primitives.hpp>

namespace weft::detail::cuda {

/// Rows of floats. With a gain, they stand for their RMS norm.
struct product_input {
    const float *x = nullptr, *gain = nullptr;
    std::size_t stride = 0;
    float eps = 0, unused = 0;

    bool operator==(const product_input&) const = default;
};

enum class activation : std::size_t { none, silu, sigmoid, tanh, relu, squared_relu };

/// What follows the sums: out = residual + activation(first + bias[0]) * (second + bias[1]), less what is absent.
struct product_output {
    float* out = nullptr;
    const float* residual = nullptr;
    std::array<const float*, 2> bias{};
    std::size_t stride = 0, residual_stride = 0, columns = 0;
    activation function = activation::none;

    struct addends {
        float residual, first, second;
    };
    [[nodiscard]] WEFT_DEVICE addends load(std::size_t token, std::size_t column) const {
        return {residual != nullptr ? residual[token * residual_stride + column] : 0,
                bias[0] != nullptr ? bias[0][column] : 0, bias[1] != nullptr ? bias[1][column] : 0};
    }

    /// With one matrix, `second` is 1.
    WEFT_DEVICE void store(std::size_t token, std::size_t column, const addends& add, float first, float second) const {
        float y = first + add.first;
        if (function == activation::silu || function == activation::sigmoid)
            y = logistic(y) * (function == activation::silu ? y : 1);
        if (function == activation::tanh) y = tanhf(y);
        if (function == activation::relu || function == activation::squared_relu)
            y = y < 0 ? 0 : y * (function == activation::relu ? 1 : y);
        out[token * stride + column] = add.residual + y * (second + add.second);
    }
};

}  // namespace weft::detail::cuda
