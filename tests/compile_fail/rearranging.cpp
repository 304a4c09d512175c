// Static extents that a shape operation cannot take, and writes to repeated elements, stop the compiler.
#include <weft/cpu/executor.hpp>

using namespace weft;

void mistake(tensor<f32, 2, 3>& a, tensor<f32, 4, 2>& b) {
#if CASE == 1
    // expect: the parts must agree in every extent but the joined one
    const auto both = concat<0>(a + 1, b);
#elif CASE == 2
    // expect: weft::permute: name each axis once
    const auto turned = permute<0, -2>(a);
#elif CASE == 3
    // expect: cannot assign to a view of const elements
    broadcast_to(a[0], 2, 3) = a;
#endif
}
