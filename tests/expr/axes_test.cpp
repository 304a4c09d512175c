#include <support/axes_sweep.hpp>
#include <support/numbers.hpp>

using namespace weft;
using namespace weft::test::along;
using weft::test::normal;

namespace {

using matrix = tensor<f32, dyn, dyn>;

template <class X>
list exact(const X& x) {
    return exact_values(eval(x));
}

/// The values of a cube, with or without a gap after each.
template <class T>
struct spaced {
    cube<T> room;
    std::size_t step;

    spaced(const cube<T>& x, std::size_t every)
        : room(x.extent(0), x.extent(1), x.extent(2), x.extent(3), x.extent(4) * every), step(every) {
        for (std::size_t i = 0; i < x.size(); ++i) room.data()[i * step] = x.data()[i];
    }
    [[nodiscard]] auto elements() const { return slice<4>(room, 0, room.extent(4), step); }
};

void check_on(cpu_executor& cpu, const shape<5>& sizes, axis_set axes, std::size_t variant) {
    std::shared_ptr<void> alive;
    const auto place = [&]<class T>(const cube<T>& x) {
        const auto held = std::make_shared<spaced<T>>(x, 1 + variant % 2);
        alive = held;
        return held->elements();
    };
    check_all(sizes, axes, static_cast<filling>(variant % 3), place,
              [&](const auto& x) { return exact_values(eval(cpu, x)); });
}

}  // namespace

TEST_CASE("operations along every set of axes match float64 on random shapes, strides and dtypes") {
    cpu_executor cpu({.threads = 2});
    for (axis_set axes = 1; axes < 32; ++axes) check_on(cpu, random_shape(axes), axes, axes);
    for (std::size_t seed = 40; seed < 55; ++seed) check_on(cpu, random_shape(seed), 1U << seed % 5, seed / 2);
}

TEST_CASE("operations along an axis match float64 on each side of every change of kernel") {
    cpu_executor cpu({.threads = 2});
    std::size_t variant = 0;
    for (const std::size_t n : {1U, 2U, 3U, 7U, 15U, 16U, 17U, 33U, 64U, 70U, 128U, 129U, 300U}) {
        check_on(cpu, {1, 1, 1, 19, n}, 16, ++variant);
        check_on(cpu, {1, 1, 1, 19, n}, 8, ++variant);
        check_on(cpu, {1, 1, 2, n, 3}, 8, ++variant);
    }
    check_on(cpu, {1, 1, 1, 1100, 2}, 16, 0);
    check_on(cpu, {1, 1, 1, 4200, 2}, 8, 1);
    check_on(cpu, {1, 1, 2, 300, 5}, 8, 0);
    check_on(cpu, {1, 1, 1, 3, 2100}, 8, 2);
    check_on(cpu, {1, 1, 1, 1, 33000}, 16, 0);
    check_on(cpu, {1, 1, 1, 170, 100}, 31, 1);
    check_on(cpu, {2, 2, 3, 20, 70}, 9, 2);
}

TEST_CASE("neither threads nor fusion change a bit along any axis") {
    cpu_executor cpu({.threads = 3});
    for (const shape<2> sizes : {shape<2>{700, 3}, {40, 15}, {40, 600}, {2, 17000}}) {
        CAPTURE(sizes[1]);
        const matrix x = normal(1, sizes[0], sizes[1]);
        const auto same = [&](const auto& of) {
            const auto lazy = softmax(x) * 1000;  // it is read in whole rows
            const matrix stored = lazy;
            CHECK(test::same_bits(eval(cpu, of(lazy)), eval(of(stored))));
        };
        same([](const auto& v) { return sum(v); });
        same([](const auto& v) { return var<0>(v); });
        same([](const auto& v) { return cumsum<1>(v); });
        CHECK(test::same_bits(eval(softmax(x)), eval(softmax(x) * 1)));
        CHECK(test::same_bits(eval(log_softmax(x)), eval(log_softmax(x) * 1)));
        const auto fused = [&](const auto& per_row) {
            const matrix stored = per_row;
            CHECK(test::same_bits(eval(cpu, x - per_row), eval(x - stored)));
        };
        fused(sum<1>(x, keepdims));
        fused(var<1>(x, keepdims));
        fused(logsumexp<1>(x, keepdims));
    }
}

TEST_CASE("operations along axes read an expression without a temporary") {
    cpu_executor cpu({.threads = 2});
    const matrix x = normal(2, 40, 50);
    eval(cpu, var<0>(softmax(x) * 1000));
    eval(cpu, cumsum<1>(softmax(x) * 1000));
    eval(cpu, x - logsumexp<1>(x, keepdims));
    eval(cpu, top_k(softmax(x) * 1000, 4).indices);
    CHECK(cpu.counters().temporaries == 0);
}

