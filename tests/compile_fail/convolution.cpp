// The wrong layout, or values where codes belong, stops the compiler with one sentence.
#include <weft/expr/convolution.hpp>

using namespace weft;

void mistake(const tensor<f32, dyn, 3, 32, 32>& x, const conv_weights<f32, 16, 3>& w, const conv_weights<i8>& codes) {
#if CASE == 1
    // expect: the input must have the weights' number of input channels
    conv2d<channels_last>(x, w);
#elif CASE == 2
    // expect: i8 weights take i8 codes
    conv2d(x, codes);
#endif
}
