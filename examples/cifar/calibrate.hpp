// Two ways to choose CifarNet's scales: by watching the float network, or as quantisation-aware training does.
#pragma once

#include "int8_net.hpp"

namespace cifar {

template <image_layout Layout>
void calibrate(cpu_executor& cpu, const float_net& net, const image_file& images, std::size_t batch_size,
               calibrator& calibrated) {
    activations<f32> a;
    scores probabilities;
    for (std::size_t first = 0; first < images.size(); first += batch_size) {
        const maps<f32> batch = images.batch(Layout, first, batch_size);
        calibrated.add(cpu, net, {{"input", batch}},
                       [&](const calibration_batch&) { net.forward<Layout>(cpu, batch, a, probabilities); });
    }
}

/// Moves weights to the nearest that int8 holds.
inline void fake_quantize_weights(const view<f32, dyn, dyn>& w, bool per_channel) {
    constexpr code_range codes{-127, 127};
    observer seen({.symmetric = true, .axis = per_channel ? std::optional(0) : std::nullopt, .codes = codes});
    seen.observe(w);
    for (std::size_t row = 0; row < w.extent(0); ++row)
        w[row] = fake_quantize(w[row], seen.parameters(per_channel ? row : 0), codes);
}

/// Each observer sees what the layers before it give once they are quantised with the scales found so far.
template <image_layout Layout>
void calibrate_fake_quantized(cpu_executor& cpu, checkpoint saved, const image_file& images, std::size_t batch_size,
                              calibrator& calibrated) {
    for (maps<f32>& w : saved.filters) fake_quantize_weights(reshape(w, w.extent(0), w.size() / w.extent(0)), true);
    fake_quantize_weights(saved.fc, false);
    const float_net net(saved);
    for (std::size_t first = 0; first < images.size(); first += batch_size) {
        const maps<f32> batch = images.batch(Layout, first, batch_size);
        calibrated.add({{"input", batch}}, [&](const calibration_batch&) {
            maps<f32> x = fake_quantize(batch, calibrated.parameters("input"));
            for (std::size_t i = 0; i < net.convs.size(); ++i) {
                maps<f32> y = eval(cpu, conv2d<Layout>(x, net.convs[i]));
                calibrated.observe(quantised_tensors[i + 1], y);
                y.on(cpu) = fake_quantize(y, calibrated.parameters(quantised_tensors[i + 1]));
                x.on(cpu) = max_pool2d<Layout>(y, pools[i]);
            }
            calibrated.observe("fc.output", eval(cpu, conv2d<Layout>(x, net.fc)));
        });
    }
}

}  // namespace cifar
