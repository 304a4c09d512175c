// The errors that docs/functions.md states. WEFT_SWEEP_STEP=N tries every Nth float, and prints the worst errors.
#include <weft/cpu/simd/power.hpp>
#include <weft/cpu/simd/trigonometry.hpp>

#include <doctest/doctest.h>
#include <support/function_errors.hpp>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>

using namespace weft;
using namespace weft::test;

namespace {

struct stated_error {
    const char* name;
    simd::floats (*function)(simd::floats);
    double (*right)(double);
    double ulps;
    float from = -infinity;  // below this, the error is absolute
    double absolute = 0;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

const std::array stated_errors{
    stated_error{"rsqrt", simd::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 1.5},
    stated_error{"sin", simd::sin, [](double x) { return std::sin(x); }, 1.6},
    stated_error{"cos", simd::cos, [](double x) { return std::cos(x); }, 1.6},
    stated_error{"erf", simd::erf, [](double x) { return std::erf(x); }, 1.4},
    stated_error{"log1p", simd::log1p, [](double x) { return std::log1p(x); }, 1.6},
    stated_error{"expm1", simd::expm1, [](double x) { return std::expm1(x); }, 1.7},
    stated_error{"softplus", simd::softplus, exact_softplus, 2.6},
    stated_error{"floor", simd::floor, [](double x) { return std::floor(x); }, 0},
    stated_error{"ceil", simd::ceil, [](double x) { return std::ceil(x); }, 0},
    stated_error{"round", simd::round, [](double x) { return std::nearbyint(x); }, 0},
    stated_error{"exp", simd::exp, [](double x) { return std::exp(x); }, 3.1, -86.9F, 2e-38},
    stated_error{"log", simd::log, [](double x) { return std::log(x); }, 3},
    stated_error{"tanh", simd::tanh, [](double x) { return std::tanh(x); }, 1.1},
    stated_error{"sigmoid", simd::sigmoid, logistic, 3.6, -88, 1e-38},
    stated_error{"silu", simd::silu, [](double x) { return x * logistic(x); }, 4.4, -88, 1e-36},
    stated_error{"gelu", simd::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }, 2, -0.5F, 2e-7},
    stated_error{"gelu_tanh", simd::gelu_tanh,
                 [](double x) { return x * logistic(std::sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)); }, 3, -0.5F,
                 1e-7},
};

const char* const asked_step = std::getenv("WEFT_SWEEP_STEP");

/// Calls check(x) with vectors that hold the edge values, and then floats evenly spaced by their bits.
void sweep(const std::function<void(const std::array<float, simd::lanes>&)>& check) {
    std::array<float, simd::lanes> x{};
    for (const float edge : edge_values()) {
        x.fill(edge);
        check(x);
    }
    const std::uint64_t step = asked_step != nullptr ? std::max(1UL, std::strtoul(asked_step, nullptr, 10)) : 100'003;
    for (std::uint64_t bits = 0; bits >> 32 == 0;) {
        for (float& lane : x) {
            lane = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
            bits += step;
        }
        check(x);
    }
}

struct worst_case {
    double error = 0;
    float x = 0, y = 0;

    void add(double other, float at_x, float at_y = 0) {
        if (!(other <= error)) *this = {std::isnan(other) ? HUGE_VAL : other, at_x, at_y};
    }
    void check(const std::string& name, double bound) const {
        if (asked_step != nullptr) std::printf("%-24s %.4g at %.9g, %.9g\n", name.c_str(), error, x, y);
        CHECK_MESSAGE(error <= bound, name, " at ", x, ", ", y);
    }
};

float pow_alone(float x, float y) { return simd::to_array(simd::pow(x, y))[0]; }

}  // namespace

TEST_CASE("each function of a vector is within its stated error") {
    for (const stated_error& stated : stated_errors) {
        worst_case relative;
        worst_case absolute;
        sweep([&](const auto& x) {
            const auto got = simd::to_array(stated.function(simd::load(x.data())));
            for (std::size_t i = 0; i < simd::lanes; ++i) {
                const double right = stated.right(x[i]);
                if (x[i] < stated.from && std::isfinite(x[i]))
                    absolute.add(std::abs(got[i] - right), x[i]);
                else
                    relative.add(ulps_between(got[i], right), x[i]);
            }
        });
        relative.check(stated.name, stated.ulps);
        if (stated.absolute > 0) absolute.check(stated.name + std::string(", absolute"), stated.absolute);
    }
}

