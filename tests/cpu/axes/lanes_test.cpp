// What changes with the number of lanes. tests/expr/axes_test.cpp has the rest.
#include <doctest/doctest.h>
#include <support/numbers.hpp>

using namespace weft;

TEST_CASE("short lines and few columns are reduced and sorted rightly with any vector width") {
    for (std::size_t n = 1; n <= 2 * simd::lanes + 1; ++n) {
        CAPTURE(n);
        constexpr std::size_t rows = 301;
        const tensor<f32, dyn, dyn> x = test::normal(n, rows, n);
        const tensor<f32, dyn, dyn> sums = sum<1>(x, keepdims);
        CHECK(test::same_bits(eval(x - sum<1>(x, keepdims)), eval(x - sums)));
        const tensor<i32, dyn> greatest = argmax<0>(x);
        const tensor<i32, dyn, dyn> order = argsort(x);
        std::size_t wrong = 0;
        for (std::size_t i = 0; i < rows; ++i) {
            for (std::size_t j = 0; j < n; ++j) {
                if (x(i, j) > x(greatest(j), j)) ++wrong;
                if (j > 0 && (order(i, j - 1) == order(i, j) || x(i, order(i, j - 1)) > x(i, order(i, j)))) ++wrong;
            }
        }
        CHECK(wrong == 0);
    }
}

TEST_CASE("long rows of booleans are counted exactly, even if all are true") {
    cpu_executor cpu({.threads = 2});
    for (const std::size_t n : {63U, 64U, 8200U, 300'001U}) {
        CAPTURE(n);
        tensor<bool, 2, dyn> x(n);
        for (std::size_t i = 0; i < n; ++i) {
            x.data()[i] = true;
            x.data()[n + i] = i % 3 == 0;
        }
        const tensor<i32, 2> counts = eval(cpu, sum<1>(x));
        CHECK(static_cast<std::size_t>(counts(0)) == n);
        CHECK(static_cast<std::size_t>(counts(1)) == (n + 2) / 3);
    }
}
