#include <cuda/device.hpp>
#include <support/wkv_reference.hpp>

using namespace weft;
using namespace weft::test;

TEST_CASE("token_shift gives each row's predecessor and keeps the last") {
    auto x = device_normal(1, 70, 37);
    auto state = device_normal(2, 37);
    numbers all = read(state);
    for (const double value : read(x)) all.push_back(value);
    x = token_shift(x, state);
    CHECK(read(x) == numbers(all.begin(), all.end() - 37));
    CHECK(read(state) == numbers(all.end() - 37, all.end()));
}

TEST_CASE("wkv4 matches its definition across two calls, with keys as large as 100") {
    constexpr std::size_t tokens = 9, channels = 37;
    const device_matrix k = tanh(device_normal(1, tokens, channels)) * 100;
    const auto v = device_normal(2, tokens, channels);
    const device_tensor<f32, dyn> w = -exp(device_normal(3, channels));
    const auto u = device_normal(4, channels);
    device_matrix state(3, channels);
    state[2] = wkv4_empty_exponent;
    device_matrix y(tokens, channels);
    for (const auto& [begin, end] : {shape<2>{0, 4}, {4, tokens}})
        slice(y, begin, end) = wkv4(slice(k, begin, end), slice(v, begin, end), w, u, state);
    CHECK(max_error(read(y), wkv_reference::plain_wkv4(to_host(k), to_host(v), to_host(w), to_host(u))) < 2e-5);
}

TEST_CASE("wkv6 and wkv7 match float64 in their results and states, at any size of head") {
    for (const std::size_t size : {1U, 24U, 64U, 70U}) {
        CAPTURE(size);
        const wkv_reference::inputs x(4, 3, size);
        const auto r = to_device(x.r), k = to_device(x.k), v = to_device(x.v), w = to_device(x.w);
        auto state = device_normal(8, 3, size, size);
        numbers right = read(state);
        CHECK(max_error(read(wkv6(r, k, v, w, to_device(x.u), state)), plain_wkv6(x, right)) < 1e-5);
        CHECK(max_error(read(state), right) < 1e-5);
        CHECK(max_error(read(wkv7(r, k * 1, v, w, to_device(x.kappa), to_device(x.a), state)), plain_wkv7(x, right)) <
              1e-5);
        CHECK(max_error(read(state), right) < 1e-5);
    }
}
