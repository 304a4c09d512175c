// Elementwise operations, on operands of one shape and any rank.
#include "evaluate.hpp"

namespace py::operations {
namespace {

// The maker of `expression`, in which the operands are x, or a and b.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WEFT_UNARY(expression)               \
    []<class T>(T, const arguments& given) { \
        const auto x = operand<T>(given, 0); \
        return expression;                   \
    }
#define WEFT_BINARY(expression)              \
    []<class T>(T, const arguments& given) { \
        const auto a = operand<T>(given, 0); \
        const auto b = operand<T>(given, 1); \
        return expression;                   \
    }
// NOLINTEND(bugprone-macro-parentheses)

void add_arithmetic(kernel_table& table) {
    table.add<i32, f32>("add", WEFT_BINARY(a + b));
    table.add<i32, f32>("subtract", WEFT_BINARY(a - b));
    table.add<i32, f32>("multiply", WEFT_BINARY(a * b));
    table.add<f32>("divide", WEFT_BINARY(a / b));
    table.add<i32, f32>("floor_divide", WEFT_BINARY(weft::floor_divide(a, b)));
    table.add<i32, f32>("remainder", WEFT_BINARY(weft::remainder(a, b)));
    table.add<i32, f32>("pow", WEFT_BINARY(weft::pow(a, b)));
    table.add<f32>("pow number", WEFT_UNARY(weft::pow(x, real(given, 0))));
    table.add<i32, f32>("maximum", WEFT_BINARY(weft::maximum(a, b)), reading::values, true);
    table.add<i32, f32>("minimum", WEFT_BINARY(weft::minimum(a, b)), reading::values, true);
    table.add<i32, f32>("negative", WEFT_UNARY(-x));
    table.add<i32, f32>("abs", WEFT_UNARY(weft::abs(x)));
    table.add<i32, f32>("square", WEFT_UNARY(weft::square(x)));
    table.add<i32, f32>("sign", WEFT_UNARY(weft::sign(x)));
    table.add<i32, f32>("relu", WEFT_UNARY(weft::relu(x)));
    const auto clamp = []<class T>(T, const arguments& given) {
        return weft::clamp(operand<T>(given, 0), operand<T>(given, 1), operand<T>(given, 2));
    };
    table.add<i32, f32>("clamp", clamp, reading::values, true);
}

void add_functions(kernel_table& table) {
    table.add<f32>("sqrt", WEFT_UNARY(weft::sqrt(x)));
    table.add<f32>("rsqrt", WEFT_UNARY(weft::rsqrt(x)));
    table.add<f32>("exp", WEFT_UNARY(weft::exp(x)));
    table.add<f32>("expm1", WEFT_UNARY(weft::expm1(x)));
    table.add<f32>("log", WEFT_UNARY(weft::log(x)));
    table.add<f32>("log1p", WEFT_UNARY(weft::log1p(x)));
    table.add<f32>("sin", WEFT_UNARY(weft::sin(x)));
    table.add<f32>("cos", WEFT_UNARY(weft::cos(x)));
    table.add<f32>("tanh", WEFT_UNARY(weft::tanh(x)));
    table.add<f32>("erf", WEFT_UNARY(weft::erf(x)));
    table.add<f32>("sigmoid", WEFT_UNARY(weft::sigmoid(x)));
    table.add<f32>("softplus", WEFT_UNARY(weft::softplus(x)));
    table.add<i32, f32>("floor", WEFT_UNARY(weft::floor(x)), reading::values, true);
    table.add<i32, f32>("ceil", WEFT_UNARY(weft::ceil(x)), reading::values, true);
    table.add<i32, f32>("round", WEFT_UNARY(weft::round(x)), reading::values, true);
}

/// `greater` and `greater_equal` are `less` and `less_equal` with their operands exchanged. Integers meet a plain
/// number exactly, even a fraction or one that no i32 holds.
void add_logic(kernel_table& table) {
    table.add<i32, f32>("equal", WEFT_BINARY(a == b));
    table.add<i32, f32>("not_equal", WEFT_BINARY(a != b));
    table.add<i32, f32>("less", WEFT_BINARY(a < b));
    table.add<i32, f32>("less_equal", WEFT_BINARY(a <= b));
    table.add<i32>("equal number", WEFT_UNARY(x == real(given, 0)));
    table.add<i32>("not_equal number", WEFT_UNARY(x != real(given, 0)));
    table.add<i32>("less number", WEFT_UNARY(x < real(given, 0)));
    table.add<i32>("less_equal number", WEFT_UNARY(x <= real(given, 0)));
    table.add<i32>("greater number", WEFT_UNARY(x > real(given, 0)));
    table.add<i32>("greater_equal number", WEFT_UNARY(x >= real(given, 0)));
    table.add<bool, i32>("bitwise_and", WEFT_BINARY(a & b));
    table.add<bool, i32>("bitwise_or", WEFT_BINARY(a | b));
    table.add<bool, i32>("bitwise_xor", WEFT_BINARY(a ^ b));
    table.add<bool, i32>("invert", WEFT_UNARY(~x));
    table.add<bool>("logical_and", WEFT_BINARY(weft::logical_and(a, b)), reading::truths);
    table.add<bool>("logical_or", WEFT_BINARY(weft::logical_or(a, b)), reading::truths);
    table.add<bool>("logical_xor", WEFT_BINARY(weft::logical_xor(a, b)), reading::truths);
    table.add<bool>("logical_not", WEFT_UNARY(weft::logical_not(x)), reading::truths);
    table.add<f32>("isnan", WEFT_UNARY(weft::isnan(x)));
    table.add<f32>("isinf", WEFT_UNARY(weft::isinf(x)));
    table.add<f32>("isfinite", WEFT_UNARY(weft::isfinite(x)));
    table.add<f32>("isclose", WEFT_BINARY(weft::isclose(a, b,
                                                        {.rtol = static_cast<float>(real(given, 0)),
                                                         .atol = static_cast<float>(real(given, 1)),
                                                         .equal_nan = real(given, 2) != 0})));
    const auto where = []<class T>(T, const arguments& given) {
        return weft::where(operand<bool>(given, 0), operand<T>(given, 1), operand<T>(given, 2));
    };
    table.add<i32, f32>("where", where, reading::condition_first, true);
}

#undef WEFT_UNARY
#undef WEFT_BINARY

}  // namespace

std::span<const kernel> value_kernels() {
    kernel_table table;
    add_arithmetic(table);
    add_functions(table);
    add_logic(table);
    return table.finish();
}

}  // namespace py::operations
