#include <cuda/device.hpp>
#include <support/function_errors.hpp>

using namespace weft;
using namespace weft::test;

namespace {

/// The worst error of `got` against right(index).
double worst_ulps(const numbers& got, const auto& right) {
    double worst = 0;
    for (std::size_t i = 0; i < got.size(); ++i)
        worst = std::max(worst, ulps_between(static_cast<float>(got[i]), right(i)));
    return worst;
}

}  // namespace

// The bounds are those of CUDA's functions, and half a unit more since CUDA counts from the rounded result.

TEST_CASE("sin, erf, round and their kin match float64") {
    std::vector<float> xs = normal_values(1, 100, 4);
    for (const float edge : edge_values()) xs.push_back(edge);
    const auto x = device_from(xs, xs.size());
    const auto error = [&](const auto& got, double (*right)(double)) {
        return worst_ulps(read(got), [&](std::size_t i) { return right(xs[i]); });
    };
    CHECK(error(rsqrt(x), [](double v) { return 1 / std::sqrt(v); }) <= 2.5);
    CHECK(error(sin(x), [](double v) { return std::sin(v); }) <= 2.5);
    CHECK(error(cos(x), [](double v) { return std::cos(v); }) <= 2.5);
    CHECK(error(erf(x), [](double v) { return std::erf(v); }) <= 2.5);
    CHECK(error(log1p(x), [](double v) { return std::log1p(v); }) <= 1.5);
    CHECK(error(expm1(x), [](double v) { return std::expm1(v); }) <= 1.5);
    CHECK(error(softplus(x), exact_softplus) <= 6);  // expf's, which log1pf may double, and log1pf's
    CHECK(error(floor(x), [](double v) { return std::floor(v); }) == 0);
    CHECK(error(ceil(x), [](double v) { return std::ceil(v); }) == 0);
    CHECK(error(round(x), [](double v) { return std::nearbyint(v); }) == 0);
}

TEST_CASE("pow of floats has C's special cases") {
    const std::vector<float> xs = edge_values();
    const std::size_t n = xs.size();
    const auto column = device_from(xs, n, 1);
    const auto row = device_from(xs, 1, n);
    CHECK(worst_ulps(read(pow(column, row)), [&](auto i) { return std::pow(double{xs[i / n]}, xs[i % n]); }) <= 4.5);
    for (const float y : {2.0F, 0.5F, -1.0F, 3.0F})
        CHECK(worst_ulps(read(pow(row, y)), [&](auto i) { return std::pow(double{xs[i]}, y); }) <= 4.5);
}

TEST_CASE("pow and rounding of integers are exact") {
    const std::size_t n = edge_integers.size();
    tensor<i32, dyn, dyn> host(n, 1);
    std::copy(edge_integers.begin(), edge_integers.end(), host.data());
    const auto x = to_device(host);
    const auto powers = to_host(pow(floor(x), transpose(x)));
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < n * n; ++i)
        if (powers(i / n, i % n) != exact_power(edge_integers[i / n], edge_integers[i % n])) ++wrong;
    CHECK(wrong == 0);
}
