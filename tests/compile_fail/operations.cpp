#include <weft/weft.hpp>

using namespace weft;

struct own_row_op : row_op {};
struct own_dense_op : dense_op {};

void misuse(tensor<f32, 2, 3>& x) {
#if CASE == 1
    // expect: an operation in this expression has no kernel<Op, host_memory>
    x = 2 * make_expression(own_row_op{}, x);
#elif CASE == 2
    // expect: a dense operation needs a result_shape for its inputs' shapes
    make_expression(own_dense_op{}, x);
#endif
}
