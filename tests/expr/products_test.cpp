#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/plain_loops.hpp>

using namespace weft;

namespace {

using list = std::vector<double>;
using words = std::vector<std::uint32_t>;
using matrix = tensor<f32, dyn, dyn>;
using cube = tensor<f32, dyn, dyn, dyn>;
using test::values;

template <class X, class T, std::size_t... Extents>
constexpr bool gives = std::same_as<typename X::value_type, T>&& X::extents == shape<sizeof...(Extents)>{Extents...};

static_assert(gives<decltype(matmul(zeros<f32, 2, 3>(), zeros<f32, 3>())), f32, 2>);
static_assert(gives<decltype(matmul(zeros<f32, 3>(), zeros<f32, 5, 3, 2>())), f32, 5, 2>);
static_assert(gives<decltype(dot(zeros<i32, 3>(), zeros<f32, 3>())), f32>);
static_assert(gives<decltype(dot(zeros<i8, 2, 3>(), zeros<bool, 3, 4>())), i32, 2, 4>);
static_assert(gives<decltype(conv1d(zeros<f32, 2, 3, 9>(), zeros<f32, 4, 3, 2>())), f32, 2, 4, dyn>);

/// The values of `dense` in `store`, in one of four layouts: dense, by columns, and each of those with gaps.
template <class T>
view<T, dyn, dyn, dyn> laid_out(const tensor<T, dyn, dyn, dyn>& dense, std::size_t layout, std::vector<T>& store) {
    const auto [batches, m, n] = dense.shape();
    const std::size_t gap = layout / 2;
    const shape<3> strides = layout % 2 == 0 ? shape<3>{m * (n + gap) + gap, n + gap, 1}
                                             : shape<3>{n * m * (1 + gap), 1 + gap, m * (1 + gap)};
    store.assign(batches * strides[0] + 1, T{});
    view<T, dyn, dyn, dyn> all(store.data(), dense.shape(), strides);
    all.as_view() = dense;
    return all;
}

template <class T, std::size_t... Extents>
words words_of(const tensor<T, Extents...>& x) {
    words all;
    for (std::size_t i = 0; i < x.size(); ++i) all.push_back(static_cast<std::uint32_t>(i32{x.data()[i]}));
    return all;
}

template <class T>
tensor<T, dyn, dyn, dyn> any_integers(test::chooser& choose, std::size_t batches, std::size_t m, std::size_t n) {
    tensor<T, dyn, dyn, dyn> x(batches, m, n);
    for (std::size_t i = 0; i < x.size(); ++i) x.data()[i] = static_cast<T>(choose.below(std::size_t{1} << 32));
    return x;
}

template <class T>
void check_integer_products() {
    cpu_executor cpu({.threads = 3});
    test::chooser choose(sizeof(T));
    for (int round = 0; round < 60; ++round) {
        const std::size_t batches = choose.among({1, 2});
        const std::size_t m = choose.among({0, 1, 1, 6, 67});
        const std::size_t n = choose.among({1, 1, 5, m > 6 ? 9U : 131U});
        const std::size_t k = choose.among({0, 1, 17, m * n > 6 ? 131U : 4099U});
        CAPTURE(round);
        const auto a = any_integers<T>(choose, choose.among({1, batches}), m, k);
        const auto b = any_integers<T>(choose, a.extent(0) == 1 ? batches : choose.among({1, batches}), k, n);
        std::vector<T> left;
        std::vector<T> right;
        const auto y = eval(cpu, matmul(laid_out(a, choose.below(4), left), laid_out(b, choose.below(4), right)));
        CHECK(y.shape() == shape<3>{batches, m, n});
        CHECK(words_of(y) == test::plain_product(words_of(a), words_of(b), batches, m, k, n));
    }
}

}  // namespace

TEST_CASE("a matrix times a vector matches float64, with the same bits for any strides and threads") {
    cpu_executor cpu({.threads = 3});
    test::chooser choose(1);
    for (std::uint64_t round = 0; round < 70; ++round) {
        const std::size_t batches = choose.among({1, 3});
        const std::size_t k = choose.among({0, 1, 2, 3, 4, 8, 16, 37, 80, 1024, 2051, 17500});
        const std::size_t m = k > 3000 ? choose.among({1, 4}) : choose.among({0, 1, 3, 19, k > 100 ? 21U : 275U});
        CAPTURE(round);
        const cube a = test::normal(round, batches, m, k);
        const auto v = test::normal(round + 100, k);
        const matrix y = matmul(a, v);
        CHECK(y.shape() == shape<2>{batches, m});
        CHECK(test::max_error(y, test::plain_product(values(a), values(v), batches, m, k, 1)) <
              1e-6 * std::sqrt(static_cast<double>(k + 1)));
        for (std::size_t layout = 0; layout < 4; ++layout) {
            std::vector<float> store;
            const auto other = laid_out(a, layout, store);
            CHECK(values(eval(cpu, matmul(other, v))) == values(y));
        }
        if (m > 0) CHECK(item(dot(a[0][m - 1], v)) == y(0, m - 1));
    }
}

