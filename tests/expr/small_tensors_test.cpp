// What small tensors promise: no allocation, and the right values for any strides and any overlap.
#include <doctest/doctest.h>
#include <support/allocations.hpp>
#include <support/numbers.hpp>

using namespace weft;
using test::values;

namespace {

using list = std::vector<double>;
using matrix = tensor<f32, dyn, dyn>;
using square3 = tensor<f32, 3, 3>;

template <class Tensor>
Tensor counting(const Tensor& like, float first = 1) {
    Tensor x = like;
    for (float& value : x) value = first++;
    return x;
}

/// element(i, j) for each index of a matrix, in row-major order.
list each(std::size_t rows, std::size_t columns, const auto& element) {
    list all;
    for (std::size_t i = 0; i < rows * columns; ++i) all.push_back(element(i / columns, i % columns));
    return all;
}

list plain_product(const auto& a, const auto& b) {
    return each(a.extent(0), b.extent(1), [&](std::size_t i, std::size_t j) {
        double total = 0;
        for (std::size_t k = 0; k < a.extent(1); ++k) total += double{a(i, k)} * b(k, j);
        return total;
    });
}

/// Its values are small integers, so every result is exact.
template <class Square>
void check_overlaps(const Square& zeros) {
    const std::size_t n = zeros.extent(0);
    const Square old = counting(zeros);
    const Square b = counting(zeros, -4);
    Square a = old;
    const std::size_t before = test::allocations();
    a = transpose(a) + b;
    const std::size_t allocated = test::allocations() - before;
    CHECK(allocated == 0);
    CHECK(values(a) == each(n, n, [&](auto i, auto j) { return old(j, i) + b(i, j); }));
    a = old;
    a = matmul(a, a);
    CHECK(values(a) == plain_product(old, old));
    a = old;
    a -= a[0];
    CHECK(values(a) == each(n, n, [&](auto i, auto j) { return old(i, j) - old(0, j); }));
    a = old;
    a[0] = matmul(a, a[1]);
    CHECK(values(a[0]) == plain_product(old, expand_dims<1>(old[1])));
    a = old;
    a = transpose(matmul(a, b));
    CHECK(values(a) == plain_product(transpose(b), transpose(old)));
    a = old;
    transpose(a) = a + b;
    CHECK(values(a) == each(n, n, [&](auto i, auto j) { return old(j, i) + b(j, i); }));
}

}  // namespace

TEST_CASE("a small static tensor is just its elements") {
    static_assert(sizeof(tensor<f32, 4, 4>) == 64 && sizeof(tensor<f16, 3>) == 6 &&
                  sizeof(tensor<f32, 16, 16>) == 1024);
    static_assert(std::is_trivially_copyable_v<square3> && sizeof(tensor<f32, 257>) < 64);
    square3 a = counting(square3());
    const auto row = a[0];
    const square3 moved = std::move(a);  // NOLINT(performance-move-const-arg): that it copies is the point
    a = 0;
    CHECK(values(row) == list{0, 0, 0});
    CHECK(moved(2, 2) == 9);
    CHECK_THROWS_AS(square3(3, 4), shape_error);
    CHECK_THROWS_AS(a = matrix(3, 4), shape_error);
}

TEST_CASE("small work allocates nothing, with or without an executor") {
    cpu_executor cpu({.threads = 1});
    matrix big = counting(matrix(64, 64));
    const std::size_t before = test::allocations();
    const tensor<f16, 2> halves{1, 2};
    const square3 a{{0, 1, 0}, {0, 0, 1}, {1, 0, 0}};
    square3 y = matmul(a, counting(square3())) * 2 + eye<f32, 3>();
    y.on(cpu) += where(y > 9, a, -1) - ones<f32, 3>();
    const tensor<f32, 3> v = matmul(y, a[2]) / sum(a);
    const float general = item(max(halves));
    big.on(cpu) = matmul(transpose(big), big) - big;
    const std::size_t allocated = test::allocations() - before;
    CHECK(allocated == 0);
    CHECK(cpu.counters().allocations == 0);
    CHECK(values(y) == list{7, 10, 11, 13, 16, 18, 0, 2, 5});
    CHECK(values(v) == list{7.0F / 3, 13.0F / 3, 0});
    CHECK(general == 2);
}

