// CifarNet in int8. As in TensorRT, a layer stays in f32 if its input or its output has no scale.
#pragma once

#include "float_net.hpp"

#include <weft/quant/calibrator.hpp>

namespace cifar {

/// Where values are quantised. A pool keeps the quantization of its input.
inline constexpr std::array<std::string_view, 5> quantised_tensors{"input", "conv1.output", "conv2.output",
                                                                   "conv3.output", "fc.output"};

/// A layer that ran, and the dtype of the expression that it evaluated.
struct layer_run {
    std::string_view name, dtype;
};

struct int8_state {
    activations<i8> codes;
    activations<f32> values;
    tensor<i8, dyn, classes> logit_codes;
    scores logits;
    std::vector<layer_run> trace;  // of the last batch
};

template <image_layout Layout>
class int8_net {
public:
    int8_net(const checkpoint& saved, const calibrator& calibrated) : floats_(saved) {
        for (std::size_t i = 0; i < q_.size(); ++i)
            if (calibrated.has(quantised_tensors[i])) q_[i] = calibrated.parameters(quantised_tensors[i]);
        for (std::size_t i = 0; i < convs_.size(); ++i)
            if (q_[i] && q_[i + 1]) convs_[i] = {saved.filters[i], saved.biases[i], same_size, {*q_[i], *q_[i + 1]}};

        auto fc = saved.fc;  // its columns go in the order in which this layout flattens
        if (Layout == channels_last)
            reshape(fc, classes, last_side * last_side, last_channels) =
                transpose(reshape(saved.fc, classes, last_channels, last_side * last_side));
        if (q_[3] && q_[4]) fc_ = {fc, saved.fc_bias, {.input = *q_[3], .output = *q_[4], .per_channel = false}};
    }

    void forward(cpu_executor& cpu, const maps<f32>& images, int8_state& s, scores& probabilities) const {
        s.trace.clear();
        const auto run = [&]<class X>(auto& to, const X& x, auto... layers) {
            to.on(cpu) = x;
            (s.trace.push_back({layers, dtype_name<typename X::value_type>}), ...);
        };
        const auto values = [&](std::size_t i) -> const maps<f32>& { return i == 0 ? images : s.values[i]; };
        bool has_codes = false;
        const auto convert_input = [&](std::size_t i, bool to_codes) {
            if (to_codes && !has_codes) s.codes[i].on(cpu) = quantize(values(i), *q_[i]);
            if (!to_codes && has_codes) s.values[i].on(cpu) = dequantize(s.codes[i], *q_[i]);
            has_codes = to_codes;
        };

        for (std::size_t i = 0; i < convs_.size(); ++i) {
            const auto conv_and_pool = [&](auto& to, const auto& from, const auto& w) {
                run(to, max_pool2d<Layout>(conv2d<Layout>(from, w), pools[i]), conv_names[i], pool_names[i]);
            };
            convert_input(i, convs_[i].has_values());
            if (has_codes)
                conv_and_pool(s.codes[i + 1], s.codes[i], convs_[i]);
            else
                conv_and_pool(s.values[i + 1], values(i), floats_.convs[i]);
        }

        convert_input(3, fc_.has_values());
        if (has_codes) {
            run(s.logit_codes, linear(reshape<dyn, features>(s.codes[3], images.extent(0)), fc_), "fc");
            s.logits.on(cpu) = dequantize(s.logit_codes, *q_[4]);
        } else {
            run(s.values[4], conv2d<Layout>(values(3), floats_.fc), "fc");
            s.logits.on(cpu) = reshape<dyn, classes>(s.values[4], images.extent(0));
        }
        run(probabilities, softmax(s.logits), "softmax");
    }

private:
    static constexpr std::array<std::string_view, 3> pool_names{"pool1", "pool2", "pool3"};

    float_net floats_;
    std::array<std::optional<quantization>, 5> q_;
    std::array<conv_weights<i8>, 3> convs_;
    int8_weights<classes, features> fc_;
};

}  // namespace cifar
