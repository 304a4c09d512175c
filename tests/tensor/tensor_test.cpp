#include <doctest/doctest.h>
#include <support/numbers.hpp>

#include <sstream>

using namespace weft;
using test::values;

namespace {
using list = std::vector<double>;
}  // namespace

TEST_CASE("braces give values and parentheses give extents") {
    const tensor<f32, 2, 3> a{{1, 2, 3}, {4, 5, 6}};
    CHECK(a(1, 2) == 6);
    CHECK(values(a[1]) == list{4, 5, 6});
    CHECK(values(tensor<f32, dyn>{3}) == list{3});
    CHECK(values(tensor<f32, dyn>(3)) == list{0, 0, 0});
    CHECK(tensor<f16, dyn, 1>{{1}, {2}}.shape() == shape<2>{2, 1});
    CHECK(tensor<f32, dyn, 768>(5).shape() == tensor<f32, dyn, 768>(5, 768).shape());
    CHECK(tensor<f32>{7}() == 7);
    CHECK_THROWS_WITH_AS((tensor<f32, dyn, dyn>{{1, 2}, {3}}),
                         "ragged braces: one list has 2 entries and another has 1", shape_error);
    CHECK_THROWS_WITH_AS((tensor<f32, 3>{1, 2}), "the shape is [2], but the type fixes axis 0 at 3", shape_error);
    CHECK_THROWS_AS((tensor<f32, dyn>(-1)), shape_error);
    CHECK_THROWS_AS((tensor<f32, dyn, dyn>(1L << 40, 1L << 40)), shape_error);
    CHECK_THROWS_AS((tensor<q4_0, dyn>(33)), shape_error);
    CHECK_THROWS_WITH_AS(a(2, 0), "the index [2, 0] is outside [2, 3]", shape_error);
}

TEST_CASE("assignment resizes a tensor's dyn extents, and writes through a view") {
    tensor<f32, dyn, 3> x;
    x = tensor<f32, 2, 3>{{1, 2, 3}, {4, 5, 6}};
    const auto first = x[0];
    x[1] = x[0];
    slice<1>(x, 0, 1) = 9;
    CHECK(values(x) == list{9, 2, 3, 9, 2, 3});
    x = tensor<f32, 3>{7, 8, 9};  // broadcasts, so the shape and the views stay
    x *= 2;
    CHECK(values(first) == list{14, 16, 18});
    CHECK_THROWS_WITH_AS((x = tensor<f32, dyn, dyn>(5, 4)),
                         "cannot assign a value of shape [5, 4] to one of shape [5, 3]", shape_error);
    CHECK(x.extent(0) == 2);
    CHECK_THROWS_AS((static_cast<void>(view<const f32, 3, 3>(x).size())), shape_error);

    auto copy = x;
    copy(0, 0) = 0;
    CHECK(x(0, 0) == 14);
}

TEST_CASE("integers and packed blocks are copied bit for bit") {
    const tensor<i32, 2> ids{16777217, -5};
    CHECK(tensor<i32, dyn>(ids)(0) == 16777217);
    const tensor<q4_0, dyn, dyn> blocks = test::normal(1, 4, 64);
    const tensor<q4_0, dyn, dyn> part = slice<1>(slice(blocks, 1, 3), 32, 64);
    CHECK(std::memcmp(part.data(), blocks.data() + 3, sizeof(block_t<q4_0>)) == 0);
    CHECK(part(1, 5) == blocks(2, 37));
    CHECK(values(reshape(blocks, 8, 32)) == values(blocks));
    CHECK_THROWS_AS(slice<1>(blocks, 1, 33), shape_error);
}

