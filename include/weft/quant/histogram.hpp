// Counts magnitudes in equal bins, in bounded memory, without knowing their range beforehand.
#pragma once

#include <weft/core/error.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace weft {

/// Bin j counts the values with edge(j) <= |x| < edge(j + 1), and the last bin includes its right edge. The first batch
/// that is not all zeros spans `first_bins` bins. Larger values add bins of the same width, and where that would make
/// more than `max_bins`, neighbours merge in pairs.
class histogram {
public:
    static constexpr std::size_t first_bins = 2048, max_bins = 8192;

    histogram() = default;

    /// One that was counted elsewhere. Throws value_error unless the width is positive and there are 1 to max_bins
    /// bins.
    histogram(std::vector<std::uint64_t> counts, double bin_width) : counts_(std::move(counts)), width_(bin_width) {
        if (counts_.empty() || counts_.size() > max_bins || !(width_ > 0) || !std::isfinite(width_))
            detail::fail<value_error>("histogram: there are ", counts_.size(), " bins of width ", width_,
                                      ", but it needs 1 to ", max_bins, " of a positive width");
    }

    /// Counts a batch. Throws value_error, and counts nothing, if it holds a NaN or an infinity.
    void add(std::span<const float> values) {
        if (values.empty()) return;
        float peak = 0;
        for (const float value : values) {
            if (!std::isfinite(value)) detail::fail<value_error>("histogram: a value is ", value);
            peak = std::max(peak, std::abs(value));
        }
        cover(peak);
        const double bins_per_unit = width_ > 0 ? 1 / width_ : 0;
        for (const float value : values)
            ++counts_[std::min(static_cast<std::size_t>(std::abs(value) * bins_per_unit), counts_.size() - 1)];
    }

    /// Empty until a value is added. While all values are zero there is one bin, of no width.
    [[nodiscard]] std::span<const std::uint64_t> counts() const { return counts_; }
    [[nodiscard]] double bin_width() const { return width_; }
    [[nodiscard]] float edge(std::size_t bin) const { return static_cast<float>(width_ * static_cast<double>(bin)); }

private:
    void cover(double peak) {
        if (width_ == 0) width_ = peak / first_bins;
        if (width_ == 0) return counts_.resize(1);
        while (peak / width_ > max_bins) merge_pairs();
        counts_.resize(std::max(counts_.size(), static_cast<std::size_t>(std::ceil(peak / width_))));
    }

    void merge_pairs() {
        const std::size_t bins = counts_.size();
        for (std::size_t j = 0; j < bins; j += 2) counts_[j / 2] = counts_[j] + (j + 1 < bins ? counts_[j + 1] : 0);
        counts_.resize((bins + 1) / 2);
        width_ *= 2;
    }

    std::vector<std::uint64_t> counts_;
    double width_ = 0;
};

}  // namespace weft
