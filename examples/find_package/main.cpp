// One layer of a network, from an installed weft.
#include <weft/weft.hpp>

#include <iostream>

int main() {
    using namespace weft;
    const tensor<f32, 1, 3> x{{1, 2, 3}};
    const tensor<f32, 2, 3> w{{1, 0, -1}, {1, 1, 1}};
    const tensor<f32, 1, 2> y = relu(linear(x, w));
    std::cout << "weft " << version << ": " << y(0, 0) << ", " << y(0, 1) << '\n';  // 0, 6
}
