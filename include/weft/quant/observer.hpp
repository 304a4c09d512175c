// Watches the values that a tensor takes, and chooses its scale and zero point.
#pragma once

#include <weft/dtype/quantization.hpp>
#include <weft/quant/thresholds.hpp>
#include <weft/tensor/view.hpp>

#include <optional>

namespace weft {

/// How an observer chooses the range that codes cover.
enum class observer_method {
    minmax,          ///< the extremes of everything seen
    moving_average,  ///< a running mean of each batch's extremes, which depends on the batches' size and order
    percentile,      ///< the extremes, clipped at percentile_threshold
    mse,             ///< the extremes, clipped at mse_threshold
    entropy,         ///< the extremes, clipped at entropy_threshold
};

struct observer_options {
    observer_method method = observer_method::minmax;
    bool symmetric = false;                  ///< the zero point is the middle code; otherwise it fits the range
    std::optional<int> axis = std::nullopt;  ///< one scale for each index of this axis; -1 is the last
    code_range codes = {};
    float min_scale = 0x1p-23F;  ///< PyTorch's eps
    float averaging = 0.01F;     ///< a new batch's weight in the moving average
    double percentile = 99.99;
};

struct value_range {
    float min = 0, max = 0;

    friend bool operator==(const value_range&, const value_range&) = default;
};

/// Keeps two floats for each channel, and for the last three methods a histogram of at most 64 KiB.
/// Without an axis there is one channel. minmax and moving_average give the bits of PyTorch's observers.
class observer {
public:
    /// Throws value_error for an option out of range.
    explicit observer(const observer_options& options = {}) : options_(options) {
        const auto [least, greatest] = options.codes;
        if (least > 0 || least < -32768 || greatest <= 0 || greatest > least + 65535 || greatest - least < 2)
            detail::fail<value_error>("observer: the codes run from ", least, " to ", greatest,
                                      ", but they must include 0 and 1, and number 3 to 65536");
        if (!(options.min_scale >= std::numeric_limits<float>::min()) || !std::isfinite(options.min_scale))
            detail::fail<value_error>("observer: min_scale is ", options.min_scale, ", but it must be positive");
        if (!(options.averaging > 0 && options.averaging <= 1))
            detail::fail<value_error>("observer: averaging is ", options.averaging, ", but it must be in (0, 1]");
        if (!(options.percentile >= 0 && options.percentile <= 100))
            detail::fail<value_error>("observer: percentile is ", options.percentile, ", but it must be 0 to 100");
    }

    /// Takes one batch: row-major values of the given shape. An empty batch is skipped. Throws value_error for a NaN or
    /// an infinity, and shape_error if the axis is missing or has changed its extent; the observer is then as it was.
    void observe(std::span<const float> values, std::span<const std::size_t> sizes) {
        if (detail::element_count(sizes) != values.size())
            detail::fail<shape_error>("observer: ", values.size(), " values do not have the shape ", sizes);
        if (values.empty()) return;
        const auto [count, run] = channels_and_run(sizes);
        if (!channels_.empty() && channels_.size() != count)
            detail::fail<shape_error>("observer: a batch of shape ", sizes, " has ", count,
                                      " channels, but earlier ones had ", channels_.size());
        for (const float value : values)
            if (!std::isfinite(value)) detail::fail<value_error>("observer: a value is ", value);

        channels_.resize(count);
        std::vector<float> gathered;
        for (std::size_t c = 0; c < count; ++c) {
            gathered.clear();
            for (std::size_t at = c * run; count > 1 && at < values.size(); at += count * run)
                gathered.insert(gathered.end(), values.data() + at, values.data() + at + run);
            update(channels_[c], count > 1 ? gathered : values);
        }
        ++batches_;
    }
    void observe(std::span<const float> values) { observe(values, shape<1>{values.size()}); }

    /// The same for an f32 tensor or view, of any strides.
    template <expression X>
    requires std::same_as<typename X::value_type, f32> && std::same_as<typename X::memory, host_memory>
    void observe(const X& x) {
        const auto v = x.as_view();
        if (v.is_contiguous()) return observe({v.data(), v.size()}, v.shape());
        std::vector<float> dense(v.size());
        for (std::size_t i = 0; i < dense.size(); ++i) {
            std::size_t offset = 0;
            for (std::size_t axis = v.rank, rest = i; axis-- > 0; rest /= v.shape()[axis])
                offset += rest % v.shape()[axis] * v.strides()[axis];
            dense[i] = v.data()[offset];
        }
        observe(dense, v.shape());
    }

    [[nodiscard]] const observer_options& options() const { return options_; }
    [[nodiscard]] std::size_t batches() const { return batches_; }

