#include <weft/tensor/adapters.hpp>
#include <weft/weft.hpp>

#include <vector>

using namespace weft;

void misuse(tensor<i8, 2, 9>& codes, tensor<f32, 2, 3>& a) {
#if CASE == 1
    // expect: a view of a temporary that owns its elements would dangle
    view_of(std::vector<float>(3));
#elif CASE == 2
    // expect: it computes in f32, which would round sums of integers
    conv1d(codes, ones<i8>(1, 2, 3));
#elif CASE == 3
    // expect: the left side's last extent must equal the right side's number of rows
    matmul(a, ones<f32, 2>());
#endif
}