TEST_CASE("the sides of a small assignment may overlap") {
    check_overlaps(square3());
    for (const int n : {2, 17}) check_overlaps(matrix(n, n));
    for (std::size_t from = 0; from < 40; from += 3) {
        const auto old = counting(tensor<f32, dyn>(80));
        auto x = old;
        slice(x, 18, 58) = slice(x, from, from + 40) * 2;
        CHECK(values(slice(x, 18, 58)) == each(1, 40, [&](auto, auto j) { return old(from + j) * 2; }));
    }
}

TEST_CASE("small tensors may have gaps, and come in batches") {
    matrix whole = counting(matrix(6, 8));
    const matrix old = whole;
    const view<const f32, 3, 3> spread = slice<1>(slice(old, 0, 6, 2), 1, 8, 3);
    view<f32, 3, 3>(slice<1>(slice(whole, 1, 4), 2, 5)) = matmul(spread, spread);
    const list right = plain_product(spread, spread);
    CHECK(values(whole) ==
          each(6, 8, [&](auto i, auto j) { return i - 1 < 3 && j - 2 < 3 ? right[(i - 1) * 3 + j - 2] : old(i, j); }));

    const auto a = counting(tensor<f32, 2, 1, 2, 3>());
    const auto b = counting(tensor<f32, 3, 3, 2>());
    const auto fixed = eval(matmul(a, b));
    const auto loose = eval(matmul(view<const f32, dyn, dyn, dyn, dyn>(a), b));
    for (std::size_t i = 0; i < 6; ++i) {
        CHECK(values(fixed[i / 3][i % 3]) == plain_product(a[i / 3][0], b[i % 3]));
        CHECK(values(loose[i / 3][i % 3]) == plain_product(a[i / 3][0], b[i % 3]));
    }
}

TEST_CASE("what the short path has no room for, or nothing to do in, goes to the executor") {
    const matrix a = counting(matrix(120, 120));
    CHECK(values(transpose(a) + a) == each(120, 120, [&](auto i, auto j) { return a(j, i) + a(i, j); }));
    const matrix wide(2, 0);
    const matrix tall(0, 3);
    CHECK(values(matmul(wide, tall)) == list(6, 0));
    CHECK(eval(transpose(wide) + wide[0].size()).empty());
}

TEST_CASE("an expression keeps any number of small temporaries alive") {
    std::vector<decltype(-square3())> kept;
    // NOLINTNEXTLINE(performance-inefficient-vector-operation): the expressions must survive being moved
    for (int i = 0; i < 50; ++i) kept.push_back(-counting(square3(), static_cast<float>(i)));
    for (std::size_t i = 0; i < kept.size(); ++i) CHECK(eval(kept[i])(0, 0) == -static_cast<float>(i));
}

TEST_CASE("a loan's mark knows when the loan has ended") {
    const auto first = detail::loan_mark::begin();
    CHECK_NOTHROW(detail::keeper(first).check());
    first.end();
    const auto second = detail::loan_mark::begin();  // which takes the same counter
    CHECK_THROWS_AS(detail::keeper(first).check(), error);
    CHECK_NOTHROW(second.check());
    second.end();
}

#ifndef NDEBUG
TEST_CASE("an expression that outlives its scratch is refused") {
    cpu_executor cpu({.threads = 1});
    tensor<f32, dyn> y;
    const auto [expired, part] = [&] {
        auto lent = cpu.scratch<f32, dyn, dyn>(2, 3);
        lent = 1;
        y = lent[0] * 2;
        return std::pair(slice(lent[1], 0, 2) * 2 + 1, lent[0]);
    }();
    auto in_its_place = cpu.scratch<f32, dyn, dyn>(2, 3);
    in_its_place = y;
    CHECK(values(in_its_place) == list(6, 2));
    const auto refused = [&y = y, &expired = expired] { y = expired; };
    CHECK_THROWS_WITH_AS(refused(), doctest::Contains("has outlived the scratch"), error);
    const view<f32, dyn> target = part;
    CHECK_THROWS_AS(target.on(cpu) = 0, error);
}
#endif
