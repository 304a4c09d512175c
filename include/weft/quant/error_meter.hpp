// Measures how far logits are from a reference's, a row at a time and in constant memory.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

namespace weft {

/// An error is actual - reference. One NaN in either makes every error, and the KL divergence, NaN.
struct error_metrics {
    std::size_t rows = 0;
    double max_error = 0, mean_abs_error = 0;
    double mean_error = 0;  ///< signed, so it shows a bias
    double mse = 0;
    double kl = 0;              ///< the mean over rows of KL(reference || actual) between their softmaxes, in nats
    double top1_agreement = 0;  ///< the share of rows whose first largest logit is at the same place in both
    /// Over the rows that were given their next token; absent if none was.
    std::optional<double> perplexity = std::nullopt, reference_perplexity = std::nullopt;
};

namespace detail {

/// The larger of two numbers, or NaN if either is.
inline double max_or_nan(double a, double b) { return a > b || std::isnan(a) ? a : b; }

}  // namespace detail

/// Sums in float64 and keeps no logits. A row may hold -infinity, which is no error where both sides have it.
class error_meter {
public:
    /// Adds one token's logits. `next` is the token that followed it in the text, for the perplexities.
    /// Throws shape_error for rows that are empty or differ in length, and value_error if `next` is outside them.
    void add(std::span<const float> actual, std::span<const float> reference,
             std::optional<std::int32_t> next = std::nullopt) {
        if (actual.empty() || actual.size() != reference.size())
            detail::fail<shape_error>("error_meter: there are ", actual.size(), " logits and ", reference.size(),
                                      " in the reference, but it needs as many of each, and at least one");
        if (next && (*next < 0 || static_cast<std::size_t>(*next) >= actual.size()))
            detail::fail<value_error>("error_meter: token ", *next, " is outside the vocabulary of ", actual.size());

        // With p = softmax(reference), KL = log Z(actual) - log Z(reference) - sum of p * error: two exps a logit.
        const std::size_t top = first_largest(actual);
        const std::size_t reference_top = first_largest(reference);
        double total = 0, reference_total = 0, weighted_error = 0;
        for (std::size_t i = 0; i < actual.size(); ++i) {
            const double error = actual[i] == reference[i] ? 0 : double{actual[i]} - reference[i];
            max_error_ = detail::max_or_nan(max_error_, std::abs(error));
            absolute_ += std::abs(error);
            signed_ += error;
            squared_ += error * error;
            const double weight = std::exp(double{reference[i]} - reference[reference_top]);
            total += std::exp(double{actual[i]} - actual[top]);
            reference_total += weight;
            if (weight != 0) weighted_error += weight * error;
        }
        const double log_z = actual[top] + std::log(total);
        const double reference_log_z = reference[reference_top] + std::log(reference_total);
        // Rounding can leave nearly equal rows just below zero.
        kl_ += detail::max_or_nan(log_z - reference_log_z - weighted_error / reference_total, 0);
        if (top == reference_top && !std::isnan(total + reference_total)) ++agreed_;
        if (next) {
            loss_ += log_z - actual[static_cast<std::size_t>(*next)];
            reference_loss_ += reference_log_z - reference[static_cast<std::size_t>(*next)];
            ++predicted_;
        }
        values_ += actual.size();
        ++rows_;
    }

    /// The metrics of every row so far. Throws value_error if there is none, since nothing has been shown to agree.
    [[nodiscard]] error_metrics metrics() const {
        if (rows_ == 0) detail::fail<value_error>("error_meter: there are no logits to compare");
        const auto values = static_cast<double>(values_);
        const auto rows = static_cast<double>(rows_);
        error_metrics result{.rows = rows_,
                             .max_error = max_error_,
                             .mean_abs_error = absolute_ / values,
                             .mean_error = signed_ / values,
                             .mse = squared_ / values,
                             .kl = kl_ / rows,
                             .top1_agreement = static_cast<double>(agreed_) / rows};
        if (predicted_ > 0) {
            result.perplexity = std::exp(loss_ / static_cast<double>(predicted_));
            result.reference_perplexity = std::exp(reference_loss_ / static_cast<double>(predicted_));
        }
        return result;
    }

private:
    static std::size_t first_largest(std::span<const float> row) {
        return static_cast<std::size_t>(std::max_element(row.begin(), row.end()) - row.begin());
    }

    double max_error_ = 0, absolute_ = 0, signed_ = 0, squared_ = 0, kl_ = 0, loss_ = 0, reference_loss_ = 0;
    std::size_t rows_ = 0, values_ = 0, agreed_ = 0, predicted_ = 0;
};

}  // namespace weft
