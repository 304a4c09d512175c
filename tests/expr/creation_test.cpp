#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/plain_loops.hpp>

using namespace weft;

namespace {

using list = std::vector<double>;
using integers = std::vector<i32>;
using matrix = tensor<f32, dyn, dyn>;
using test::values;

template <class X, class T, std::size_t... Extents>
constexpr bool gives = std::same_as<decltype(eval(std::declval<X>())), tensor<T, Extents...>>;

static_assert(gives<decltype(zeros(2, 3)), f32, dyn, dyn>);
static_assert(gives<decltype(zeros()), f32>);
static_assert(gives<decltype(ones({2, 3})), f32, dyn, dyn>);
static_assert(gives<decltype(ones<i32>(shape<1>{3})), i32, dyn>);
static_assert(gives<decltype(zeros<f32, dyn, 4>(2)), f32, dyn, 4>);
static_assert(gives<decltype(full({2, std::size_t{3}}, 7)), i32, dyn, dyn>);
static_assert(gives<decltype(full(2, true)), bool, dyn>);
static_assert(gives<decltype(full<f32, 4, 4>(1)), f32, 4, 4>);
static_assert(gives<decltype(zeros_like(std::declval<tensor<i8, 2, dyn>>())), i8, 2, dyn>);
static_assert(gives<decltype(ones_like(std::declval<tensor<q8_0, 32>>())), f32, 32>);
static_assert(gives<decltype(eye<f32, 4>()), f32, 4, 4>);
static_assert(gives<decltype(eye<f32, dyn, 4>(2)), f32, dyn, 4>);
static_assert(gives<decltype(arange(std::size_t{3})), i32, dyn>);
static_assert(gives<decltype(arange(0, 1, 0.5)), f32, dyn>);
static_assert(gives<decltype(arange<i32, 8>()), i32, 8>);
static_assert(gives<decltype(linspace<f32, 5>(0, 1)), f32, 5>);
static_assert(gives<decltype(randn<f32, 2, 2>({.seed = 1})), f32, 2, 2>);

integers exactly(const tensor<i32, dyn>& x) { return {x.data(), x.data() + x.size()}; }

}  // namespace

TEST_CASE("zeros, ones and full have their value, in any dtype and shape") {
    CHECK(values(zeros(2, 3)) == list(6, 0));
    CHECK(values(ones(2, 37)) == list(74, 1));
    CHECK(values(full({2, 0}, 0.5)).empty());
    CHECK(item(ones()) == 1);
    CHECK(std::signbit(values(full(20, -0.0))[19]));
    CHECK(values(full<f16>(2, 0.1) * 1) == list(2, float{f16(0.1F)}));
    CHECK(values(ones<bool>(3)) == list(3, 1));
    CHECK(exactly(full(19, 16777217)) == integers(19, 16777217));
    CHECK(exactly(full<i32>(2, 16777218.5)) == integers(2, 16777218));
    matrix x(2, 3);
    x = full_like(x, 2) + ones(3);
    CHECK(values(x) == list(6, 3));
    CHECK_THROWS_WITH_AS(full<i8>(1, 128), "full: 128 is outside the range of i8", value_error);
    CHECK_THROWS_AS(full(1, std::int64_t{1} << 31), value_error);
    CHECK_THROWS_AS(zeros(2, -1), shape_error);
    CHECK_THROWS_AS(zeros(1LL << 40, 1LL << 40), shape_error);
    CHECK_THROWS_AS((zeros<f32, 2, dyn>(3, 3)), shape_error);
}

TEST_CASE("eye has ones on the diagonal that it is given") {
    for (const int rows : {0, 1, 3, 20}) {
        for (const int columns : {0, 1, 4, 17}) {
            for (const int offset : {-21, -2, -1, 0, 1, 3, 17}) {
                list right;
                for (int i = 0; i < rows * columns; ++i) right.push_back(i % columns - i / columns == offset ? 1 : 0);
                CHECK(values(eye(rows, columns, offset)) == right);
                CHECK(values(eye(rows, columns, offset) * 1) == right);
            }
        }
    }
    CHECK(values(eye(2)) == list{1, 0, 0, 1});
    CHECK(values(eye(2, 2, std::numeric_limits<std::ptrdiff_t>::min())) == list(4, 0));
}

TEST_CASE("arange of integers is exact, and has NumPy's lengths") {
    for (const int start : {-7, 0, 16777217}) {
        for (const int distance : {-50, -1, 0, 1, 49, 51}) {
            for (const int step : {-3, -1, 1, 2, 70}) {
                integers right;
                for (int i = 0; step > 0 ? i < distance : i > distance; i += step) right.push_back(start + i);
                CHECK(exactly(arange(start, start + distance, step)) == right);
            }
        }
    }
    CHECK(exactly(arange(-3)).empty());
    CHECK(exactly(arange(std::size_t{2}, -1, -1)) == integers{2, 1, 0});
    CHECK(exactly(arange(16777217, 16777219) * 2 + 1) == integers{33554435, 33554437});
    CHECK(exactly(arange(-2147483648LL, 2147483648LL, 4294967295LL)) == integers{-2147483647 - 1, 2147483647});
    CHECK_THROWS_WITH_AS(arange(2147483649LL), "arange: 2147483648 is outside the range of i32", value_error);
    CHECK_THROWS_WITH_AS(arange(0, 5, 0), "arange: the step cannot be 0", value_error);
}

