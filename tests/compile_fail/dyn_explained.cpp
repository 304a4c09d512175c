// Where the compiler prints dyn as a number, the error says so.
#include <weft/expr/values/elementwise.hpp>

using namespace weft;

void mistake(tensor<f32, dyn, 3>& a, tensor<f32, dyn, 4>& b) {
#if CASE == 1
    // expect: an extent printed as 18446744073709551615 is dyn
    static_cast<void>(a + b);
#elif CASE == 2
    // expect: extents_agree_where_18446744073709551615_is_dyn
    const view<const f32, dyn, 4> wrong(a.as_view());
#endif
}
