#include <weft/io/npy.hpp>

#include <doctest/doctest.h>
#include <support/files.hpp>
#include <support/numbers.hpp>

using namespace weft;
using doctest::Contains;
using test::values;

TEST_CASE("save_npy takes any view or expression, and load_npy gives it back") {
    const test::temp_dir dir;
    const auto path = dir / "a.npy";
    const tensor<f32, dyn, dyn> x{{1, 2, 3}, {4, 5, 6}};
    save_npy(path, transpose(x));
    CHECK(values(load_npy<i32, 3, dyn>(path)) == std::vector<double>{1, 4, 2, 5, 3, 6});
    save_npy(path, arange(16777217, 16777219));
    CHECK(load_npy<tensor<i32, 2>>(path)(0) == 16777217);
    const tensor<bf16, dyn> brain{1.5F, 0x1p100F};
    save_npy(path, brain);
    CHECK(read_npy(path).dtype == "f32");
    CHECK(values(load_npy<bf16, dyn>(path)) == values(brain));
}

TEST_CASE("load_npy names the file, the field and the cause") {
    const test::temp_dir dir;
    const auto path = dir / "a.npy";
    save_npy(path, tensor<f32, dyn, dyn>(2, 3));
    CHECK_THROWS_WITH_AS((load_npy<i32, 2>(path)),
                         Contains("a.npy: shape is [2, 3], which has 2 axes, but the tensor has 1"), shape_error);
    CHECK_THROWS_WITH_AS((load_npy<i32, 3, dyn>(path)),
                         Contains("a.npy: shape is [2, 3], but the tensor's type fixes axis 0 at 3"), shape_error);
    CHECK_THROWS_WITH_AS((load_npy<i32, 2>(dir.write("b.npz", "PK\x03\x04"))), Contains("b.npz: is a zip archive"),
                         file_error);
    const std::string whole = test::read_bytes(path);
    for (std::size_t size = 0; size < whole.size(); size += 5)
        CHECK_THROWS_WITH_AS((load_npy<i32, 3, dyn>(dir.write("cut.npy", whole.substr(0, size)))),
                             Contains("cut.npy: "), file_error);
}

TEST_CASE("a save that fails leaves the earlier file, and no other") {
    const test::temp_dir dir;
    const auto path = dir.write("a.npy", "earlier");
    const tensor<f32, dyn, dyn> table(2, 3);
    CHECK_THROWS_AS(save_npy(path, embedding(tensor<i32, dyn>{5}, table)), value_error);
    CHECK(test::read_bytes(path) == "earlier");
    CHECK(detail::names_in(dir.path()).size() == 1);
}
