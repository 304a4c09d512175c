// Decides whether error metrics are within their limits.
#pragma once

#include <weft/quant/error_meter.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// The most that each metric may be. One that is absent is not checked.
struct error_limits {
    std::optional<double> max_error = std::nullopt;
    std::optional<double> mean_abs_error = std::nullopt;
    std::optional<double> mean_error = std::nullopt;  ///< bounds the signed mean on both sides
    std::optional<double> mse = std::nullopt;
    std::optional<double> kl = std::nullopt;
};

/// A sentence for each limit that is exceeded, so none means a pass. An error that is NaN or infinite fails with or
/// without limits. Throws value_error for a limit that is negative or NaN.
[[nodiscard]] inline std::vector<std::string> exceeded_limits(const error_metrics& metrics,
                                                              const error_limits& limits = {}) {
    std::vector<std::string> failures;
    if (!std::isfinite(metrics.max_error) || !std::isfinite(metrics.kl))
        failures.emplace_back("the logits or the reference hold a NaN or an infinity");
    const auto check = [&](std::string_view name, double value, std::optional<double> limit) {
        if (!limit) return;
        if (!(*limit >= 0))
            detail::fail<value_error>("the limit on ", name, " is ", *limit, ", but it must be 0 or more");
        if (!(std::abs(value) <= *limit))
            failures.push_back(detail::message(name, " is ", value, ", beyond the limit of ", *limit));
    };
    check("max_error", metrics.max_error, limits.max_error);
    check("mean_abs_error", metrics.mean_abs_error, limits.mean_abs_error);
    check("mean_error", metrics.mean_error, limits.mean_error);
    check("mse", metrics.mse, limits.mse);
    check("kl", metrics.kl, limits.kl);
    return failures;
}

}  // namespace weft
