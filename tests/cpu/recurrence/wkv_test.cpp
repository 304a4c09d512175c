// The recurrences against their definitions in float64, and their promise of the same bits.
#include <weft/weft.hpp>

#include <doctest/doctest.h>

#include <support/numbers.hpp>
#include <support/wkv_reference.hpp>

#include <cmath>
#include <vector>

using namespace weft;
using namespace test::wkv_reference;

namespace {

matrix fresh_wkv4_state(std::size_t channels) {
    matrix state(3, channels);
    state[2] = wkv4_empty_exponent;
    return state;
}

/// Runs step(executor, state, first token, end token, output) over all tokens at once, and then in every other way.
template <class Tensor>
void check_same_bits(const Tensor& like, const Tensor& start, const auto& step) {
    const auto run = [&](std::size_t threads, std::size_t chunk) {
        cpu_executor cpu({.threads = threads});
        std::pair result(like, start);
        for (std::size_t first = 0; first < like.extent(0); first += chunk) {
            const std::size_t end = std::min(like.extent(0), first + chunk);
            step(cpu, result.second, first, end, slice(result.first, first, end));
        }
        return result;
    };
    const auto whole = run(1, like.extent(0));
    for (const auto& [threads, chunk] : {shape<2>{1, 1}, {2, 7}, {3, 1}, {5, like.extent(0)}}) {
        const auto other = run(threads, chunk);
        CHECK(test::same_bits(other.first, whole.first));
        CHECK(test::same_bits(other.second, whole.second));
    }
}

}  // namespace

TEST_CASE("token_shift gives each row's predecessor and keeps the last") {
    tensor<f32, 2> state{-1, -2};
    matrix x{{1, 2}, {3, 4}, {5, 6}};
    CHECK(test::values(token_shift(x * 10, state)) == numbers{-1, -2, 10, 20, 30, 40});
    CHECK(test::values(state) == numbers{50, 60});
    x = token_shift(x, state);
    CHECK(test::values(x) == numbers{50, 60, 1, 2, 3, 4});
    CHECK(test::values(token_shift(slice(x, 0, 0), state)).empty());
    CHECK(test::values(state) == numbers{5, 6});
}

TEST_CASE("l2_norm gives unit rows, and leaves zeros alone") {
    CHECK(test::max_error(l2_norm(matrix{{3, -4}, {0, 0}, {1e-14F, 0}}), {0.6, -0.8, 0, 0, 0.01, 0}) < 1e-6);
}

TEST_CASE("wkv4 matches its definition at every width, with keys as large as 100") {
    for (const std::size_t channels : {1U, 3U, 8U, 15U, 16U, 17U, 47U, 128U, 129U, 300U}) {
        for (const float largest : {1.0F, 100.0F}) {
            CAPTURE(channels);
            CAPTURE(largest);
            const matrix k = tanh(test::normal(1, 20, channels)) * largest;
            const matrix v = test::normal(2, 20, channels);
            const tensor<f32, dyn> w = -exp(test::normal(3, channels));
            const tensor<f32, dyn> u = test::normal(4, channels);
            matrix state = fresh_wkv4_state(channels);
            // An exponent near 100 is itself rounded by 4e-6 at each token.
            CHECK(test::max_error(wkv4(k, v, w, u, state), plain_wkv4(k, v, w, u)) < (largest > 1 ? 1e-4 : 1e-5));
        }
    }
}

TEST_CASE("wkv6 and wkv7 match float64 at every head size, in results and in state") {
    std::vector<std::size_t> sizes{47, 48, 63, 64, 65, 81, 128};
    for (std::size_t size = 1; size <= 33; ++size) sizes.push_back(size);
    for (const std::size_t size : sizes) {
        CAPTURE(size);
        const inputs x(4, 2, size);
        cube state = test::normal(8, 2, size, size);
        numbers exact = test::values(state);
        CHECK(test::max_error(wkv6(x.r, x.k, x.v, x.w, x.u, state), plain_wkv6(x, exact)) < 1e-5);
        CHECK(test::max_error(state, exact) < 1e-5);
        CHECK(test::max_error(wkv7(x.r, x.k, x.v, x.w, x.kappa, x.a, state), plain_wkv7(x, exact)) < 1e-5);
        CHECK(test::max_error(state, exact) < 1e-5);
    }
}