TEST_CASE("pow is within its stated error, up to overflow and down through the subnormals") {
    worst_case worst;
    std::uint32_t state = 1;
    const auto uniform = [&] {
        state = state * 1664525 + 1013904223;
        return static_cast<float>(state >> 8) * 0x1p-24F;
    };
    const auto check = [&](const auto& x, bool whole_exponents) {
        std::array<float, simd::lanes> y{};
        for (std::size_t i = 0; i < simd::lanes; ++i) {
            y[i] = (uniform() * 195 - 105) / std::log(std::abs(x[i]));
            if (whole_exponents) y[i] = std::round(y[i]);
        }
        const auto got = simd::to_array(simd::pow(simd::load(x.data()), simd::load(y.data())));
        for (std::size_t i = 0; i < simd::lanes; ++i)
            worst.add(ulps_between(got[i], std::pow(double{x[i]}, double{y[i]})), x[i], y[i]);
    };
    sweep([&](auto x) {
        check(x, x[0] < 0);
        for (float& lane : x) lane = 0.9F + uniform() / 5;  // the logarithm's error is greatest near 1
        check(x, false);
    });
    worst.check("pow", 1);
}

TEST_CASE("pow has C's special cases, and is exact where a small power is") {
    worst_case worst;
    for (const float x : edge_values())
        for (const float y : edge_values())
            worst.add(ulps_between(pow_alone(x, y), std::pow(double{x}, double{y})), x, y);
    worst.check("pow of edge values", 1);

    worst_case exact;
    for (int base = -300; base <= 300; ++base) {
        const auto x = static_cast<float>(base);
        float right = 1;
        for (int y = 0; y < 25 && std::abs(right) < 0x1p24F; ++y) {
            exact.add(std::abs(pow_alone(x, static_cast<float>(y)) - right), x, static_cast<float>(y));
            right *= x;
        }
        exact.add(std::abs(pow_alone(x * x, 0.5F) - std::abs(x)), x * x, 0.5F);
    }
    for (int y = -149; y < 128; ++y)
        exact.add(std::abs(pow_alone(2, static_cast<float>(y)) - std::ldexp(1.0F, y)), 2, static_cast<float>(y));
    exact.check("pow, where exact", 0);
}

TEST_CASE("a lane's bits do not depend on a neighbour that takes the long path") {
    const std::array<simd::floats (*)(simd::floats), 3> functions{simd::sin, simd::cos,
                                                                  [](simd::floats x) { return simd::pow(x, 1.7F); }};
    std::vector<float> values(200 * simd::lanes);
    fill_normal(values, 1, 100);
    std::size_t changed = 0;
    for (const auto function : functions) {
        for (std::size_t at = 0; at < values.size(); at += simd::lanes) {
            auto x = simd::to_array(xsimd::abs(simd::load(values.data() + at)));
            const auto alone = simd::to_array(function(simd::load(x.data())));
            x[0] = -1e30F;
            const auto beside = simd::to_array(function(simd::load(x.data())));
            if (!std::equal(alone.begin() + 1, alone.end(), beside.begin() + 1)) ++changed;
        }
    }
    CHECK(changed == 0);
}

TEST_CASE("the power of integers wraps") {
    std::size_t wrong = 0;
    for (const std::int32_t x : edge_integers) {
        for (std::size_t first = 0; first < edge_integers.size(); ++first) {
            std::array<std::int32_t, simd::lanes> y{};
            for (std::size_t i = 0; i < simd::lanes; ++i) y[i] = edge_integers[(first + i) % edge_integers.size()];
            const auto got = std::bit_cast<decltype(y)>(simd::integer_power(x, std::bit_cast<simd::ints>(y)));
            for (std::size_t i = 0; i < simd::lanes; ++i)
                if (got[i] != exact_power(x, y[i])) ++wrong;
        }
    }
    CHECK(wrong == 0);
}
