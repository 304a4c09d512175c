// Times pieces of work in turn, so that a noisy machine treats them alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

namespace weft::bench {

/// The mean seconds that a call takes, over at least 20 ms of them.
inline double mean_seconds(const std::function<void()>& piece) {
    using clock = std::chrono::steady_clock;
    const auto start = clock::now();
    std::chrono::duration<double> elapsed{};
    double calls = 0;
    for (; elapsed.count() < 0.02; ++calls, elapsed = clock::now() - start) piece();
    return elapsed.count() / calls;
}

/// The median seconds that one call of each piece takes, over `rounds` rounds of at least 20 ms each.
/// A `pause` before each piece lets the last one's threads stop spinning.
inline std::vector<double> median_seconds(const std::vector<std::function<void()>>& pieces, std::size_t rounds = 7,
                                          std::chrono::milliseconds pause = {}) {
    std::vector<std::vector<double>> samples(pieces.size());
    for (std::size_t round = 0; round <= rounds; ++round) {
        for (std::size_t i = 0; i < pieces.size(); ++i) {
            std::this_thread::sleep_for(pause);
            const double seconds = mean_seconds(pieces[i]);
            if (round > 0) samples[i].push_back(seconds);  // the first round warms up
        }
    }
    std::vector<double> medians;
    for (std::vector<double>& times : samples) {
        std::sort(times.begin(), times.end());
        medians.push_back(times[times.size() / 2]);
    }
    return medians;
}

}  // namespace weft::bench