TEST_CASE("a vector on the left has the bits of a row among others, whatever the strides") {
    cpu_executor cpu({.threads = 3});
    test::chooser choose(3);
    for (std::uint64_t round = 0; round < 30; ++round) {
        const std::size_t k = choose.among({0, 1, 4, 37, 64, 300});
        const std::size_t n = choose.among({0, 1, 3, 19, 275});
        CAPTURE(round);
        const matrix rows = test::normal(round, 2, k);
        const cube b = test::normal(round + 100, 2, k, n);
        const auto bias = test::normal(round + 200, n);
        const cube y = matmul(rows, b);
        const matrix biased = linear(rows, matrix(transpose(b[1])), bias);
        const matrix firsts = matmul(rows[0], b);
        CHECK(test::max_error(firsts, test::plain_product(values(rows[0]), values(b), 2, 1, k, n)) < 2e-5);
        CHECK(values(firsts[1]) == values(y[1][0]));
        for (std::size_t layout = 0; layout < 4; ++layout) {
            std::vector<float> store;
            const auto other = laid_out(b, layout, store);
            CHECK(values(eval(cpu, matmul(rows[0], other))) == values(firsts));
            CHECK(values(eval(cpu, matmul(rows[0], other[1]))) == values(firsts[1]));
            CHECK(values(eval(cpu, linear(rows[0], transpose(other[1]), bias))) == values(biased[0]));
        }
    }
}

TEST_CASE("a matrix has the same bits in a batch as alone, whatever the strides") {
    cpu_executor cpu({.threads = 3});
    test::chooser choose(4);
    for (std::uint64_t round = 0; round < 40; ++round) {
        const std::size_t m = choose.among({1, 4, 7, round < 4 ? 131U : 2U});
        const std::size_t k = choose.among({1, 4, 32, 150});
        const std::size_t n = choose.among({1, 4, 16, 37, 100});
        CAPTURE(round);
        const cube a = test::normal(round, choose.among({1, 3}), m, k);
        const cube b = test::normal(round + 100, a.extent(0) == 1 ? 3 : choose.among({1, 3}), k, n);
        std::vector<float> left;
        std::vector<float> right;
        const cube y = eval(cpu, matmul(laid_out(a, choose.below(4), left), laid_out(b, choose.below(4), right)));
        CHECK(test::max_error(y, test::plain_product(values(a), values(b), 3, m, k, n)) < 2e-5);
        CHECK(values(y[2]) == values(matmul(a[a.extent(0) - 1], b[b.extent(0) - 1])));
    }
    const auto a = test::normal(1, 2, 1, 2, 3);
    const auto b = test::normal(2, 3, 3, 2);
    const auto y = eval(matmul(a, b));
    CHECK(values(y[1][2]) == values(matmul(a[1][0], b[2])));
}

TEST_CASE("a matrix of any dtype is read in place") {
    cpu_executor cpu({.threads = 2});
    const auto v = test::normal(1, 1120);
    const tensor<f16, dyn, dyn, dyn> halves = test::normal(2, 1, 21, 1120);
    const list right = values(matmul(cube(halves), v));
    for (std::size_t layout = 0; layout < 4; ++layout) {
        std::vector<f16> store;
        CHECK(values(eval(cpu, matmul(laid_out(halves, layout, store), v))) == right);
    }
    const tensor<q8_0, dyn, dyn, dyn> packed = halves;
    CHECK(values(eval(cpu, matmul(packed, v))) == values(matmul(cube(packed), v)));
    CHECK(cpu.counters().temporaries == 0);
}

TEST_CASE("a product with a vector nests, and may overwrite its own operand") {
    const matrix a{{1, 2}, {3, 4}};
    tensor<f32, dyn> v{1, -1};
    v = matmul(a, v);
    CHECK(values(v) == list{-1, -1});
    v = matmul(v, a);
    CHECK(values(v) == list{-4, -6});
    v = -1;
    CHECK(values(matmul(a + 1, matmul(a, v)) * 2) == list{-54, -94});
    CHECK(values(matmul(eye(2), eye(2))) == list{1, 0, 0, 1});
    CHECK_THROWS_WITH_AS(dot(v, zeros(3)), "dot: the sides are [2] and [3], but their last extents must be equal",
                         shape_error);
    CHECK_THROWS_AS(matmul(v, cube(2, 3, 2)), shape_error);
}