TEST_CASE("reductions drop or keep their axes, and keep static extents and integer dtypes") {
    const tensor<i8, 2, 3, 2> a{{{1, 2}, {3, 4}, {5, 6}}, {{7, 8}, {9, 10}, {11, 127}}};
    static_assert(std::same_as<decltype(eval(sum<0, 2>(a))), tensor<i32, 3>>);
    static_assert(std::same_as<decltype(eval(max<-1, 0>(a, keepdims))), tensor<i8, 1, 3, 1>>);
    static_assert(std::same_as<decltype(eval(var(a, keepdims))), tensor<f32, 1, 1, 1>>);
    static_assert(std::same_as<decltype(eval(any<1>(a))), tensor<bool, 2, 2>>);
    static_assert(std::same_as<decltype(eval(cumsum(a))), tensor<i32, 12>>);
    static_assert(std::same_as<decltype(eval(top_k<1>(a, 1).values)), tensor<i8, 2, dyn, 2>>);
    CHECK(exact(sum<0, 2>(a)) == list{18, 26, 149});
    CHECK(exact(max<-1, 0>(a, keepdims)) == list{8, 10, 127});
    CHECK(item(argmax(a)) == 11);
    CHECK(exact(cumsum(a)).back() == 193);
}

TEST_CASE("options choose the divisor and the direction, and a result may overwrite its input") {
    matrix x{{3, 1, 2}, {0, 6, 6}};
    CHECK(exact(var<1>(x, {.ddof = 1})) == list{1, 12});
    CHECK(exact(var<0>(x, {.ddof = 3})) == list(3, HUGE_VAL));
    CHECK(exact(argsort(x, {.descending = true})) == list{0, 2, 1, 1, 2, 0});
    CHECK(exact(top_k<0>(x, 1, {.largest = false}).values) == list{0, 1, 2});
    x = sort<0>(x);
    CHECK(exact(x) == list{0, 1, 2, 3, 6, 6});
    x = cumsum<1>(x);
    CHECK(exact(x) == list{0, 1, 3, 3, 9, 15});
    const list right = exact(log_softmax(x));
    CHECK(agree({right[0], right[5]}, {-3.1698460, -0.0024818}, 1e-6));
    x = log_softmax(x);
    CHECK(exact(x) == right);
}

TEST_CASE("a line that is all -infinity has a softmax of zeros, and no logarithm of it") {
    for (const std::size_t n : {2U, 40U}) {
        matrix x(40, n);
        x.as_view() = -test::infinity;
        CHECK(exact(softmax(x)) == list(x.size(), 0));
        CHECK(exact(softmax<0>(x)) == list(x.size(), 0));
        CHECK(agree(exact(log_softmax(x)), list(x.size(), test::not_a_number)));
        CHECK(exact(logsumexp<1>(x, keepdims)) == list(40, -HUGE_VAL));
    }
}

TEST_CASE("a large mean does not spoil a variance, nor a great length a sum") {
    matrix x(50000, 2);
    for (std::size_t i = 0; i < x.size(); ++i) x.data()[i] = 8e6F + static_cast<float>(i / 2 % 4) / 2;
    CHECK(agree(exact(var<0>(x)), {0.3125, 0.3125}, 1e-6));
    CHECK(agree({item(var(x))}, {0.3125}, 1e-6));
    x.as_view() = 0.1F;
    CHECK(agree({item(sum(x))}, {1e5 * 0.1F}, 1e-6));
    CHECK(agree(exact(sum<0>(x)), list(2, 5e4 * 0.1F), 4e-6));
    CHECK(exact(cumsum(x)).back() == 1e4);
}

TEST_CASE("an axis that has no extreme, or is too long for an i32, is refused") {
    const matrix none(3, 0);
    CHECK(exact(max<0>(none)).empty());
    CHECK_THROWS_WITH_AS(argmin<1>(none), "argmin: there is nothing to reduce in [3, 0]", shape_error);
    const float one = 1;
    const view<const f32, dyn> huge(&one, shape<1>{std::size_t{1} << 31}, shape<1>{0});
    CHECK_THROWS_WITH_AS(argmax(huge),
                         "argmax: the input is [2147483648], but its indices are i32, so it can work along at most "
                         "2147483647 elements",
                         shape_error);
    CHECK_THROWS_AS(argsort(huge), shape_error);
    CHECK_THROWS_AS(top_k(huge, 1), shape_error);
}

TEST_CASE("an index above 2^24 is exact") {
    constexpr i32 last = (1 << 24) + 1;
    tensor<i8, dyn> x(last + 1);
    x(last) = 1;
    CHECK(item(argmax(x)) == last);
}

TEST_CASE("sum counts what a comparison finds, and allclose answers in C++") {
    cpu_executor cpu({.threads = 1});
    const tensor<i32, dyn> ids{-1, 16777217, 2};
    CHECK(eval(cpu, sum(ids > 0))() == 2);
    CHECK(eval(cpu, max(ids + 2))() == 16777219);
    CHECK(cpu.counters().temporaries == 0);
    const tensor<f32, dyn> x{1, test::infinity, test::not_a_number};
    CHECK(allclose(x, x, {.equal_nan = true}));
    CHECK_FALSE(allclose(x, x));
}
