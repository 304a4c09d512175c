// Compares a classifier's outputs with a reference's, sample by sample.
#pragma once

#include <weft/quant/error_meter.hpp>

#include <string>
#include <vector>

namespace weft {

/// One sample's outputs against the reference's. A NaN in either makes both errors NaN.
struct sample_error {
    double mse = 0, max_error = 0;
    std::size_t top1 = 0, reference_top1 = 0;  ///< where the first largest output is
    bool zero_reference = false;               ///< the reference is all zeros, as if it had never been computed

    [[nodiscard]] bool agrees() const { return top1 == reference_top1 && !std::isnan(mse); }
};

struct classifier_metrics {
    std::size_t samples = 0;
    double mean_mse = 0, max_error = 0;
    double top1_agreement = 0;  ///< the share of samples that agree
    std::size_t worst = 0;      ///< the sample with the greatest MSE; NaN counts as greatest
};

/// Keeps a sample_error for each sample, and none of its outputs.
class classifier_meter {
public:
    /// Adds one sample. Throws shape_error for outputs that are empty or differ in length.
    void add(std::span<const float> actual, std::span<const float> reference) {
        if (actual.empty() || actual.size() != reference.size())
            detail::fail<shape_error>("classifier_meter: sample ", samples_.size(), " has ", actual.size(),
                                      " outputs and ", reference.size(),
                                      " in the reference, but it needs as many of each, and at least one");
        sample_error sample{.zero_reference = true};
        for (std::size_t i = 0; i < actual.size(); ++i) {
            const double difference = actual[i] == reference[i] ? 0 : double{actual[i]} - reference[i];
            sample.mse += difference * difference;
            sample.max_error = detail::max_or_nan(sample.max_error, std::abs(difference));
            if (actual[i] > actual[sample.top1]) sample.top1 = i;
            if (reference[i] > reference[sample.reference_top1]) sample.reference_top1 = i;
            if (reference[i] != 0) sample.zero_reference = false;
        }
        sample.mse /= static_cast<double>(actual.size());
        samples_.push_back(sample);
    }

    [[nodiscard]] std::span<const sample_error> samples() const { return samples_; }

    /// Throws value_error if there are no samples, since nothing has been shown to agree.
    [[nodiscard]] classifier_metrics metrics() const {
        check_not_empty();
        classifier_metrics all{.samples = samples_.size()};
        for (std::size_t i = 0; i < samples_.size(); ++i) {
            const sample_error& sample = samples_[i];
            all.mean_mse += sample.mse;
            all.max_error = detail::max_or_nan(all.max_error, sample.max_error);
            all.top1_agreement += sample.agrees() ? 1 : 0;
            if (const double worst = samples_[all.worst].mse; !std::isnan(worst) && !(sample.mse <= worst))
                all.worst = i;
        }
        all.mean_mse /= static_cast<double>(all.samples);
        all.top1_agreement /= static_cast<double>(all.samples);
        return all;
    }

    /// A sentence for each sample whose MSE is over the limit or not finite, or whose reference is all zeros; so none
    /// means a pass. Top-1 is not judged. Throws value_error with no samples, or for a limit that is negative or NaN.
    [[nodiscard]] std::vector<std::string> failures(double mse_limit = HUGE_VAL) const {
        check_not_empty();
        if (!(mse_limit >= 0))
            detail::fail<value_error>("the limit on a sample's MSE is ", mse_limit, ", but it must be 0 or more");
        std::vector<std::string> found;
        for (std::size_t i = 0; i < samples_.size(); ++i) {
            const sample_error& sample = samples_[i];
            if (!std::isfinite(sample.mse))
                found.push_back(detail::message("sample ", i, " or its reference holds a NaN or an infinity"));
            else if (sample.zero_reference)
                found.push_back(detail::message("sample ", i, " has a reference of all zeros"));
            else if (sample.mse > mse_limit)
                found.push_back(detail::message("sample ", i, " has an MSE of ", static_cast<float>(sample.mse),
                                                ", beyond the limit of ", mse_limit));
        }
        return found;
    }

private:
    void check_not_empty() const {
        if (samples_.empty()) detail::fail<value_error>("classifier_meter: there are no samples to compare");
    }

    std::vector<sample_error> samples_;
};

}  // namespace weft