    /// 0 before the first batch. The functions below throw shape_error for a channel that was not seen, except that
    /// channel 0 of an observer with no data has an empty range, scale 1 and zero point 0.
    [[nodiscard]] std::size_t channels() const { return channels_.size(); }

    /// Where the method clips.
    [[nodiscard]] value_range range(std::size_t channel = 0) const {
        const record& seen = at(channel);
        if (!keeps_histogram()) return seen.extremes;
        const float limit = threshold(seen);
        if (options_.symmetric) return {-limit, limit};
        return {std::clamp(seen.extremes.min, -limit, limit), std::clamp(seen.extremes.max, -limit, limit)};
    }

    /// The scale and zero point that cover range(channel) and 0.
    [[nodiscard]] quantization parameters(std::size_t channel = 0) const {
        const value_range covered = range(channel);
        if (channels_.empty()) return {};
        const float low = std::min(covered.min, 0.0F), high = std::max(covered.max, 0.0F);
        const auto [least, greatest] = options_.codes;
        const auto steps = static_cast<float>(greatest - least);
        if (options_.symmetric) {
            // For int8, PyTorch divides by 127.5 and NVIDIA's histogram methods by 127.
            const float half = keeps_histogram() ? std::floor(steps / 2) : steps / 2;
            return {std::max(std::max(-low, high) / half, options_.min_scale), least == 0 ? (greatest + 1) / 2 : 0};
        }
        const float spread = std::isfinite(high - low) ? (high - low) / steps : high / steps - low / steps;
        const float scale = std::max(spread, options_.min_scale);
        return {scale, std::clamp(least - static_cast<i32>(std::nearbyint(low / scale)), least, greatest)};
    }

    /// The magnitudes seen. Empty for minmax and moving_average, which keep none.
    [[nodiscard]] const histogram& magnitudes(std::size_t channel = 0) const { return at(channel).magnitudes; }

private:
    struct record {
        value_range extremes;
        histogram magnitudes;
    };

    [[nodiscard]] bool keeps_histogram() const {
        return options_.method != observer_method::minmax && options_.method != observer_method::moving_average;
    }

    /// How many channels a batch has, and how many values in a row belong to one.
    [[nodiscard]] std::pair<std::size_t, std::size_t> channels_and_run(std::span<const std::size_t> sizes) const {
        if (!options_.axis) return {1, detail::element_count(sizes)};
        const int rank = static_cast<int>(sizes.size()), axis = *options_.axis;
        if (axis < -rank || axis >= rank)
            detail::fail<shape_error>("observer: there is no axis ", axis, " in the shape ", sizes);
        const auto index = static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
        return {sizes[index], detail::element_count(sizes.subspan(index + 1))};
    }

    [[nodiscard]] const record& at(std::size_t channel) const {
        static const record nothing;
        if (channel == 0 && channels_.empty()) return nothing;
        if (channel >= channels_.size())
            detail::fail<shape_error>("observer: there is no channel ", channel, " among ", channels_.size());
        return channels_[channel];
    }

    void update(record& seen, std::span<const float> values) const {
        value_range batch{values[0], values[0]};
        for (const float value : values) batch = {std::min(batch.min, value), std::max(batch.max, value)};
        value_range& kept = seen.extremes;
        if (batches_ == 0)
            kept = batch;
        else if (options_.method == observer_method::moving_average)
            kept = {averaged(kept.min, batch.min), averaged(kept.max, batch.max)};
        else
            kept = {std::min(kept.min, batch.min), std::max(kept.max, batch.max)};
        if (keeps_histogram()) seen.magnitudes.add(values);
    }

    [[nodiscard]] float averaged(float mean, float value) const {
        const volatile float step = options_.averaging * (value - mean);  // volatile: PyTorch rounds the product
        return std::isfinite(step) ? mean + step : std::lerp(mean, value, options_.averaging);
    }

    [[nodiscard]] float threshold(const record& seen) const {
        if (options_.method == observer_method::percentile)
            return percentile_threshold(seen.magnitudes, options_.percentile);
        // Affine codes for values of one sign all lie on one side of zero.
        const bool one_sided = !options_.symmetric && (seen.extremes.min >= 0 || seen.extremes.max <= 0);
        const auto steps = static_cast<std::size_t>(options_.codes.max - options_.codes.min);
        const std::size_t levels = (one_sided ? steps : steps / 2) + 1;
        return options_.method == observer_method::mse ? mse_threshold(seen.magnitudes, levels)
                                                       : entropy_threshold(seen.magnitudes, levels);
    }

    observer_options options_;
    std::vector<record> channels_;
    std::size_t batches_ = 0;
};

}  // namespace weft
