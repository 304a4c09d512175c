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

TEST_CASE("mamba2_scan matches float64 in its result and state, at any size of head and of state") {
    // heads, size, groups, state size
    for (const shape<4>& sizes : {shape<4>{1, 1, 1, 1}, {6, 13, 3, 5}, {2, 16, 1, 128}, {2, 9, 2, 131}}) {
        CAPTURE(sizes[3]);
        const scan_reference::mamba2_case in(3, sizes[0], sizes[1], sizes[2], sizes[3]);
        auto state = to_device(in.start);
        numbers right = read(state);
        const numbers y = read(mamba2_scan(to_device(in.x), to_device(in.dt), to_device(in.a), to_device(in.b),
                                           to_device(in.c), to_device(in.skip), state));
        CHECK(max_error(y, in.plain(right)) < 1e-5);
        CHECK(max_error(read(state), right) < 1e-5);
    }
}
