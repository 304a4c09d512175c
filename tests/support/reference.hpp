// The kernels' maths as plain float64 loops over row-major values.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace weft::test::reference {

using numbers = std::vector<double>;

/// With `centre`, a layer norm; without, an RMS norm.
inline numbers norm(numbers x, const numbers& gain, const numbers& bias, double eps, bool centre) {
    const std::size_t n = gain.size();
    for (std::size_t start = 0; start < x.size(); start += n) {
        double mean = 0;
        double squares = 0;
        for (std::size_t i = 0; centre && i < n; ++i) mean += x[start + i] / static_cast<double>(n);
        for (std::size_t i = 0; i < n; ++i) squares += std::pow(x[start + i] - mean, 2) / static_cast<double>(n);
        for (std::size_t i = 0; i < n; ++i)
            x[start + i] = (x[start + i] - mean) / std::sqrt(squares + eps) * gain[i] + (bias.empty() ? 0 : bias[i]);
    }
    return x;
}

inline numbers rms_norm(const numbers& x, const numbers& gain, double eps) { return norm(x, gain, {}, eps, false); }

inline numbers softmax(numbers x, std::size_t n) {
    for (std::size_t start = 0; start < x.size(); start += n) {
        const double top = *std::max_element(&x[start], &x[start] + n);
        double sum = 0;
        for (std::size_t i = start; i < start + n; ++i) sum += x[i] = std::isinf(top) ? 0 : std::exp(x[i] - top);
        for (std::size_t i = start; sum > 0 && i < start + n; ++i) x[i] /= sum;
    }
    return x;
}

inline numbers linear(const numbers& x, const numbers& w, std::size_t inputs, const numbers& bias = {}) {
    numbers y;
    for (std::size_t token = 0; token < x.size(); token += inputs) {
        for (std::size_t row = 0; row < w.size() / inputs; ++row) {
            double sum = bias.empty() ? 0 : bias[row];
            for (std::size_t i = 0; i < inputs; ++i) sum += x[token + i] * w[row * inputs + i];
            y.push_back(sum);
        }
    }
    return y;
}

/// x is [positions, heads, 2 * frequencies].
/// A head has `size` elements, or with 0 two for each frequency.
inline numbers rope(numbers x, const numbers& positions, const numbers& frequencies, bool interleaved, double scale,
                    std::size_t size = 0) {
    const std::size_t pairs = frequencies.size();
    for (std::size_t start = 0; start < x.size(); start += std::max(size, 2 * pairs)) {
        for (std::size_t i = 0; i < pairs; ++i) {
            const double angle = static_cast<float>(positions[start / (x.size() / positions.size())] * frequencies[i]);
            double& a = x[start + (interleaved ? 2 * i : i)];
            double& b = x[start + (interleaved ? 2 * i + 1 : i + pairs)];
            const double turned = a * std::cos(angle) - b * std::sin(angle);
            b = (a * std::sin(angle) + b * std::cos(angle)) * scale;
            a = turned * scale;
        }
    }
    return x;
}

/// What attention may have besides a window behind it. A sink of -infinity is none.
struct attention_extras {
    std::size_t window_after = 0;
    double soft_cap = 0, sink = -HUGE_VAL;
};

/// One query, at `position`, over keys and values of one head. `mask` is empty or has an entry for each key.
inline numbers attend(const numbers& q, const numbers& k, const numbers& v, long position, bool causal,
                      std::size_t window, double scale, const numbers& mask = {}, const attention_extras& extras = {}) {
    numbers scores = linear(q, k, q.size());
    for (std::size_t key = 0; key < scores.size(); ++key) {
        const long back = position - static_cast<long>(key);
        const bool hidden = (causal && back < 0) || (window > 0 && back >= static_cast<long>(window)) ||
                            (extras.window_after > 0 && -back >= static_cast<long>(extras.window_after));
        double score = scores[key] * scale;
        if (extras.soft_cap != 0) score = extras.soft_cap * std::tanh(score / extras.soft_cap);
        scores[key] = hidden ? -HUGE_VAL : score + (mask.empty() ? 0 : mask[key]);
    }
    numbers out(v.size() / scores.size());
    scores.push_back(extras.sink);
    scores = softmax(scores, scores.size());
    for (std::size_t i = 0; i < v.size(); ++i) out[i % out.size()] += scores[i / out.size()] * v[i];
    return out;
}

inline numbers part(const numbers& all, std::size_t index, std::size_t size) {
    return {all.data() + index * size, all.data() + (index + 1) * size};
}

}  // namespace weft::test::reference
