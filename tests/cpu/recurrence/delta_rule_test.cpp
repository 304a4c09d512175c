// The gated delta rule against its definition in float64, and its promise of the same bits.
#include <weft/weft.hpp>

#include <doctest/doctest.h>

#include <support/delta_reference.hpp>
#include <support/numbers.hpp>

using namespace weft;

TEST_CASE("gated_delta_rule matches float64 at every head size, in results and in state") {
    std::vector<shape<2>> sizes{{128, 128}, {128, 97}, {130, 64}};
    for (std::size_t size = 1; size <= 35; ++size) sizes.push_back({size * 7 % 19 + 1, size});
    for (const shape<2>& size : sizes) {
        CAPTURE(size[1]);
        const test::delta_case x(size[1] % 4 + 1, 2, size[0], 6, size[1]);
        auto state = x.start;
        std::vector<double> exact = test::values(state);
        CHECK(test::max_error(gated_delta_rule(x.q, x.k, x.v, x.decay, x.rate, state), x.plain(exact)) < 1e-5);
        CHECK(test::max_error(state, exact) < 1e-5);
    }
}

TEST_CASE("gated_delta_rule gives the same bits for any threads and any cutting of the tokens") {
    constexpr std::size_t tokens = 23;
    const test::delta_case x(tokens, 3, 40, 6, 77);
    const auto run = [&](std::size_t threads, std::size_t chunk) {
        cpu_executor cpu({.threads = threads});
        std::pair result(x.v, x.start);
        for (std::size_t first = 0; first < tokens; first += chunk) {
            const auto part = [&](auto& all) { return slice(all, first, std::min(tokens, first + chunk)); };
            part(result.first).on(cpu) =
                gated_delta_rule(part(x.q), part(x.k), part(x.v), part(x.decay), part(x.rate), result.second);
        }
        return result;
    };
    const auto whole = run(1, tokens);
    for (const auto& [threads, chunk] : {shape<2>{1, 1}, {2, 7}, {3, 1}, {5, tokens}}) {
        const auto other = run(threads, chunk);
        CHECK(test::same_bits(other.first, whole.first));
        CHECK(test::same_bits(other.second, whole.second));
    }
}

TEST_CASE("gated_delta_rule reads views with any strides, and may overwrite an input") {
    test::delta_case x(5, 2, 9, 4, 20);
    std::vector<double> exact = test::values(x.start);
    const std::vector<double> y = x.plain(exact);
    tensor<f32, dyn, dyn, dyn> more_heads(5, 3, 9);
    tensor<f32, dyn, dyn, dyn> longer(5, 2, 11);
    auto q = slice<1>(more_heads, 1, 3);
    auto k = slice<2>(longer, 2, 11);
    q = x.q;
    k = x.k;
    x.v = gated_delta_rule(q, k, x.v, x.decay, x.rate, x.start);
    CHECK(test::max_error(x.v, y) < 1e-5);
    CHECK(test::max_error(x.start, exact) < 1e-5);
}

TEST_CASE("gated_delta_rule names the shapes that do not fit") {
    test::delta_case x(5, 2, 9, 4, 20);
    test::delta_case other(5, 3, 9, 3, 20);
    const auto check = [](const char* words, const auto&... arguments) {
        CHECK_THROWS_WITH_AS(static_cast<void>(gated_delta_rule(arguments...)), doctest::Contains(words), shape_error);
    };
    const auto state = x.start.as_view();
    check("q is [5, 3, 9] and k is [5, 2, 9]", other.q, x.k, x.v, x.decay, x.rate, state);
    check("a multiple of its heads", x.q, x.k, other.v, x.decay, x.rate, state);
    check("both must be [5, 4]", x.q, x.k, x.v, x.decay, other.rate, state);
    check("need [4, 9, 20]", x.q, x.k, x.v, x.decay, x.rate, other.start.as_view());
}
