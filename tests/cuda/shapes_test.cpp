#include <cuda/device.hpp>
#include <support/shape_checks.hpp>

using namespace weft;
using namespace weft::test;

TEST_CASE("shape and indexing operations match plain loops, bit for bit") {
    cuda_executor gpu;
    shapes::rig on(gpu);
    for (int round = 0; round < 12; ++round) {
        CAPTURE(round);
        const shape<3> sizes = on.sizes();
        shapes::check_moves<f32>(on, sizes);
        shapes::check_moves<bool>(on, sizes);
        shapes::check_strides<f32>(on, sizes);
        shapes::check_strides<i32>(on, sizes);
        shapes::check_joins<f32, 2>(on, sizes);
        shapes::check_joins<i32, 1>(on, sizes);
        shapes::check_takes<f32, 1>(on, sizes);
        shapes::check_takes<i32, 2>(on, sizes);
        shapes::check_scatters<f32, 1>(on, sizes);
        shapes::check_scatters<i32, 2>(on, sizes);
    }
}

TEST_CASE("moves of floats are one kernel with the arithmetic around them, and may overlap their destination") {
    cuda_executor gpu;
    auto a = device_from({1, 2, 3, 4}, 2, 2);
    device_matrix y(2, 2);
    y.on(gpu) = tril(transpose(a + a[0])) + flip(a[1] * 10);
    CHECK(read(y) == numbers{42, 30, 44, 36});
    CHECK(gpu.counters().launches == 1);
    a = flip(a);
    CHECK(read(a) == numbers{4, 3, 2, 1});
    a = stack(std::vector{a[1], a[0]});
    CHECK(read(a) == numbers{2, 1, 4, 3});
    CHECK(read(stack(a[1][0], squeeze<0>(take(a, device_from<i32>({-3}, 1))))) == numbers{4, 1});
    CHECK(read(matmul(broadcast_to(a[0], 2, 2), broadcast_to(a[1][1], 2, 2))) == numbers{9, 9, 9, 9});
}

TEST_CASE("an index out of range throws, and in a graph touches nothing") {
    const auto x = device_from({1, 2, 3}, 3);
    const auto ids = device_from<i32>({-1, 3, -4, 0}, 4);
    CHECK_THROWS_WITH_AS(eval(take(x, ids)),
                         "take: index 3 at position 1 is out of range for axis 0, which has 3 elements", value_error);
    CHECK_THROWS_AS(eval(index_add<0>(x, ids, 1.0F)), value_error);

    cuda_executor gpu;
    device_tensor<f32, dyn> taken(4);
    auto sums = device_from({0, 0, 0, 0, 0}, 5);
    gpu.as_graph([&] {
        taken.on(gpu) = take(x, ids);
        slice(sums, 1, 4).on(gpu) = index_add<0>(x, ids, 1.0F);
    });
    CHECK(std::isnan(read(taken)[1]));
    CHECK(std::isnan(read(taken)[2]));
    CHECK(read(sums) == numbers{0, 2, 2, 4, 0});
}