TEST_CASE("slices, transposes and reshapes are views") {
    tensor<f32, 2, 8> a{{0, 1, 2, 3, 4, 5, 6, 7}, {8, 9, 10, 11, 12, 13, 14, 15}};
    CHECK(values(slice<-1>(a, 1, 8, 3)) == list{1, 4, 7, 9, 12, 15});
    CHECK(values(transpose(slice<1>(a, 0, 2))) == list{0, 8, 1, 9});
    CHECK(values(transpose<0, 1>(reshape<2, dyn, 4>(a, 2))) ==
          list{0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15});
    CHECK(&reshape(slice<1>(a, 4, 8), 2, 2, 2)(1, 1, 0) == &a(1, 6));
    CHECK(slice(a, 2, 2).empty());
    CHECK_FALSE(transpose(a).is_contiguous());
    CHECK_THROWS_AS(reshape(slice<1>(a, 0, 4), 8), shape_error);
    CHECK_THROWS_AS(reshape(transpose(a), 16), shape_error);
    CHECK_THROWS_AS(reshape(a, 5, 3), shape_error);
    CHECK_THROWS_AS(slice(a, 1, 3), shape_error);
}

TEST_CASE("a view of const elements keeps a temporary tensor alive, as do the views of it") {
    using matrix = tensor<f32, dyn, dyn>;
    const auto row = [] {
        const view<const f32, dyn, dyn> all = matrix{{1, 2, 3}, {4, 5, 6}};
        return view<const f32, 2>(slice(transpose(all), 1, 3)[1]);
    }();
    const matrix in_its_place{{9, 9, 9}, {9, 9, 9}};
    CHECK(values(row) == list{3, 6});
    CHECK(in_its_place(0, 0) == 9);
}

TEST_CASE("a named view takes the elements of one of its own type") {
    tensor<f32, dyn, dyn> x{{1, 2}, {3, 4}, {5, 6}};
    auto first = x[0];
    first.as_view() = x[1];
    auto last = x[2];
    last = first;
    first = first + 1;
    CHECK(values(x) == list{4, 5, 3, 4, 3, 4});
}

TEST_CASE("offsets are 64-bit") {
    const std::size_t bytes = std::size_t{16384} * 151936 * 4;
    void* reserved = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(reserved != MAP_FAILED);
    const view<f32, dyn, dyn> huge(static_cast<float*>(reserved), 16384, 151936);
    slice<1>(slice(huge, 0, 16384, 16383), 151935, 151936) = 5;
    CHECK(static_cast<float*>(reserved)[bytes / 4 - 1] == 5);
    ::munmap(reserved, bytes);
}

TEST_CASE("tensors print as NumPy prints them") {
    // The expected text is numpy.array2string's, with precision=6.
    CHECK(to_string(tensor<f32, 2, 3>{{1, 2, 3}, {4, 5, 6}}) == "[[1. 2. 3.]\n [4. 5. 6.]]");
    CHECK(to_string(tensor<f32, 4>{-1.5F, 10, 0.125F, test::not_a_number}) == "[-1.5   10.     0.125    nan]");
    CHECK(to_string(tensor<f32, 2>{1e-5F, 2.5F}) == "[1.0e-05 2.5e+00]");
    CHECK(to_string(tensor<f32, 1>{1.0F / 3}) == "[0.333333]");
    CHECK(to_string(tensor<i32, 2, 1, 2>{{{1, -20}}, {{3, 4}}}) == "[[[  1 -20]]\n\n [[  3   4]]]");
    CHECK(to_string(tensor<f32, dyn>(2000)) == "[0. 0. 0. ... 0. 0. 0.]");
    CHECK(to_string(tensor<f32, dyn, dyn>(3, 3), {.threshold = 4, .edge_items = 1}) ==
          "[[0. ... 0.]\n ...\n [0. ... 0.]]");
    CHECK(to_string(tensor<f32, dyn>(5), {.line_width = 12}) == "[0. 0. 0.\n 0. 0.]");
    CHECK(to_string(tensor<f32, dyn>()) == "[]");
    std::ostringstream out;
    out << tensor<f16, 2>{1, -test::infinity};
    CHECK(out.str() == "[  1. -inf]");
}
