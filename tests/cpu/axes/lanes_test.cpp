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
