// What differs between instruction sets in random tensors and in products with a vector. tests/expr/ has the rest.
#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/plain_loops.hpp>

using namespace weft;
using test::values;

TEST_CASE("every instruction set makes the same random values") {
    const auto made = [](const auto& x) {
        std::vector<typename std::remove_cvref_t<decltype(x)>::value_type> all(150);
        detail::make_elements(x.op.rule, 0, 5, all.data());
        detail::make_elements(x.op.rule, 5, 145, all.data() + 5);
        return all;
    };
    const auto widened = [](const std::vector<float>& all) { return std::vector<double>(all.begin(), all.end()); };
    CHECK(widened(made(rand({.seed = 9}, 150))) == test::plain_rand(9, 150));
    CHECK(test::max_error(widened(made(randn({.seed = 9}, 150))), test::plain_randn(9, 150)) < 1e-6);
    CHECK(made(randint({.seed = 9}, -5, 2000000000, 150)) == test::plain_randint(9, -5, 2000000000, 150));
    CHECK(made(linspace(-1, 1, 11))[5] == 0);
}

TEST_CASE("a product has one order of sums on every instruction set") {
    using matrix = view<const f32, dyn, dyn>;
    for (const std::size_t k : {1U, 2U, 3U, 7U, 32U, 150U}) {
        const auto a = test::normal(1, 70, k);
        const auto x = test::normal(2, 2, k);
        const tensor<f32, dyn, dyn> turned = transpose(a);
        const auto times_vector = [&](const matrix& m) { return values(matmul(m, x[0])); };
        CHECK(test::max_error(times_vector(a), test::plain_product(values(a), values(x[0]), 1, 70, k, 1)) < 1e-5);
        CHECK(times_vector(transpose(turned)) == times_vector(a));
        const auto first_row = [](const matrix& rows, const matrix& m) {
            const tensor<f32, dyn, dyn> y = matmul(rows, m);
            return std::vector<float>(y[0].begin(), y[0].end());
        };
        CHECK(first_row(slice(x, 0, 1), turned) == first_row(x, turned));
        CHECK(first_row(slice(x, 0, 1), transpose(a)) == first_row(x, turned));
        const tensor<f32, dyn, dyn, dyn> batch = matmul(x, reshape(turned, 1, k, 70));
        CHECK(std::vector<float>(batch.begin(), batch.begin() + 70) == first_row(x, turned));
    }
}
