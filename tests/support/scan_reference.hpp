// The causal convolution by its definition, in float64.
#pragma once

#include <cstddef>
#include <vector>

namespace weft::test::scan_reference {

/// x is [tokens, channels] and taps [channels, width]. `state` is advanced.
inline std::vector<double> plain_causal_conv(const std::vector<double>& x, const std::vector<double>& taps,
                                             std::size_t channels, std::vector<double>& state) {
    const std::size_t width = taps.size() / channels;
    std::vector<double> history = state;
    history.insert(history.end(), x.begin(), x.end());
    std::vector<double> y(x.size());
    for (std::size_t i = 0; i < y.size(); ++i)
        for (std::size_t k = 0; k < width; ++k) y[i] += taps[i % channels * width + k] * history[i + k * channels];
    state.assign(history.begin() + static_cast<std::ptrdiff_t>(x.size()), history.end());
    return y;
}

}  // namespace weft::test::scan_reference
