// What would destroy elements, dangle or round an integer stops the compiler.
#include <weft/cpu/executor.hpp>

using namespace weft;

void mistake(tensor<f32, dyn, dyn>& x, tensor<i32, dyn>& ids, cpu_executor& cpu) {
#if CASE == 1
    // expect: views cannot be swapped, sorted or reassigned
    auto first = x[0];
    auto second = x[1];
    std::swap(first, second);
#elif CASE == 2
    // expect: views cannot be swapped, sorted or reassigned
    std::vector rows{x[0], x[1]};
    rows.erase(rows.begin());
#elif CASE == 3
    // expect: a view of a temporary tensor would dangle
    const auto row = eval(x)[0];
#elif CASE == 4
    // expect: a view of a temporary tensor would dangle
    const auto all = eval(x).as_view();
#elif CASE == 5
    // expect: a view of a temporary tensor would dangle
    const view<f32, dyn> lent = cpu.scratch<f32, dyn>(4);
#elif CASE == 6
    // expect: this arithmetic on integers would run in f32
    // expect: write floor_divide(a, b)
    ids = ids / 2;
#elif CASE == 7
    // expect: this arithmetic on integers would run in f32
    ids = mean(ids);
#elif CASE == 8
    // expect: this layer's result owns scratch memory
    const auto doubled = 2 * nn::with_scratch(cpu, 1, 4, [](const auto& lent) { return relu(lent); });
#endif
}
