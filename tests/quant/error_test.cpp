#include <doctest/doctest.h>
#include <weft/quant/error_limits.hpp>

#include <limits>
#include <random>

using namespace weft;

namespace {

using row = std::vector<float>;
constexpr float infinity = std::numeric_limits<float>::infinity();

error_metrics measured(const row& actual, const row& reference) {
    error_meter meter;
    meter.add(actual, reference);
    return meter.metrics();
}

double probability(const row& logits, std::size_t index) {
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - logits[index]);
    return 1 / total;
}

auto near(double value) { return doctest::Approx(value).epsilon(1e-11); }

}  // namespace

TEST_CASE("errors are actual minus reference, averaged over every value") {
    error_meter meter;
    meter.add(row{1, 2, 3, 4}, row{1, 2, 3, 8});
    meter.add(row{5, 0, 0, 0}, row{3, 4, 0, 0});
    const error_metrics m = meter.metrics();
    CHECK(m.rows == 2);
    CHECK(m.max_error == 4);
    CHECK(m.mean_abs_error == 10.0 / 8);
    CHECK(m.mean_error == -6.0 / 8);
    CHECK(m.mse == 36.0 / 8);
    CHECK(m.top1_agreement == 0.5);
    CHECK(!m.perplexity);
}

TEST_CASE("KL divergence and perplexity match their definitions, however large the logits") {
    std::mt19937 random(1);
    std::normal_distribution<float> normal(0, 3);
    for (const float offset : {0.0F, 2000.0F, -2000.0F}) {
        error_meter meter;
        double kl = 0, loss = 0, reference_loss = 0;
        for (std::size_t n = 1; n <= 40; ++n) {
            row actual(n), reference(n);
            for (float& logit : actual) logit = offset + normal(random);
            for (float& logit : reference) logit = normal(random);
            for (std::size_t i = 0; i < n; ++i)
                kl += probability(reference, i) * std::log(probability(reference, i) / probability(actual, i));
            if (n % 2 == 0) {
                loss -= std::log(probability(actual, n / 2));
                reference_loss -= std::log(probability(reference, n / 2));
                meter.add(actual, reference, static_cast<std::int32_t>(n / 2));
            } else {
                meter.add(actual, reference);
            }
        }
        CHECK(meter.metrics().kl == near(kl / 40));
        CHECK(meter.metrics().perplexity.value() == near(std::exp(loss / 20)));
        CHECK(meter.metrics().reference_perplexity.value() == near(std::exp(reference_loss / 20)));
    }
}

TEST_CASE("equal logits pass limits of zero, masked ones included") {
    const row logits{0.1F, -infinity, 7, -3};
    CHECK(exceeded_limits(measured(logits, logits), {0, 0, 0, 0, 0}).empty());
}

TEST_CASE("a NaN anywhere fails with no limits, and later rows do not hide it") {
    const row sound{1, 2, 3};
    for (const float bad : {std::numeric_limits<float>::quiet_NaN(), infinity}) {
        for (std::size_t i = 0; i < sound.size(); ++i) {
            row damaged = sound;
            damaged[i] = bad;
            for (const auto& [actual, reference] : {std::pair{damaged, sound}, {sound, damaged}, {damaged, damaged}}) {
                error_meter meter;
                meter.add(actual, reference);
                meter.add(sound, row{9, 9, 10});
                CHECK(exceeded_limits(meter.metrics()).size() == 1);
                CHECK(meter.metrics().top1_agreement == 0.5);
            }
        }
    }
    CHECK(exceeded_limits(measured({1, -infinity}, {1, 2})).size() == 1);
}

TEST_CASE("each limit bounds its own metric, and the signed mean from both sides") {
    const error_metrics m = measured({0, 1}, {4, 0});
    CHECK(exceeded_limits(m, {4, 2.5, 1.5, 8.5, m.kl}).empty());
    using sentences = std::vector<std::string>;
    CHECK(exceeded_limits(m, {.max_error = 3}) == sentences{"max_error is 4, beyond the limit of 3"});
    CHECK(exceeded_limits(m, {.mean_abs_error = 2}) == sentences{"mean_abs_error is 2.5, beyond the limit of 2"});
    CHECK(exceeded_limits(m, {.mean_error = 1}) == sentences{"mean_error is -1.5, beyond the limit of 1"});
    CHECK(exceeded_limits(m, {.mse = 8}) == sentences{"mse is 8.5, beyond the limit of 8"});
    CHECK(exceeded_limits(m, {.kl = m.kl * 0.99}).size() == 1);
    CHECK_THROWS_AS(static_cast<void>(exceeded_limits(m, {.kl = -1})), value_error);
    CHECK_THROWS_AS(static_cast<void>(exceeded_limits(m, {.mse = std::nan("")})), value_error);
}

TEST_CASE("a meter refuses rows that do not fit, and has no metrics for nothing") {
    error_meter meter;
    CHECK_THROWS_AS(meter.add(row{1}, row{1, 2}), shape_error);
    CHECK_THROWS_AS(meter.add(row{}, row{}), shape_error);
    CHECK_THROWS_AS(meter.add(row{1}, row{1}, 1), value_error);
    CHECK_THROWS_AS(meter.add(row{1}, row{1}, -1), value_error);
    CHECK_THROWS_AS(static_cast<void>(meter.metrics()), value_error);
}
