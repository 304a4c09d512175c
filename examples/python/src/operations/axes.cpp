// Operations along the middle axis of [outer, length, inner].
#include "evaluate.hpp"

namespace py::operations {
namespace {

// The maker of `expression`, in which the operand is x.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WEFT_FOLDED(expression)                 \
    []<class T>(T, const arguments& given) {    \
        const auto x = operand<T, 3>(given, 0); \
        return expression;                      \
    }
// NOLINTEND(bugprone-macro-parentheses)

void add_reductions(kernel_table& table) {
    table.add<i32, f32>("sum", WEFT_FOLDED(weft::sum<1>(x)));
    table.add<i32, f32>("prod", WEFT_FOLDED(weft::prod<1>(x)));
    table.add<f32>("mean", WEFT_FOLDED(weft::mean<1>(x)));
    table.add<f32>("var", WEFT_FOLDED(weft::var<1>(x, {.ddof = extent(given, 0)})));
    table.add<f32>("std", WEFT_FOLDED(weft::stddev<1>(x, {.ddof = extent(given, 0)})));
    table.add<i32, f32>("max", WEFT_FOLDED(weft::max<1>(x)), reading::values, true);
    table.add<i32, f32>("min", WEFT_FOLDED(weft::min<1>(x)), reading::values, true);
    table.add<i32, f32>("argmax", WEFT_FOLDED(weft::argmax<1>(x)));
    table.add<i32, f32>("argmin", WEFT_FOLDED(weft::argmin<1>(x)));
    table.add<bool>("any", WEFT_FOLDED(weft::any<1>(x)), reading::truths);
    table.add<bool>("all", WEFT_FOLDED(weft::all<1>(x)), reading::truths);
    table.add<f32>("logsumexp", WEFT_FOLDED(weft::logsumexp<1>(x)));
}

void add_whole_lines(kernel_table& table) {
    table.add<f32>("softmax", WEFT_FOLDED(weft::softmax<1>(x)));
    table.add<f32>("log_softmax", WEFT_FOLDED(weft::log_softmax<1>(x)));
    table.add<i32, f32>("cumsum", WEFT_FOLDED(weft::cumsum<1>(x)));
    table.add<i32, f32>("sort", WEFT_FOLDED(weft::sort<1>(x, {.descending = integer(given, 0) != 0})), reading::values,
                        true);
    table.add<i32, f32>("argsort", WEFT_FOLDED(weft::argsort<1>(x, {.descending = integer(given, 0) != 0})));
    table.add<i32, f32>("top_k",
                        WEFT_FOLDED(weft::top_k<1>(x, extent(given, 0), {.largest = integer(given, 1) != 0}).indices));
}

#undef WEFT_FOLDED

}  // namespace

std::span<const kernel> axis_kernels() {
    kernel_table table;
    add_reductions(table);
    add_whole_lines(table);
    return table.finish();
}

}  // namespace py::operations
