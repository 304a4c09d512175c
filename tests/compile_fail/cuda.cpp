#include <weft/cuda.hpp>

using namespace weft;

void misuse(cuda_executor& gpu, device_tensor<f32, 2>& there, tensor<f32, 2>& here) {
#if CASE == 1
    // expect: the operands are in different memory spaces
    there.on(gpu) = there + here;
#elif CASE == 2
    // expect: both sides of an assignment, and its executor, must share one memory space
    here.on(gpu) = there;
#elif CASE == 3
    // expect: only elements in host memory can be read directly
    here(0) = there(0);
#elif CASE == 4
    // expect: an operation in this expression has no kernel<Op, device_memory>
    struct own_op : row_op {};
    there.on(gpu) = 2 * make_expression(own_op{}, there);
#endif
}
