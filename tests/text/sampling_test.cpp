#include <weft/text/sampler.hpp>
#include <weft/text/stop_filter.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "text/fixtures.hpp"

namespace {

using namespace weft;
using test::check_refusal;
using test::ids;
using floats = std::vector<float>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr sampling_options unfiltered{.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0, .seed = 0};

ids draw(sampler choose, floats logits, std::size_t count) {
    ids drawn(count);
    for (token& id : drawn) id = choose.sample(logits);
    return drawn;
}

/// Each token's probability, from the definitions, in float64.
std::vector<double> probabilities(const floats& logits, const sampling_options& options) {
    std::vector<std::size_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return logits[a] > logits[b]; });
    if (options.top_k > 0) order.resize(std::min(order.size(), options.top_k.value()));
    const auto weight = [&](std::size_t id) {
        return std::exp(double{logits[id] - logits[order[0]]} / options.temperature);
    };
    double total = 0;
    for (const std::size_t id : order) total += weight(id);
    std::vector<double> result(logits.size());
    double kept = 0;
    for (const std::size_t id : order) {
        if (kept > 0 && (kept >= options.top_p * total || weight(id) < options.min_p)) break;
        kept += result[id] = weight(id);
    }
    for (double& p : result) p /= kept;
    return result;
}

}  // namespace

TEST_CASE("tokens are drawn with the probabilities that the options define") {
    std::mt19937 random(1);
    floats logits(333);
    for (float& logit : logits) logit = static_cast<float>(random() % 400) / 50 - 4;  // with ties
    for (sampling_options options : {unfiltered,
                                     sampling_options{},
                                     {.temperature = 3, .top_k = 4, .top_p = 1, .min_p = 0},
                                     {.temperature = 1, .top_k = 0, .top_p = 0.4f, .min_p = 0},
                                     {.temperature = 0.5f, .top_k = 999, .top_p = 1, .min_p = 0.3f},
                                     {.temperature = 1, .top_k = 0, .top_p = 0, .min_p = 0}}) {
        constexpr std::size_t draws = 6000;
        options.seed = 0;
        std::vector<double> counts(logits.size());
        for (const token id : draw(sampler(options), logits, draws)) ++counts[static_cast<std::size_t>(id)];
        const std::vector<double> expected = probabilities(logits, options);
        for (std::size_t id = 0; id < logits.size(); ++id) {
            CAPTURE(id);
            const double mean = expected[id] * draws;
            CHECK(std::abs(counts[id] - mean) <= (mean == 0 ? 0 : 4 * std::sqrt(mean) + 1));  // four deviations
        }
    }
}

TEST_CASE("a seed gives SplitMix64's published stream") {
    // For seed 0 it begins E220..., 6E78..., 06C4..., F88B..., and 256 equal logits show each top byte.
    CHECK(draw(sampler(unfiltered), floats(256), 4) == ids{0xe2, 0x6e, 0x06, 0xf8});
    sampling_options other = unfiltered;
    other.seed = 1;
    CHECK(draw(sampler(other), floats(256), 4) != draw(sampler(unfiltered), floats(256), 4));
}

TEST_CASE("a seed that is not named is random, and can be learnt") {
    sampling_options options{.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};
    const sampler first(options);
    const ids drawn = draw(first, floats(256), 16);
    CHECK(drawn != draw(sampler(options), floats(256), 16));
    options.seed = first.seed();
    CHECK(drawn == draw(sampler(options), floats(256), 16));
    CHECK(sampler({.temperature = 0}).seed() == 0);
}

TEST_CASE("temperature 0 takes the first highest logit, at every length around a block") {
    sampler greedy({.temperature = 0});
    for (std::size_t size = 1; size <= 130; ++size) {
        floats logits(size, -7);
        logits[size / 2] = logits.back() = -1;
        CHECK(greedy.sample(logits) == static_cast<token>(size / 2));
    }
}

