// The causal convolution against its definition in float64, and its promise of the same bits.
#include <weft/weft.hpp>

#include <doctest/doctest.h>

#include <support/numbers.hpp>
#include <support/scan_reference.hpp>

using namespace weft;

TEST_CASE("causal_conv matches float64, with the same bits for any threads and cuts") {
    for (const shape<2>& sizes : {shape<2>{1, 1}, {37, 2}, {19, 3}, {1030, 4}, {33, 7}, {5, 70}}) {
        const std::size_t channels = sizes[0], width = sizes[1];
        CAPTURE(channels);
        constexpr std::size_t tokens = 150;
        const auto wider = test::normal(1, tokens, channels + 3);
        const auto x = slice<1>(wider, 3, channels + 3);
        const auto taps = test::normal(2, channels, width);
        const auto start = test::normal(3, width - 1, channels);
        const auto run = [&](std::size_t threads, std::size_t chunk) {
            cpu_executor cpu({.threads = threads});
            std::pair result(tensor<f32, dyn, dyn>(tokens, channels), start);
            for (std::size_t first = 0; first < tokens; first += chunk) {
                const std::size_t end = std::min(tokens, first + chunk);
                slice(result.first, first, end).on(cpu) = causal_conv(slice(x, first, end), taps, result.second);
            }
            return result;
        };
        const auto whole = run(1, tokens);
        std::vector<double> state = test::values(start);
        const auto right =
            test::scan_reference::plain_causal_conv(test::values(x), test::values(taps), channels, state);
        CHECK(test::max_error(whole.first, right) < 1e-5);
        CHECK(test::values(whole.second) == state);
        for (const auto& [threads, chunk] : {shape<2>{1, 1}, {2, 2}, {3, 67}, {4, tokens}}) {
            const auto other = run(threads, chunk);
            CHECK(test::same_bits(other.first, whole.first));
            CHECK(test::values(other.second) == state);
        }
    }
}

TEST_CASE("causal_conv takes expressions, may overwrite its input, and refuses other shapes") {
    tensor<f32, dyn, dyn> x{{1, 2}, {3, 4}};
    const tensor<f32, dyn, dyn> taps{{10, 1}, {100, 1}};
    tensor<f32, dyn, dyn> state{{5, 6}};
    x = causal_conv(x, taps, state);
    CHECK(test::values(x) == std::vector<double>{51, 602, 13, 204});
    CHECK(test::values(causal_conv(-x, -taps, state)) == std::vector<double>{21, 202, 523, 60404});
    CHECK_THROWS_AS(static_cast<void>(causal_conv(x, slice(taps, 0, 1), state)), shape_error);
    CHECK_THROWS_AS(static_cast<void>(causal_conv(x, taps, x)), shape_error);
}
