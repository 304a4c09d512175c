// Tensors, views, expressions and weights.
#include <weft/weft.hpp>

#include <iostream>

int main() {
    using namespace weft;

    const tensor<f32, 2, 3> a{{1, 2, 3}, {4, 5, 6}};  // static extents; a(1, 2) is 6
    std::cout << transpose(a) << '\n' << softmax(a - mean<-1>(a, keepdims)) << '\n';

    tensor<f32, dyn, 64> x(4);  // 4 rows of zeros
    slice<1>(x, 0, 32) = 1;     // writes through a view
    const tensor<f32, 64> gain = tensor<f32, 64>() + 1;
    const weights<q4_0, 8, 64> w(tensor<f32, 8, 64>() + 0.125F);  // quantised, and laid out for matmul

    cpu_executor cpu({.threads = 2});
    tensor<f32, dyn, 8> y;
    y.on(cpu) = silu(linear(rms_norm(x, gain, 1e-5F), w));  // one fused pass
    std::cout << y << '\n';
}
