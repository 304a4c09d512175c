#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/shape_checks.hpp>

using namespace weft;
using namespace weft::test;

namespace {

using numbers = std::vector<double>;
using matrix = tensor<f32, dyn, dyn>;
using list = tensor<i32, dyn>;

/// Random small shapes, and then some that take several tasks.
template <class Check>
void for_many_shapes(const Check& check) {
    cpu_executor cpu({.threads = 3});
    shapes::rig on(cpu);
    for (int round = 0; round < 40; ++round) {
        CAPTURE(round);
        check(on, on.sizes());
    }
    check(on, {1, 131, 150});
    check(on, {1, 1, 17000});
    check(on, {1, 2100, 2});
}

template <class X, std::size_t... Extents>
constexpr bool has_extents = X::extents == shape<sizeof...(Extents)>{Extents...};

}  // namespace

TEST_CASE("flips, padding and triangles match plain loops") {
    for_many_shapes([](auto& on, const shape<3>& sizes) {
        shapes::check_moves<f32>(on, sizes);
        shapes::check_moves<f16>(on, sizes);
        shapes::check_moves<bool>(on, sizes);
    });
    CHECK(item(squeeze<0>(pad(list(0), {{1, 0}}, {.value = 16'777'217}))) == 16'777'217);
}

TEST_CASE("changes of strides match plain loops") {
    for_many_shapes([](auto& on, const shape<3>& sizes) {
        shapes::check_strides<f32>(on, sizes);
        shapes::check_strides<i32>(on, sizes);
        shapes::check_strides<bool>(on, sizes);
    });
}

TEST_CASE("joins match plain loops") {
    for_many_shapes([](auto& on, const shape<3>& sizes) {
        shapes::check_joins<f32, 0>(on, sizes);
        shapes::check_joins<f32, 2>(on, sizes);
        shapes::check_joins<i32, 1>(on, sizes);
    });
}

TEST_CASE("takes and scatters match plain loops, bit for bit") {
    for_many_shapes([](auto& on, const shape<3>& sizes) {
        shapes::check_takes<f32, 1>(on, sizes);
        shapes::check_takes<f16, 2>(on, sizes);
        shapes::check_takes<i32, 2>(on, sizes);
        shapes::check_scatters<f32, 1>(on, sizes);
        shapes::check_scatters<f32, 2>(on, sizes);
        shapes::check_scatters<i32, 0>(on, sizes);
    });
    CHECK(eval(index_add<0>(list{1, 0}, list{0, 0}, 16'777'217))(0) == 33'554'435);
}

TEST_CASE("a rearranged elementwise expression is one loop, whatever its operands broadcast") {
    cpu_executor cpu({.threads = 2});
    for (const auto& [rows, columns] : {shape<2>{1, 5}, {5, 1}, {0, 3}, {37, 21}, {150, 131}}) {
        const matrix a = normal(1, rows, columns);
        const matrix down = normal(2, rows, 1);
        const auto across = normal(3, columns);
        const auto lazy = a * down + across - 2;
        const matrix plain = lazy;
        const auto turned = [](const auto& x) { return transpose(slice<1>(x, x.shape()[1] / 3, x.shape()[1])); };
        matrix y;
        y.on(cpu) = turned(lazy);
        CHECK(values(y) == values(turned(plain)));
        matrix z(columns, rows);
        transpose(z).on(cpu) = lazy;
        CHECK(values(z) == values(transpose(plain)));
        transpose(z).on(cpu) -= plain;
        CHECK(values(z) == numbers(z.size()));
    }
    CHECK(cpu.counters().temporaries == 0);
}

