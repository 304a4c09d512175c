#include <cuda/device.hpp>
#include <support/axes_sweep.hpp>

using namespace weft;
using namespace weft::test::along;

namespace {

void check_on_device(const shape<5>& sizes, axis_set axes, std::size_t variant) {
    check_all(
        sizes, axes, static_cast<filling>(variant % 3), [](const auto& x) { return to_device(x); },
        [](const auto& x) { return exact_values(to_host(x)); });
}

}  // namespace

TEST_CASE("operations along axes match float64 on random shapes and dtypes") {
    for (const axis_set axes : {1U, 2U, 4U, 5U, 7U, 8U, 10U, 14U, 16U, 21U, 24U, 28U, 31U})
        check_on_device(random_shape(axes), axes, axes);
}

TEST_CASE("operations along an axis match float64 where they take several rounds") {
    check_on_device({1, 1, 1, 3, 2}, 16, 0);
    check_on_device({1, 1, 1, 1, 2100}, 16, 1);
    check_on_device({1, 1, 2, 150, 2}, 8, 2);
    check_on_device({2, 1, 2, 70, 2}, 9, 0);
}

TEST_CASE("log_softmax of rows works in place, and a large mean does not spoil a variance") {
    auto x = test::device_from({0, 1, 3, 8e6F, 8e6F, 8e6F + 1}, 2, 3);
    CHECK(agree(test::read(var<1>(x, {.ddof = 1})), {7.0 / 3, 1.0 / 3}, 1e-6));
    x = log_softmax(x);
    CHECK(agree(test::read(x), {-3.169846, -2.169846, -0.169846, -1.5514447, -1.5514447, -0.5514447}, 1e-6));
}
