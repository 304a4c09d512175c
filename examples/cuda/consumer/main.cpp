// One expression, on the CPU and on a GPU.
#include <weft/cuda.hpp>
#include <weft/weft.hpp>

#include <iostream>

using namespace weft;

int main() try {
    const tensor<f32, 2, 3> x{{1, 2, 3}, {4, 5, 6}};
    const tensor<f32, 3> gain{1, 1, 2};
    const tensor<f32, 2, 3> w{{1, 0, -1}, {0.5F, 0.5F, 0.5F}};
    std::cout << silu(linear(rms_norm(x, gain), weights<f32, 2, 3>(w))) << '\n';

    cuda_executor gpu;
    const device_weights<f32, 2, 3> w_there(to_device(w));
    device_tensor<f32, dyn, 2> y;
    y.on(gpu) = silu(linear(rms_norm(to_device(x), to_device(gain)), w_there));
    std::cout << to_host(y) << '\n';
} catch (const cuda_error& problem) {
    std::cout << problem.what() << '\n';
    return 2;
}