TEST_CASE("batches of transposed matrices are read and written exactly, in place too") {
    cpu_executor cpu({.threads = 3});
    shapes::rig on(cpu);
    for (const shape<3>& sizes : {shape<3>{3, 16, 17}, {2, 70, 33}, {2, 200, 45}}) {
        const auto x = on.random<i32>(sizes);
        const shapes::cube turned = shapes::cube::of({sizes[0], sizes[2], sizes[1]}, [&](const shape<3>& at) {
            return x.plain[{at[0], at[2], at[1]}];
        });
        tensor<i32, dyn, dyn, dyn> y(turned.sizes);
        transpose(y).on(cpu) = x.view - 1;
        transpose(y).on(cpu) += 1;
        CHECK(on.read(y) == turned);
        CHECK(on.result(transpose(y + 0)) == x.plain);
    }
}

TEST_CASE("reshapes write straight to a dense destination, and moves fuse into what reads them") {
    cpu_executor cpu({.threads = 1});
    const matrix a{{1, 2, 3}, {4, 5, 6}};
    CHECK(values(eval(cpu, reshape(transpose(a + a), -1))) == numbers{2, 8, 4, 10, 6, 12});
    CHECK(values(eval(cpu, flip(a) + tril(a) * 10)) == numbers{16, 5, 4, 43, 52, 1});
    CHECK(cpu.counters().temporaries == 0);
    CHECK(values(transpose(flip(a[0]) + a)) == numbers{4, 7, 4, 7, 4, 7});
    CHECK(values(flip(a[0]) + a) == numbers{4, 4, 4, 7, 7, 7});
}

TEST_CASE("the two sides of an assignment may overlap") {
    matrix a{{1, 2}, {3, 4}};
    a = transpose(a + 1);
    CHECK(values(a) == numbers{2, 4, 3, 5});
    a = flip(a);
    CHECK(values(a) == numbers{5, 3, 4, 2});
    a = stack(std::vector{a[1], a[0]});
    CHECK(values(a) == numbers{4, 2, 5, 3});
    a.as_view() = broadcast_to(slice<1>(transpose(a), 1, 2), 2, 2);
    CHECK(values(a) == numbers{5, 5, 3, 3});
    const matrix twice{{2, 0}, {0, 2}};
    a = concat<0>(matmul(slice(a, 1, 2), twice), matmul(slice(a, 0, 1), twice));
    CHECK(values(a) == numbers{6, 6, 10, 10});
    a = concat(slice<1>(twice, 0, 1), matmul(a, slice<1>(twice, 0, 1)));
    CHECK(values(a) == numbers{2, 12, 0, 20});
    list order{2, 0, 1};
    order = take(order, order);
    CHECK(values(order) == numbers{1, 2, 0});
    order = scatter_add<0>(order, order, order);
    CHECK(values(order) == numbers{1, 3, 2});
}

TEST_CASE("static extents and dtypes are carried through") {
    const tensor<f32, 2, 1, 3> a;
    const tensor<i32, 4, 5> ids;
    static_assert(std::same_as<decltype(permute<2, 0, 1>(a)), view<const f32, 3, 2, 1>>);
    static_assert(std::same_as<decltype(squeeze(a)), view<const f32, 2, 3>>);
    static_assert(std::same_as<decltype(expand_dims<-1>(ids)), view<const i32, 4, 5, 1>>);
    static_assert(has_extents<decltype(transpose(a + 1)), 2, 3, 1>);
    static_assert(has_extents<decltype(concat<0>(a, a)), 4, 1, 3>);
    static_assert(has_extents<decltype(stack<-1>(ids, ids)), 4, 5, 2>);
    static_assert(has_extents<decltype(pad<1>(a, 1, 1)), 2, dyn, 3>);
    static_assert(has_extents<decltype(take<1>(a, ids)), 2, 4, 5, 3>);
    static_assert(std::same_as<decltype(concat(ids, ids))::value_type, i32>);
    static_assert(std::same_as<decltype(scatter_add<0>(ids, ids, 0.5F))::value_type, f32>);
    CHECK(broadcast_to<2, 7, 3>(a).strides() == shape<3>{3, 0, 1});
}

