// Measures what one tensor loses to its quantization.
#pragma once

#include <weft/dtype/quantization.hpp>

#include <span>

namespace weft {

/// What rounding did to the values that a rounding_meter saw. A NaN among them makes the error NaN.
struct rounding_metrics {
    std::size_t values = 0;
    double clipped_share = 0;   ///< of the values that lie over half a step beyond the outermost codes
    double relative_error = 0;  ///< the norm of the errors over the norm of the values
    bool always_zero = true;    ///< as for a dead ReLU, whose scale then means nothing
};

/// Shows whether a calibrated range cuts off rare peaks that carry the signal. It keeps no values.
class rounding_meter {
public:
    /// Throws value_error unless the scale is positive and finite, and the zero point is one of the codes.
    explicit rounding_meter(const quantization& q, code_range codes = {}) : q_(q), codes_(codes) {
        detail::check_quantization("rounding_meter", q, codes);
    }

    void add(std::span<const float> values) {
        const float low = q_.value(codes_.min) - q_.scale / 2, high = q_.value(codes_.max) + q_.scale / 2;
        for (const float value : values) {
            const double error = double{q_.value(q_.code(value, codes_))} - value;
            clipped_ += value < low || value > high ? 1 : 0;
            errors_ += error * error;
            squares_ += double{value} * value;
        }
        values_ += values.size();
    }

    [[nodiscard]] rounding_metrics metrics() const {
        if (squares_ == 0) return {.values = values_};
        return {values_, static_cast<double>(clipped_) / static_cast<double>(values_), std::sqrt(errors_ / squares_),
                false};
    }

private:
    quantization q_;
    code_range codes_;
    std::size_t values_ = 0, clipped_ = 0;
    double errors_ = 0, squares_ = 0;
};

}  // namespace weft
