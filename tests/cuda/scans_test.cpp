#include <cuda/device.hpp>
#include <support/scan_reference.hpp>

using namespace weft;
using namespace weft::test;

TEST_CASE("causal_conv matches float64 across calls shorter and longer than its width") {
    constexpr std::size_t tokens = 80, channels = 37;
    for (const std::size_t width : {2U, 4U, 7U}) {
        CAPTURE(width);
        const auto x = device_normal(1, tokens, channels);
        const auto taps = device_normal(2, channels, width);
        auto state = device_normal(3, width - 1, channels);
        numbers right = read(state);
        device_matrix y(tokens, channels);
        for (const auto& [begin, end] : {shape<2>{0, 1}, {1, 3}, {3, tokens}})
            slice(y, begin, end) = causal_conv(slice(x, begin, end), taps, state);
        CHECK(max_error(read(y), scan_reference::plain_causal_conv(read(x), read(taps), channels, right)) < 1e-5);
        CHECK(read(state) == right);
    }
}