TEST_CASE("indices of any shape read any tensor, packed ones too") {
    const matrix a{{1, 2, 3}, {4, 5, 6}};
    const tensor<i32, dyn, dyn> ids{{5, 0}, {-2, 1}};
    CHECK(values(take(transpose(a), ids)) == numbers{6, 1, 3, 4});
    const tensor<q8_0, dyn, dyn> table = normal(1, 6, 32);
    const matrix decoded = table;
    CHECK(values(take<0>(table, ids)) == values(take<0>(decoded, ids)));
    CHECK(values(transpose(table + 0.0F)) == values(transpose(decoded)));
}

TEST_CASE("a broadcast view reads as its copy does") {
    const matrix w = normal(1, 20, 20);
    const auto results = [&](const view<const f32, dyn, dyn>& x) {
        return values(concat(softmax(x), matmul(x, w), matmul(w, x), sum<1>(x, keepdims), rms_norm(w, x[0], 1e-5F)));
    };
    for (const shape<2>& sizes : {shape<2>{1, 20}, {20, 1}, {1, 1}}) {
        const auto stretched = broadcast_to(normal(2, sizes[0], sizes[1]), 20, 20);
        CHECK(results(stretched) == results(matrix(stretched)));
    }
}

TEST_CASE("values with no axes can be taken and stacked") {
    const list ids{7, -1, 0};
    const tensor<f32, dyn> x{1, 2, 3};
    CHECK(values(stack(take(x, ids[1]), x[0])) == numbers{3, 1});
    CHECK(values(stack(take(ids, ids[2]), ids[1])) == numbers{7, -1});
}

TEST_CASE("a list that is a temporary is kept alive") {
    const auto both = stack<1>(std::vector{list{1, 2}, list{3, 4}});
    CHECK(values(both) == numbers{1, 3, 2, 4});
    std::vector named{list{1, 2}, list{3, 4}};
    CHECK(values(stack<1>(std::span(named))) == numbers{1, 3, 2, 4});
    CHECK(values(named[1]) == numbers{3, 4});
}

TEST_CASE("mistakes in shapes and indices throw, and write nothing") {
    matrix a{{1, 2, 3}, {4, 5, 6}};
    const numbers before = values(a);
    list ids(40);
    for (const i32 wrong : {2, -3, std::numeric_limits<i32>::min()}) {
        for (const std::size_t at : {3U, 39U}) {
            ids(at) = wrong;
            const std::string text = detail::message("index_add: index ", wrong, " at position ", at,
                                                     " is out of range for axis 0, which has 2 elements");
            CHECK_THROWS_WITH_AS(a = index_add<0>(a, ids, 1.0F), text.c_str(), value_error);
            CHECK_THROWS_AS(eval(take<0>(a, ids)), value_error);
            ids(at) = 0;
        }
    }
    CHECK(values(a) == before);
    const matrix empty(0, 3);
    CHECK_THROWS_AS(eval(take<0>(empty, ids)), value_error);
    CHECK_THROWS_AS(pad(empty, 1, {.mode = pad_mode::edge}), shape_error);
    CHECK_THROWS_AS(pad(a, -1), shape_error);
    CHECK_THROWS_AS(squeeze<0>(a), shape_error);
    CHECK_THROWS_AS(broadcast_to(a, 4, 3), shape_error);
    CHECK_THROWS_AS(reshape(a + 1, -1, 4), shape_error);
    CHECK_THROWS_AS(reshape(a, -1, -1), shape_error);
    CHECK_THROWS_AS(concat(a, empty), shape_error);
    CHECK_THROWS_AS(stack(a, empty), shape_error);
    CHECK_THROWS_AS(stack(std::vector<list>{}), shape_error);
    CHECK_THROWS_AS(take_along_axis<1>(a, reshape(ids, 40, 1)), shape_error);
    CHECK_THROWS_AS(scatter_add<1>(a, reshape(ids, 2, 20), a), shape_error);
    CHECK_THROWS_AS(index_add<0>(a, ids, a), shape_error);
}