TEST_CASE("outer multiplies every pair") {
    const tensor<f32, dyn> v{1, 2, 3};
    CHECK(values(outer(v + 1, tensor<f32, dyn>{1, 10})) == list{2, 20, 3, 30, 4, 40});
    CHECK(values(outer(tensor<f32, dyn>{2}, v)) == list{2, 4, 6});
    CHECK(outer(v, zeros(0)).shape() == shape<2>{3, 0});
    CHECK(words_of(eval(outer(arange(4097, 4098), arange(4097, 4098)))) == words{16785409});
}

TEST_CASE("products of integers are exact, and wrap") {
    check_integer_products<i32>();
    check_integer_products<i8>();
    tensor<i8, dyn, dyn> codes(2, 2001);
    codes = 127;
    const tensor<i32, dyn> bias{0, 2};
    CHECK(words_of(eval(linear(codes[0], codes, bias))) == words{32274129, 32274131});
    CHECK(item(dot(bias + 16777215, tensor<bool, dyn>{false, true})) == 16777217);
    const matrix rounded = matmul(codes, transpose(codes));
    CHECK(values(rounded) == list(4, 32274128));
}

TEST_CASE("conv1d matches float64 for any settings, with the same bits on any threads") {
    cpu_executor cpu({.threads = 3});
    test::chooser choose(2);
    for (std::uint64_t round = 0; round < 120; ++round) {
        const conv1d_options options{.stride = choose.among({1, 1, 2, 3, 4, 500}),
                                     .padding = choose.among({0, 1, 5, 90}),
                                     .dilation = choose.among({1, 1, 2, 6, 70}),
                                     .groups = choose.among({1, 3})};
        const std::size_t outputs = round % 30 == 1 ? 131 : choose.among({1, 1, 2, 5});
        const shape<3> w_shape{options.groups * outputs, choose.among({0, 1, 1, 1, 2, 4}), choose.among({1, 2, 5})};
        const std::size_t span = (w_shape[2] - 1) * options.dilation + 1;
        const std::size_t spare = outputs == 1 ? choose.among({0, 17, 63, 2200}) : choose.among({0, 1, 50});
        const shape<3> x_shape{choose.among({1, 1, 2, 2, 0}), options.groups * w_shape[1],
                               std::max(span + spare, 2 * options.padding) - 2 * options.padding};
        CAPTURE(round);
        const cube x = test::normal(round, x_shape[0], x_shape[1], x_shape[2]);
        const cube w = test::normal(round + 200, w_shape[0], w_shape[1], w_shape[2]);
        const auto bias = test::normal(round + 400, w_shape[0]);
        const cube y = conv1d(x, w, bias, options);
        CHECK(test::max_error(y, test::plain_conv1d(values(x), x_shape, values(w), w_shape, values(bias), options)) <
              1e-5);
        CHECK(values(eval(cpu, conv1d(x, w, bias, options))) == values(y));
    }
}

TEST_CASE("conv1d takes an unbatched input, and names each mistake") {
    const matrix x{{1, 2, 3, 4}};
    const cube w{{{1, 10}}};
    CHECK(values(conv1d(x, w, {.stride = 2, .padding = 1})) == list{10, 32, 4});
    CHECK_THROWS_WITH_AS(conv1d(x, w, {.dilation = 4}),
                         "conv1d: a filter spans 5 positions, but the input is [1, 4] and has only 4 with its padding",
                         shape_error);
    CHECK_THROWS_WITH_AS(
        conv1d(x, cube(2, 1, 1), {.groups = 2}),
        "conv1d: the input is [1, 4] and the weights are [2, 1, 1], but with groups = 2 the input must have 2 channels",
        shape_error);
    CHECK_THROWS_AS(conv1d(matrix(2, 4), cube(3, 1, 1), {.groups = 2}), shape_error);
    CHECK_THROWS_AS(conv1d(x, cube(1, 1, 0)), shape_error);
    CHECK_THROWS_AS(conv1d(x, w, zeros(2)), shape_error);
    CHECK_THROWS_AS(conv1d(x, w, {.stride = 0}), value_error);
    CHECK_THROWS_AS(conv1d(x, w, {.padding = dyn}), value_error);
}