TEST_CASE("a WKV broadcasts its inputs, evaluates expressions, and may overwrite one") {
    inputs x(5, 3, 20);
    const matrix head_decay{{0.1F}, {0.5F}, {0.9F}};
    x.w = head_decay;
    x.u = 0.25F;
    cube state(3, 20, 20);
    numbers exact(state.size());
    const numbers y = plain_wkv6(x, exact);
    x.k = wkv6(x.r * 0.5F, x.k, x.v + x.v * 0, head_decay, 0.25F, state) * 2;
    CHECK(test::max_error(x.k, y) < 1e-5);
    CHECK(test::max_error(state, exact) < 1e-5);
}

TEST_CASE("recurrences give the same bits for any threads and any cutting of the tokens") {
    for (const std::size_t size : {21U, 64U}) {
        const inputs x(50, 7, size);
        const cube zeros(7, size, size);
        check_same_bits(x.r, zeros, [&](cpu_executor& cpu, cube& state, std::size_t first, std::size_t end, auto y) {
            const auto part = [&](const cube& all) { return slice(all, first, end); };
            y.on(cpu) = wkv6(part(x.r), part(x.k), part(x.v), part(x.w), x.u, state);
        });
        check_same_bits(x.r, zeros, [&](cpu_executor& cpu, cube& state, std::size_t first, std::size_t end, auto y) {
            const auto part = [&](const cube& all) { return slice(all, first, end); };
            y.on(cpu) = wkv7(part(x.r), part(x.k), part(x.v), part(x.w), part(x.kappa), part(x.a), state);
        });
    }
    const matrix k = test::normal(1, 50, 1001);
    const tensor<f32, dyn> w = -exp(k[0]);
    check_same_bits(k, fresh_wkv4_state(1001),
                    [&](cpu_executor& cpu, matrix& state, std::size_t first, std::size_t end, auto y) {
                        y.on(cpu) = wkv4(softmax(slice(k, first, end)), slice(k, first, end), w, k[1], state);
                    });
    check_same_bits(k, matrix(1, 1001),
                    [&](cpu_executor& cpu, matrix& state, std::size_t first, std::size_t end, auto y) {
                        y.on(cpu) = token_shift(softmax(slice(k, first, end)), state[0]);
                    });
}

TEST_CASE("a NaN key is not lost") {
    const matrix k{{0}, {test::not_a_number}, {0}};
    matrix state = fresh_wkv4_state(1);
    const matrix y = wkv4(k, matrix{{1}, {1}, {1}}, -1, 0, state);
    CHECK(y(0, 0) == 1);
    CHECK(std::isnan(y(1, 0)));
    CHECK(std::isnan(y(2, 0)));
}

TEST_CASE("inputs and states of the wrong shape are refused") {
    const inputs x(2, 3, 4);
    cube state(3, 4, 4);
    cube wide(3, 4, 5);
    CHECK_THROWS_WITH_AS(wkv6(x.r, x.k, x.v, x.w, x.u, wide),
                         "wkv6: the state is [3, 4, 5], but these inputs need [3, 4, 4]", shape_error);
    CHECK_THROWS_WITH_AS(wkv6(x.r, x.k, x.v, wide, x.u, state),
                         "wkv6: the first input is [2, 3, 4] and another is [3, 4, 5], which does not broadcast to it",
                         shape_error);
    CHECK_THROWS_AS(wkv7(x.r, x.k, x.v, x.w, x.kappa, x.a, transpose(state)), shape_error);
    CHECK_THROWS_AS(wkv4(x.u, x.u, 0, 0, state[0]), shape_error);
    CHECK_THROWS_AS(token_shift(x.u, wide[0][0]), shape_error);
}
