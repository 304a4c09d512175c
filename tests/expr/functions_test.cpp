// The functions as expressions. tests/cpu/simd/ holds their kernels to the stated errors on each instruction set.
#include <doctest/doctest.h>
#include <support/function_errors.hpp>
#include <support/numbers.hpp>

using namespace weft;
using namespace weft::test;

namespace {

using float_rows = tensor<f32, dyn, dyn>;
using integer_rows = tensor<i32, dyn, dyn>;

/// The worst error of `got` against right(row, column).
double worst_ulps(const float_rows& got, const auto& right) {
    double worst = 0;
    for (std::size_t i = 0; i < got.extent(0); ++i)
        for (std::size_t j = 0; j < got.extent(1); ++j) worst = std::max(worst, ulps_between(got(i, j), right(i, j)));
    return worst;
}

/// Seeded values, of which every fifth is an edge value.
float_rows hard_values(std::uint64_t seed, std::size_t rows, std::size_t columns) {
    const std::vector<float> edges = edge_values();
    float_rows x(rows, columns);
    fill_normal({x.data(), x.size()}, seed, 4);
    for (std::size_t i = 0; i < x.size(); i += 5) x.data()[i] = edges[(seed + i / 5) % edges.size()];
    return x;
}

}  // namespace

TEST_CASE("each function of a strided view matches float64, at any shape") {
    for (const auto& [rows, columns] : {shape<2>{0, 3}, {3, 0}, {1, 1}, {2, 15}, {7, 49}}) {
        const float_rows stored = hard_values(rows + columns, columns, rows);
        const auto x = transpose(stored);
        const auto error = [&](const float_rows& got, double (*right)(double)) {
            REQUIRE(got.shape() == x.shape());
            return worst_ulps(got, [&](std::size_t i, std::size_t j) { return right(stored(j, i)); });
        };
        CHECK(error(rsqrt(x), [](double v) { return 1 / std::sqrt(v); }) <= 1.5);
        CHECK(error(sin(x), [](double v) { return std::sin(v); }) <= 1.6);
        CHECK(error(cos(x), [](double v) { return std::cos(v); }) <= 1.6);
        CHECK(error(erf(x), [](double v) { return std::erf(v); }) <= 1.4);
        CHECK(error(log1p(x), [](double v) { return std::log1p(v); }) <= 1.6);
        CHECK(error(expm1(x), [](double v) { return std::expm1(v); }) <= 1.7);
        CHECK(error(softplus(x), exact_softplus) <= 2.6);
        CHECK(error(floor(x), [](double v) { return std::floor(v); }) == 0);
        CHECK(error(ceil(x), [](double v) { return std::ceil(v); }) == 0);
        CHECK(error(round(x), [](double v) { return std::nearbyint(v); }) == 0);
    }
}

TEST_CASE("pow broadcasts, and takes a number on either side") {
    const float_rows x = hard_values(1, 320, 1);
    const float_rows y = hard_values(2, 1, 37);
    CHECK(worst_ulps(pow(x, y), [&](auto i, auto j) { return std::pow(double{x(i, 0)}, y(0, j)); }) <= 1);
    for (const float number :
         {2.0F, 0.5F, -1.0F, 0.0F, 1.0F, 3.0F, -3.0F, 4.0F, -2.5F, 1e30F, infinity, not_a_number}) {
        CAPTURE(number);
        const double bound = number == 2 || number == 0.5F || number == -1 ? 0.5 : 1;
        CHECK(worst_ulps(pow(x, number), [&](auto i, auto j) { return std::pow(double{x(i, j)}, number); }) <= bound);
        CHECK(worst_ulps(pow(number, x), [&](auto i, auto j) { return std::pow(double{number}, x(i, j)); }) <= 1);
    }
    CHECK_THROWS_AS(pow(float_rows(2, 3), float_rows(2, 4)), shape_error);
}

TEST_CASE("pow of integers is an exact i32 that wraps, and a float on either side makes it f32") {
    const std::size_t n = edge_integers.size();
    integer_rows x(n, 1);
    std::copy(edge_integers.begin(), edge_integers.end(), x.data());
    const auto powers = eval(pow(x, transpose(x)));
    const auto cubes = eval(pow(x, 3));
    const auto of_three = eval(pow(3, x));
    static_assert(std::same_as<decltype(pow(x, 3))::value_type, i32>);
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < n; ++i) {
        if (cubes(i, 0) != exact_power(x(i, 0), 3) || of_three(i, 0) != exact_power(3, x(i, 0))) ++wrong;
        for (std::size_t j = 0; j < n; ++j)
            if (powers(i, j) != exact_power(x(i, 0), x(j, 0))) ++wrong;
    }
    CHECK(wrong == 0);
    CHECK(worst_ulps(pow(x, -1.0), [&](auto i, auto j) { return 1.0 / static_cast<float>(x(i, j)); }) <= 0.5);
    CHECK(eval(pow(tensor<i8, 1>{100}, 4))(0) == 100'000'000);
}

TEST_CASE("rounding leaves integers and booleans as they are, and takes other floats to f32") {
    const tensor<i32, 3> x{16'777'217, INT32_MAX, INT32_MIN};
    const tensor<i32, 3> same = eval(floor(ceil(round(x))));
    CHECK(same_bits(same, x));
    static_assert(std::same_as<decltype(floor(x))::value_type, i32>);
    static_assert(std::same_as<decltype(round(x > 0))::value_type, bool>);
    CHECK(values(ceil(tensor<i8, 2>{-128, 127})) == std::vector<double>{-128, 127});
    CHECK(values(round(tensor<f16, 3>{0.5F, 1.5F, -2.5F})) == std::vector<double>{0, 2, -2});
}

TEST_CASE("the functions have the same bits fused, one at a time, and on threads") {
    const float_rows x = hard_values(3, 37, 531);
    cpu_executor cpu({.threads = 3});
    float_rows fused;
    fused.on(cpu) = pow(x, 2) + softplus(sin(x * x)) - expm1(x * x);
    const float_rows squares = x * x;
    const float_rows steps = eval(pow(x, 2)) + eval(softplus(eval(sin(squares)))) - eval(expm1(squares));
    CHECK(worst_ulps(fused, [&](auto i, auto j) { return steps(i, j); }) == 0);
}

TEST_CASE("C's functions of numbers are still found beside weft's") {
    CHECK(pow(2, 3) + floor(1.5) + round(2.5) + sin(0.0) == 12);
}
