// What only the harness can show: that it catches a missing barrier, and what a machine without a GPU is told.
#include <cuda/device.hpp>

using namespace weft;
using namespace weft::test;

TEST_CASE("taking either barrier out of a block's reduction gives a wrong norm, in either order of threads") {
    const auto x = device_normal(1, 2, 1000);
    const auto gain = device_normal(2, 1000);
    const numbers right = reference::norm(read(x), read(gain), read(gain), 1e-5, true);
    for (const bool shuffled : {false, true}) {
        for (const int barrier : {-1, 0, 1}) {
            CAPTURE(barrier);
            const harness::changed change([&](auto& now) { now.shuffled = shuffled, now.skipped_barrier = barrier; });
            CHECK((max_error(read(layer_norm(x, gain, gain)), right) < 2e-6) == (barrier == -1));
        }
    }
}

TEST_CASE("no driver, an old driver and no device are each named") {
    const auto complaint = [](int driver, int devices) {
        const harness::changed change([&](auto& now) { now.driver = driver, now.devices = devices; });
        try {
            const cuda_executor gpu;
        } catch (const cuda_error& problem) {
            return std::string(problem.what());
        }
        return std::string();
    };
    CHECK(complaint(0, 0) == "CUDA: there is no NVIDIA driver on this machine");
    CHECK(complaint(12040, 1) ==
          "CUDA: the NVIDIA driver is too old: it supports CUDA 12.4, and this program needs 13.0");
    CHECK(complaint(13000, 0).starts_with("CUDA: there is a driver but no device"));
}

TEST_CASE("a statement that runs out of memory leaks none, and its executor goes on working") {
    const auto x = device_normal(1, 100, 100);
    const std::size_t before = harness::totals_now().allocated;
    {
        cuda_executor gpu;
        device_tensor<f32> total;
        {
            const harness::changed change([&](auto& now) { now.memory_bytes = before + 20000; });
            CHECK_THROWS_WITH_AS(total.on(gpu) = sum(x * x), doctest::Contains("too little memory"), cuda_error);
        }
        total.on(gpu) = sum(x * 0 + 1);
        CHECK(item(total) == 10000);
    }
    CHECK(harness::totals_now().allocated == before);
}
