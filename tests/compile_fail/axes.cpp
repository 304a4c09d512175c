// Axes that make no sense stop the compiler.
#include <weft/cpu/executor.hpp>

using namespace weft;

void mistake(tensor<f32, dyn, dyn>& x) {
#if CASE == 1
    // expect: an axis is named twice
    x = sum<1, -1>(x, keepdims);
#elif CASE == 2
    // expect: argmax and argmin take one axis, or none for a flat index
    x = argmax<0, 1>(x, keepdims);
#endif
}
