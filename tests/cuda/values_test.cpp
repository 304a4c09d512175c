#include <cuda/device.hpp>
#include <support/value_rules.hpp>

using namespace weft;

namespace {

struct gpu_side {
    cuda_executor gpu;

    static auto send(const auto& x) { return to_device(x); }
    auto fetch(const auto& x) { return to_host(eval(gpu, x)); }
};

}  // namespace

TEST_CASE("integers, comparisons and logic follow the same rules on a GPU") {
    gpu_side device;
    test::value_rules::check_integers(device, 300);
    test::value_rules::check_floats(device, 300);
    test::value_rules::check_booleans(device, 30);
}

TEST_CASE("integers stay exact through broadcasting, strides and overlap") {
    device_tensor<i32, 2, 2> ids{{16'777'217, -3}, {16'777'219, 300}};
    ids = where(device_tensor<bool, 2>{true, false}, transpose(ids) + 2, ids);
    const auto got = to_host(ids);
    CHECK(std::vector(got.data(), got.data() + 4) == std::vector{16'777'219, -3, -1, 300});
    CHECK(test::read(device_tensor<i8, 2, 2>(ids - 1)) == test::numbers{127, -4, -2, 127});
}
