// CifarNet in f32: three convolutions, each with a max pool and no ReLU, then a linear layer and a softmax.
#pragma once

#include "checkpoint.hpp"

namespace cifar {

inline constexpr conv_options same_size{.padding = 2};
inline constexpr std::array<pool_options, 3> pools{{{.size = 2}, {.size = 2}, {.size = 1, .stride = 2}}};

using scores = tensor<f32, dyn, classes>;

/// The input, what each pool gives, and the logits. They are kept from one batch to the next.
template <class T>
using activations = std::array<maps<T>, 5>;

struct float_net {
    std::array<conv_weights<f32>, 3> convs;
    // A convolution that covers the whole map is the linear layer. It needs no flattening, so both layouts sum in one
    // order, and its shorter sums keep logits of over 100 closer to their true values.
    conv_weights<f32> fc;

    explicit float_net(const checkpoint& saved)
        : fc(reshape(saved.fc, classes, last_channels, last_side, last_side), saved.fc_bias) {
        for (std::size_t i = 0; i < convs.size(); ++i) convs[i] = {saved.filters[i], saved.biases[i], same_size};
    }

    void visit(auto&& f) {
        for (std::size_t i = 0; i < convs.size(); ++i) f(conv_names[i], convs[i], split::none);
        f("fc", fc, split::none);
    }

    template <image_layout Layout>
    void forward(cpu_executor& cpu, const maps<f32>& images, activations<f32>& a, scores& probabilities) const {
        for (std::size_t i = 0; i < convs.size(); ++i)
            a[i + 1].on(cpu) = max_pool2d<Layout>(conv2d<Layout>(i == 0 ? images : a[i], convs[i]), pools[i]);
        a[4].on(cpu) = conv2d<Layout>(a[3], fc);
        probabilities.on(cpu) = softmax(reshape<dyn, classes>(a[4], images.extent(0)));
    }
};

}  // namespace cifar
