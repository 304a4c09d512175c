// What takes many values for one stops the compiler, with one error that says what to write.
#include <weft/cpu/executor.hpp>

using namespace weft;

void mistake(tensor<f32, dyn>& x) {
#if CASE == 1
    // expect: write all(a == b) or any(a == b)
    if (x == 2 * x) x = 1;
#elif CASE == 2
    // expect: write its parameters as `float`
    x = map([](auto v) { return v > 0 ? v : std::sin(v); }, x);
#elif CASE == 3
    // expect: the function must take one `float` for each operand
    x = map([](float v) { return v; }, x, x);
#endif
}
