// CifarNet's parameters, as PyTorch saved them.
#pragma once

#include "images.hpp"

#include <weft/io/pth.hpp>
#include <weft/weft.hpp>

namespace cifar {

inline constexpr std::array<std::string_view, 3> conv_names{"conv1", "conv2", "conv3"};
inline constexpr std::size_t last_channels = 64, last_side = 4, features = last_channels * last_side * last_side;

struct checkpoint {
    std::array<maps<f32>, 3> filters{maps<f32>(32, 3, 5, 5), maps<f32>(32, 32, 5, 5), maps<f32>(64, 32, 5, 5)};
    std::array<tensor<f32, dyn>, 3> biases{tensor<f32, dyn>(32), tensor<f32, dyn>(32), tensor<f32, dyn>(64)};
    tensor<f32, classes, features> fc;
    tensor<f32, classes> fc_bias;

    /// Throws file_error for any other network.
    explicit checkpoint(const std::string& path) {
        const tensor_file file = read_pth(path);
        for (std::size_t i = 0; i < conv_names.size(); ++i) {
            read(file, std::string(conv_names[i]) + ".weight", filters[i]);
            read(file, std::string(conv_names[i]) + ".bias", biases[i]);
        }
        read(file, "fc.weight", fc);
        read(file, "fc.bias", fc_bias);
    }

private:
    template <class Tensor>
    static void read(const tensor_file& file, const std::string& name, Tensor& to) {
        const stored_tensor& stored = file.at(name);
        if (stored.dtype != "f32" || !std::ranges::equal(stored.shape, to.shape()))
            detail::fail<file_error>(file.path(), ": tensor ", name, " is ", stored.dtype, ' ', stored.shape,
                                     ", but CifarNet's is f32 ", to.shape());
        std::memcpy(to.data(), stored.bytes.data(), to.bytes());
        if (!std::all_of(to.data(), to.data() + to.size(), [](float value) { return std::isfinite(value); }))
            detail::fail<file_error>(file.path(), ": tensor ", name, " holds a NaN or an infinity");
    }
};

}  // namespace cifar
