// How likely a model found each token.
#pragma once

#include <weft/text/token.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

namespace weft {

/// A token, and the natural logarithm of its probability.
struct scored_token {
    token id = 0;
    float logprob = 0;
    bool operator==(const scored_token&) const = default;
};

/// The token that was chosen at one position, and the likeliest that could have been.
struct token_logprobs {
    token id = 0;
    float logprob = 0;
    std::vector<scored_token> best{};  ///< the likeliest first, and of equal ones the lower id
    bool operator==(const token_logprobs&) const = default;
};

/// The log-softmax of `logits` at `chosen`, and at the `alternatives` highest.
inline token_logprobs score_token(std::span<const float> logits, token chosen, std::size_t alternatives) {
    constexpr float negligible = -30;  // 2^22 such tokens would add under 4e-7
    const float peak = *std::ranges::max_element(logits);
    token_logprobs scored{.id = chosen};
    std::vector<scored_token>& best = scored.best;
    best.reserve(alternatives + 1);
    double sum = 0;
    for (std::size_t id = 0; id < logits.size(); ++id) {
        const float below = logits[id] == peak ? 0 : logits[id] - peak;
        if (below > negligible) sum += static_cast<double>(std::exp(below));
        if (best.size() == alternatives && (best.empty() || below <= best.back().logprob)) continue;
        const auto place = std::ranges::find_if(best, [&](const scored_token& one) { return one.logprob < below; });
        best.insert(place, {static_cast<token>(id), below});
        best.resize(std::min(best.size(), alternatives));
    }
    const auto total = static_cast<float>(std::log(sum));
    for (scored_token& one : best) one.logprob -= total;
    const float own = logits[static_cast<std::size_t>(chosen)];
    scored.logprob = (own == peak ? 0 : own - peak) - total;
    return scored;
}

}  // namespace weft
