// Mamba-2's recurrence against its definition in float64, and its promise of the same bits.
#include <weft/weft.hpp>

#include <doctest/doctest.h>

#include <support/numbers.hpp>
#include <support/scan_reference.hpp>

using namespace weft;

TEST_CASE("mamba2_scan matches float64, with the same bits for any threads and cuts") {
    constexpr std::size_t tokens = 11;
    // heads, size, groups, state size
    for (const shape<4>& sizes :
         {shape<4>{1, 1, 1, 1}, {6, 13, 3, 5}, {4, 64, 1, 128}, {4, 80, 2, 7}, {3, 119, 3, 9}}) {
        CAPTURE(sizes[1]);
        const test::scan_reference::mamba2_case in(tokens, sizes[0], sizes[1], sizes[2], sizes[3]);
        const auto run = [&](std::size_t threads, std::size_t chunk) {
            cpu_executor cpu({.threads = threads});
            std::pair result(in.x, in.start);
            for (std::size_t first = 0; first < tokens; first += chunk) {
                const auto cut = [&](auto& all) { return slice(all, first, std::min(tokens, first + chunk)); };
                cut(result.first).on(cpu) =
                    mamba2_scan(cut(in.x), cut(in.dt), in.a, cut(in.b), cut(in.c), in.skip, result.second);
            }
            return result;
        };
        const auto whole = run(1, tokens);
        std::vector<double> state = test::values(in.start);
        CHECK(test::max_error(whole.first, in.plain(state)) < 1e-5);
        CHECK(test::max_error(whole.second, state) < 1e-5);
        for (const auto& [threads, chunk] : {shape<2>{1, 1}, {2, 5}, {3, tokens}}) {
            const auto other = run(threads, chunk);
            CHECK(test::same_bits(other.first, whole.first));
            CHECK(test::same_bits(other.second, whole.second));
        }
    }
}

TEST_CASE("mamba2_scan refuses inputs that do not fit each other") {
    test::scan_reference::mamba2_case in(2, 4, 3, 2, 5);
    test::scan_reference::mamba2_case other(2, 3, 3, 3, 5);
    const auto scan = [&](const auto& dt, const auto& a, const auto& b, const auto& c, auto& state) {
        static_cast<void>(mamba2_scan(in.x, dt, a, b, c, in.skip, state));
    };
    CHECK_NOTHROW(scan(in.dt, in.a, in.b, in.c, in.start));
    CHECK_THROWS_AS(scan(other.dt, in.a, in.b, in.c, in.start), shape_error);
    CHECK_THROWS_AS(scan(in.dt, other.a, in.b, in.c, in.start), shape_error);
    CHECK_THROWS_AS(scan(in.dt, in.a, in.b, other.c, in.start), shape_error);
    CHECK_THROWS_AS(scan(in.dt, in.a, other.b, other.c, in.start), shape_error);
    CHECK_THROWS_AS(scan(in.dt, in.a, in.b, in.c, other.start), shape_error);
}
