#include <weft/nn/layers/experts/router.hpp>

#include <doctest/doctest.h>
#include <support/numbers.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

using namespace weft;

namespace {

using router_type = nn::expert_router<nn::transformer_spec>;
constexpr std::size_t router_rows = 9, router_dim = 5, router_experts = 12, router_active = 3;

/// The places of the `count` greatest, and of equals the first.
std::vector<std::size_t> places_of_greatest(const std::vector<double>& values, std::size_t count) {
    std::vector<std::size_t> places(values.size());
    std::iota(places.begin(), places.end(), 0);
    std::stable_sort(places.begin(), places.end(), [&](std::size_t a, std::size_t b) { return values[a] > values[b]; });
    places.resize(count);
    return places;
}

struct routing {
    std::vector<double> choices, shares;
};

void route_in_float64(const router_type& router, const nn::router_settings& how, std::vector<double> scores,
                      routing& out) {
    double total = 0;
    for (const double logit : scores) total += std::exp(logit);
    for (double& score : scores)
        score = how.scoring == nn::expert_scoring::softmax ? std::exp(score) / total : 1 / (1 + std::exp(-score));

    std::vector<double> biased = scores;
    for (std::size_t e = 0; e < router.choice_bias.size(); ++e) biased[e] += router.choice_bias(e);
    const std::size_t members = router_experts / how.groups;
    std::vector<double> standings;
    for (const double* group = biased.data(); standings.size() < how.groups; group += members) {
        const std::vector<std::size_t> two = places_of_greatest({group, group + members}, 2);
        standings.push_back(group[two[0]] + group[two[1]]);
    }
    const std::vector<std::size_t> kept = places_of_greatest(standings, how.active_groups);
    for (std::size_t e = 0; e < router_experts; ++e)
        if (std::count(kept.begin(), kept.end(), e / members) == 0) biased[e] = -1e300;

    const std::vector<std::size_t> chosen = places_of_greatest(biased, router_active);
    total = how.eps;
    for (const std::size_t e : chosen) total += scores[e];
    for (const std::size_t e : chosen) {
        const double factor = how.expert_scales ? router.expert_scales(e) : 1;
        out.choices.push_back(static_cast<double>(e));
        out.shares.push_back(scores[e] / (how.normalise ? total : 1) * how.scale * factor);
    }
}

routing routed(const router_type& router, const tensor<f32, dyn, dyn>& x) {
    cpu_executor cpu;
    tensor<i32, dyn, dyn> choices(x.extent(0), router_active);
    tensor<f32, dyn, dyn> shares(x.extent(0), router_active);
    router(cpu, x, choices.as_view(), shares.as_view());
    return {test::values(choices), test::values(shares)};
}

router_type random_router(const nn::router_settings& how) {
    router_type router({.dim = router_dim}, {.count = router_experts, .active = router_active, .router = how}, {});
    router.logits.weight = weights<f32, dyn, dyn>(test::normal(1, router_experts, router_dim));
    if (how.bias) router.logits.bias = test::normal(2, router_experts);
    if (how.choice_bias) router.choice_bias = test::normal(3, router_experts);
    if (how.expert_scales) router.expert_scales = test::normal(4, router_experts);
    return router;
}

constexpr nn::router_settings grouped_router{
    .scoring = nn::expert_scoring::sigmoid, .scale = 2.5F, .choice_bias = true, .groups = 4, .active_groups = 2};

}  // namespace

TEST_CASE("a router matches float64 under each of its settings") {
    const tensor<f32, dyn, dyn> x = test::normal(5, router_rows, router_dim);
    int number = 0;
    for (const nn::router_settings& how : {nn::router_settings{},
                                           {.bias = true},
                                           {.normalise = false},
                                           {.expert_scales = true},
                                           {.groups = 3, .active_groups = 1},
                                           {.scoring = nn::expert_scoring::sigmoid, .eps = 0.25F},
                                           grouped_router}) {
        CAPTURE(number++);
        const router_type router = random_router(how);
        const std::vector<double> logits = test::values(router.logits(x));
        routing right;
        for (std::size_t first = 0; first < logits.size(); first += router_experts)
            route_in_float64(router, how, {&logits[first], &logits[first] + router_experts}, right);
        const routing got = routed(router, x);
        CHECK(got.choices == right.choices);
        CHECK(test::max_error(got.shares, right.shares) < 1e-5);
    }
}

TEST_CASE("a router gives ties to the first group, and a row of NaN chooses experts and has NaN shares") {
    nn::router_settings how = grouped_router;
    how.choice_bias = false;
    tensor<f32, dyn, dyn> x(2, router_dim);
    for (std::size_t i = 0; i < router_dim; ++i) x(0, i) = 0;
    for (std::size_t i = 0; i < router_dim; ++i) x(1, i) = std::numeric_limits<float>::quiet_NaN();
    const routing got = routed(random_router(how), x);
    CHECK(got.choices == std::vector<double>{0, 1, 2, 0, 1, 2});
    CHECK(std::isnan(got.shares.back()));
}

TEST_CASE("groups that cannot hold a row's choices are refused") {
    const auto check = [](std::size_t groups, std::size_t active_groups) {
        const nn::router_settings how{.groups = groups, .active_groups = active_groups};
        return nn::expert_settings{.count = router_experts, .active = router_active, .router = how}.checked().count;
    };
    CHECK(check(4, 1) == router_experts);
    CHECK_THROWS_WITH_AS(check(5, 2), "12 experts do not make 5 equal groups of two or more", value_error);
    CHECK_THROWS_AS(check(12, 6), value_error);
    CHECK_THROWS_AS(check(4, 5), value_error);
    CHECK_THROWS_WITH_AS(check(6, 1), "active experts is 3, but the active groups have only 2", value_error);
}