TEST_CASE("padding and banned tokens are never drawn, and extreme values stay safe") {
    floats logits(320, 50);
    std::fill_n(logits.begin(), 300, -infinity);
    logits[7] = -3e38f;
    logits[310] = not_a_number;
    for (const float temperature : {0.0f, 1e-44f, 1.0f, 3e38f}) {
        CAPTURE(temperature);
        CHECK(draw(sampler({.temperature = temperature}, 300), logits, 20) == ids(20, 7));
        CHECK(draw(sampler({.temperature = temperature}), {0, infinity, 3e38f}, 20) == ids(20, 1));
        CHECK(draw(sampler({.temperature = temperature, .min_p = 1}), {-3e38f, 3e38f}, 20) == ids(20, 1));
    }
}

TEST_CASE("penalties apply once to each token in the window") {
    sampler choose({.temperature = 0, .repeat_penalty = 2, .presence_penalty = 0.5f, .penalty_window = 5});
    floats logits{3, 4, -1, 2};
    CHECK(choose.sample(logits, ids{0, 1, 1, 2, 99, -1}) == 0);
    CHECK(logits == floats{3, 1.5f, -2.5f, 2});
}

TEST_CASE("bad logits and options are refused by name") {
    for (const float bad : {not_a_number, -not_a_number}) {
        for (const std::size_t at : {3U, 69U}) {
            floats logits(70);
            logits[at] = bad;
            check_refusal<value_error>([&] { sampler().sample(logits); }, {"token " + std::to_string(at) + " is NaN"});
        }
    }
    for (floats logits : {floats{}, floats{-infinity}})
        check_refusal<value_error>([&] { sampler().sample(logits); }, {"above -inf"});
    const auto check = [](const sampling_options& options, std::string_view named) {
        check_refusal<value_error>([&] { return sampler(options); }, {named});
    };
    check({.temperature = -1}, "temperature is -1");
    check({.temperature = infinity}, "temperature");
    check({.top_p = 1.5f}, "top_p is 1.5");
    check({.min_p = not_a_number}, "min_p");
    check({.repeat_penalty = 0}, "repeat_penalty");
    check({.presence_penalty = not_a_number}, "presence_penalty");
}

TEST_CASE("a stop filter holds back only what may start a stop string") {
    stop_filter filter({"\n\nUser:", "été"});
    CHECK(std::string(filter.push("Hi\n")) == "Hi");
    CHECK(std::string(filter.push("\n\nUs")) == "\n");
    CHECK(std::string(filter.push("ually é")) == "\n\nUsually ");
    CHECK(std::string(stop_filter(filter).finish()) == "é");
    CHECK_FALSE(filter.stopped());
    CHECK(filter.push("té more").empty());
    CHECK(filter.stopped());
    CHECK(filter.push("text").empty());
    CHECK(filter.finish().empty());
    check_refusal<value_error>([] { return stop_filter({""}); }, {"0 bytes"});
    check_refusal<value_error>([] { return stop_filter({"\xc3"}); }, {"UTF-8"});
}

TEST_CASE("a stop filter's text does not depend on how it is cut up") {
    std::mt19937 random(2);
    const std::vector<std::string> stops{"aabab", "cac", "bccba"};  // none lies inside another
    for (int round = 0; round < 300; ++round) {
        std::string text;
        while (text.size() < 30) text += "abc"[random() % 3];
        std::size_t first = std::string::npos;
        for (const std::string& stop : stops) first = std::min(first, text.find(stop));
        stop_filter filter(stops);
        std::string shown;
        for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
            size = random() % 6;
            shown += filter.push(text.substr(at, size));
        }
        shown += filter.finish();
        CHECK(shown == text.substr(0, first));
        CHECK(filter.stopped() == (first != std::string::npos));
    }
}

TEST_CASE("the frequency penalty counts each recent use, after the other two") {
    sampler choose({.temperature = 0,
                    .repeat_penalty = 2,
                    .presence_penalty = 1,
                    .penalty_window = 4,
                    .frequency_penalty = 0.25F});
    std::vector<float> logits{8, 6, 1.5F, 2.5F};
    CHECK(choose.sample(logits, std::vector<token>{2, 0, 1, 0, 0}) == 3);
    CHECK(logits == std::vector<float>{8 / 2.0F - 1 - 0.75F, 6 / 2.0F - 1 - 0.25F, 1.5F, 2.5F});
}
