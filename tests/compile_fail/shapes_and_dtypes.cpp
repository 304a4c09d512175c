// Each mistake stops the compiler with one sentence in plain words.
#include <weft/expr/attention.hpp>
#include <weft/expr/gather.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/values/elementwise.hpp>

#include <weft/dtype/builtin.hpp>

using namespace weft;

struct other_memory : host_memory {};

void mistake(tensor<f32, 2, 3>& a, tensor<f32, dyn, 512>& x, const weights<q4_0, 3072, 768>& w) {
#if CASE == 1
    // expect: the input's last extent must equal the number of weight columns
    linear(x, w);
#elif CASE == 2
    // expect: the operands' shapes do not broadcast
    static_cast<void>(a + x);
#elif CASE == 3
    // expect: the right side of an assignment must have the left side's shape
    a = transpose(a);
#elif CASE == 4
    // expect: the element type is not a dtype
    tensor<double, 3> wrong;
#elif CASE == 5
    // expect: a packed tensor's last extent must be a multiple of its dtype's block size
    tensor<q4_0, 2, 172> wrong;
#elif CASE == 6
    // expect: the ids must be i32
    embedding(a, w);
#elif CASE == 7
    // expect: cannot assign to a view of const elements
    view<const f32, 2, 3>{a} = 0;
#elif CASE == 8
    // expect: the operands are in different memory spaces
    static_cast<void>(a + basic_tensor<f32, other_memory, 3>());
#elif CASE == 9
    // expect: extents go in parentheses
    tensor<f32, dyn, dyn> wrong{2, 3};
#elif CASE == 10
    // expect: a view of a temporary tensor would dangle
    transpose(tensor<f32, 2, 3>());
#elif CASE == 11
    // expect: a norm's gain and bias must have the input's last extent
    rms_norm(x, a[0]);
#elif CASE == 12
    // expect: the left side's last extent must equal the right side's number of rows
    matmul(a, a);
#elif CASE == 13
    // expect: with heads a multiple of kv heads
    attention(tensor<f32, 3, 1, 8>(), tensor<f32, 2, 5, 8>(), tensor<f32, 2, 5, 8>());
#endif
}
