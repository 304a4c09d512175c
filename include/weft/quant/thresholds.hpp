// Where to clip a histogram of magnitudes: by percentile, by least squared error, or by least lost information.
#pragma once

#include <weft/quant/histogram.hpp>

#include <limits>

namespace weft {
namespace detail {

/// No search clips within this many bins of zero.
inline constexpr std::size_t least_kept_bins = 128;

/// The sum of term(j) over any run of bins, in constant time. It makes a search cost bins * levels, not bins * bins.
class bin_sums {
public:
    template <class Term>
    bin_sums(std::size_t bins, Term term) : before_(bins + 1) {
        for (std::size_t j = 0; j < bins; ++j) before_[j + 1] = before_[j] + term(j);
    }
    double operator()(std::size_t first, std::size_t end) const { return before_[end] - before_[first]; }

private:
    std::vector<double> before_;
};

inline double x_log_x(double x) { return x > 0 ? x * std::log(x) : 0; }

inline void check_levels(std::size_t levels) {
    if (levels < 2 || levels > 65536) fail<value_error>("a threshold needs 2 to 65536 levels, but got ", levels);
}

}  // namespace detail

/// The left edge of the first bin at which `percent` of the values have been counted.
/// Throws value_error unless percent is from 0 to 100.
[[nodiscard]] inline float percentile_threshold(const histogram& h, double percent = 99.99) {
    if (!(percent >= 0 && percent <= 100))
        detail::fail<value_error>("the percentile is ", percent, ", but it must be from 0 to 100");
    const std::size_t bins = h.counts().size();
    const detail::bin_sums count(bins, [&](std::size_t j) { return static_cast<double>(h.counts()[j]); });
    std::size_t bin = 0;
    for (double share = 0; bin + 1 < bins; ++bin) {  // summed in NVIDIA's order, which decides exact ties
        share += count(bin, bin + 1) / count(0, bins);
        if (share >= percent / 100) break;
    }
    return h.edge(bin);
}

/// The first bin centre t with the least squared error, when each centre is rounded to the nearest of `levels` evenly
/// spaced values from 0 to t. Signed int8 has 128 levels, and unsigned 256.
[[nodiscard]] inline float mse_threshold(const histogram& h, std::size_t levels = 128) {
    detail::check_levels(levels);
    const std::size_t bins = h.counts().size();
    if (bins <= detail::least_kept_bins) return h.edge(bins);
    const auto centre = [](std::size_t j) { return static_cast<double>(j) + 0.5; };
    const auto weight = [&](std::size_t j) { return static_cast<double>(h.counts()[j]); };
    const detail::bin_sums count(bins, weight);
    const detail::bin_sums moment(bins, [&](std::size_t j) { return weight(j) * centre(j); });

    std::size_t best = 0;
    double least = std::numeric_limits<double>::infinity();
    for (std::size_t i = detail::least_kept_bins; i < bins; ++i) {
        const double step = centre(i) / static_cast<double>(levels - 1);
        double squared_error = 0;  // less the sum of weight * centre^2, which is the same for every i
        for (std::size_t level = 0, first = 0; level < levels; ++level) {
            const double value = step * static_cast<double>(level);
            const double centres_below = value + step / 2 + 0.5;  // those that round to this level or a lower one
            const std::size_t end = level + 1 == levels ? bins : static_cast<std::size_t>(centres_below);
            squared_error += value * (value * count(first, end) - 2 * moment(first, end));
            first = end;
        }
        if (squared_error < least) {
            least = squared_error;
            best = i;
        }
    }
    return static_cast<float>(centre(best) * h.bin_width());
}

/// The last edge with the least KL(P || Q). P is the bins before that edge, with all later counts added to the last. Q
/// is those bins without the later counts, gathered into `levels` levels that each spread evenly over their non-empty
/// bins. The first bin counts as much as the second, which removes a spike at zero.
[[nodiscard]] inline float entropy_threshold(const histogram& h, std::size_t levels = 128) {
    detail::check_levels(levels);
    const std::size_t bins = h.counts().size();
    if (bins <= detail::least_kept_bins) return h.edge(bins);
    const auto weight = [&](std::size_t j) { return static_cast<double>(h.counts()[std::max<std::size_t>(j, 1)]); };
    const detail::bin_sums count(bins, weight);
    const detail::bin_sums occupied(bins, [&](std::size_t j) { return weight(j) > 0 ? 1.0 : 0.0; });
    const detail::bin_sums information(bins, [&](std::size_t j) { return detail::x_log_x(weight(j)); });
    const double total = count(0, bins);

    constexpr double tie = 1e-12;  // above the rounding of the sums, so that equal divergences compare equal
    std::size_t best = bins;
    double least = std::numeric_limits<double>::infinity();
    for (std::size_t i = detail::least_kept_bins; i <= bins; ++i) {
        const double tail = count(i, bins);
        if (total == 0 || (tail > 0 && weight(i - 1) == 0)) continue;                // Q is 0 where P is not
        double sum = information(0, i - 1) + detail::x_log_x(weight(i - 1) + tail);  // of P ln(P / Q), unnormalised
        for (std::size_t level = 1, first = 0; first < i; ++level) {
            const std::size_t end = (level * i + levels - 1) / levels;
            if (const double mass = count(first, end); mass > 0)
                sum -= (end == i ? mass + tail : mass) * std::log(mass / occupied(first, end));
            first = end;
        }
        const double divergence = sum / total + std::log(count(0, i) / total);
        if (divergence <= least + tie) best = i;
        least = std::min(least, divergence);
    }
    return h.edge(best);
}

}  // namespace weft