TEST_CASE("arange of floats and linspace round NumPy's float64 values") {
    CHECK(arange(0, 1, 0.1).shape()[0] == 10);
    CHECK(arange(1, 1.3, 0.1).shape()[0] == 4);
    CHECK(arange(0, 0.3F, 0.1F).shape()[0] == 3);
    CHECK(values(arange(1.0, 0, -0.25)) == list{1, 0.75, 0.5, 0.25});
    CHECK(values(arange<f32>(3)) == list{0, 1, 2});
    CHECK(values(arange(1.0, 0)).empty());
    CHECK_THROWS_AS(arange(test::infinity), value_error);
    CHECK_THROWS_AS(arange(0, test::not_a_number), value_error);
    CHECK_THROWS_AS(arange(1e30), value_error);

    const list ramp = values(linspace(0.1, 1e6, 40001));
    double worst = 0;
    for (std::size_t i = 0; i < ramp.size(); ++i)
        worst = std::max(worst, std::abs(ramp[i] / (0.1 + (1e6 - 0.1) * static_cast<double>(i) / 40000) - 1));
    CHECK(worst <= 0x1p-24);
    CHECK(ramp.front() == 0.1F);
    CHECK(values(linspace(1, 0, 50)).back() == 0);  // 1 - 49 * (1.0 / 49) is not
    CHECK(values(linspace(-1, 1, 11))[5] == 0);     // as it would not be with a fused product
    CHECK(values(linspace(0, 1, 4, {.endpoint = false})) == list{0, 0.25, 0.5, 0.75});
    CHECK(values(linspace(3, 5, 1)) == list{3});
    CHECK(values(linspace(3, 5, 0)).empty());
    CHECK_THROWS_AS(linspace(0, 1, -1), shape_error);
}

TEST_CASE("Philox gives the known answers that Random123 publishes") {
    using block = std::array<std::uint32_t, 4>;
    CHECK(detail::philox(block{}, 0) == block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
    CHECK(detail::philox(block{~0U, ~0U, ~0U, ~0U}, ~std::uint64_t{0}) ==
          block{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
    CHECK(detail::philox(block{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822) ==
          block{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("a random element depends on the seed and its index alone") {
    cpu_executor cpu({.threads = 3});
    for (const shape<2>& sizes : {shape<2>{0, 3}, {1, 1}, {7, 9}, {3, 301}, {2, 16411}, {6001, 3}}) {
        const std::size_t count = sizes[0] * sizes[1];
        const matrix normal = randn({.seed = 5}, sizes);
        CHECK(test::max_error(normal, test::plain_randn(5, count)) < 1e-6);
        matrix y(sizes);
        y.on(cpu) = randn({.seed = 5}, sizes);
        CHECK(values(y) == values(normal));
        y.on(cpu) = randn({.seed = 5}, sizes) * 1;
        CHECK(values(y) == values(normal));
        matrix turned(sizes[1], sizes[0]);
        transpose(turned).on(cpu) = rand({.seed = 1ULL << 40}, sizes);
        CHECK(values(transpose(turned)) == test::plain_rand(1ULL << 40, count));
    }
}

TEST_CASE("a generated operand is fused, unless it is broadcast") {
    cpu_executor cpu({.threads = 1});
    matrix y(2, 300);
    y.on(cpu) = randn({.seed = 2}, 2, 300) * 1;
    y.on(cpu) = full_like(y, 2) + ones(300);
    tensor<i32, dyn> odd;
    odd.on(cpu) = arange(16777217, 16777219) * 2 + 1;
    CHECK(cpu.counters().temporaries == 0);
    y.on(cpu) = rand({.seed = 2}, 300);
    CHECK(cpu.counters().temporaries == 1);
    CHECK(values(y[1]) == test::plain_rand(2, 300));
}

TEST_CASE("random values have their distributions") {
    constexpr std::size_t count = 60000;
    const auto near = [](std::ptrdiff_t found, double chance) {  // within four standard deviations
        return std::abs(static_cast<double>(found) - count * chance) < 4 * std::sqrt(count * chance * (1 - chance));
    };
    const list normal = values(randn({.seed = 1}, count));
    for (const double edge : {-3.0, -1.0, 0.0, 0.5, 2.0})
        CHECK(near(std::count_if(normal.begin(), normal.end(), [&](double x) { return x < edge; }),
                   std::erfc(-edge / std::sqrt(2.0)) / 2));
    const list halves = values(rand<f16>({.seed = 1}, count));
    CHECK(*std::max_element(halves.begin(), halves.end()) == 1 - 0x1p-11);
    CHECK(near(std::count_if(halves.begin(), halves.end(), [](double x) { return x < 0.3; }), 0.3));
    // With one word for each value, this range would favour every third value by a half.
    const integers wide = exactly(randint({.seed = 1}, 0, 3 << 29, count));
    for (const int rest : {0, 1, 2})
        CHECK(near(std::count_if(wide.begin(), wide.end(), [&](i32 x) { return x % 3 == rest; }), 1.0 / 3));
}

TEST_CASE("randint takes any range of its dtype, and no other") {
    CHECK(exactly(randint({.seed = 3}, -2147483648LL, 2147483648LL, 99)) ==
          test::plain_randint(3, -2147483648LL, 2147483648LL, 99));
    CHECK(exactly(randint({.seed = 3}, 4, 5, 3)) == integers(3, 4));
    CHECK(exactly(randint<i8>({.seed = 3}, -128, 128, 99)) == test::plain_randint(3, -128, 128, 99));
    CHECK_THROWS_WITH_AS(randint({.seed = 3}, 4, 4, 1), "randint: low is 4 and high is 4, but low must be below high",
                         value_error);
    CHECK_THROWS_AS(randint<i8>({.seed = 3}, 0, 129, 1), value_error);
}
