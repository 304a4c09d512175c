// RWKV's recurrences as plain float64 loops, and inputs for them.
#pragma once

#include <support/values.hpp>

#include <numeric>

namespace weft::test::wkv_reference {

using numbers = std::vector<double>;
using matrix = tensor<f32, dyn, dyn>;
using cube = tensor<f32, dyn, dyn, dyn>;

/// Every input of the three recurrences, as [tokens, heads, size], each in its usual range.
struct inputs {
    inputs(std::size_t tokens, std::size_t heads, std::size_t size)
        : r(normal(1, tokens, heads, size)),
          k(normal(2, tokens, heads, size)),
          v(normal(3, tokens, heads, size)),
          w(normal(4, tokens, heads, size)),
          kappa(normal(5, tokens, heads, size)),
          a(normal(6, tokens, heads, size)),
          u(normal(7, heads, size)) {
        for (std::size_t first = 0; first < r.size(); first += size) {
            const std::span key(kappa.data() + first, size);
            const float length = std::sqrt(std::inner_product(key.begin(), key.end(), key.begin(), 0.0F));
            for (std::size_t i = first; i < first + size; ++i) {
                r.data()[i] /= std::sqrt(static_cast<float>(size));
                kappa.data()[i] /= length;
                for (float* rate : {w.data() + i, a.data() + i}) *rate = 1 / (1 + std::exp(-*rate));
            }
        }
    }
    cube r, k, v, w, kappa, a;
    matrix u;
};

/// The weighted mean that defines version 4, with no recurrence. float64 holds exp(k) for any key used here.
inline numbers plain_wkv4(const matrix& k, const matrix& v, const tensor<f32, dyn>& w, const tensor<f32, dyn>& u) {
    numbers y;
    for (std::size_t t = 0; t < k.extent(0); ++t) {
        for (std::size_t c = 0; c < k.extent(1); ++c) {
            double total = 0;
            double weights = 0;
            for (std::size_t s = 0; s <= t; ++s) {
                const double weight = std::exp(k(s, c) + (s == t ? u(c) : static_cast<double>(t - 1 - s) * w(c)));
                total += weight * v(s, c);
                weights += weight;
            }
            y.push_back(total / weights);
        }
    }
    return y;
}

inline numbers plain_wkv6(const inputs& x, numbers& state) {
    const auto [tokens, heads, n] = x.r.shape();
    numbers y(x.r.size());
    for (std::size_t t = 0; t < tokens; ++t) {
        for (std::size_t at = 0; at < state.size(); ++at) {
            const auto [h, i, j] = shape<3>{at / n / n, at / n % n, at % n};
            const double kv = double{x.k(t, h, i)} * x.v(t, h, j);
            y[(t * heads + h) * n + j] += x.r(t, h, i) * (x.u(h, i) * kv + state[at]);
            state[at] = x.w(t, h, i) * state[at] + kv;
        }
    }
    return y;
}

inline numbers plain_wkv7(const inputs& x, numbers& state) {
    const auto [tokens, heads, n] = x.r.shape();
    numbers y(x.r.size());
    for (std::size_t at = 0; at < y.size(); ++at) {
        const auto [t, h, i] = shape<3>{at / n / heads, at / n % heads, at % n};
        double* row = &state[(h * n + i) * n];
        double stored = 0;
        for (std::size_t j = 0; j < n; ++j) stored += row[j] * x.kappa(t, h, j);
        for (std::size_t j = 0; j < n; ++j) {
            row[j] =
                row[j] * x.w(t, h, j) - stored * x.kappa(t, h, j) * x.a(t, h, j) + double{x.v(t, h, i)} * x.k(t, h, j);
            y[at] += row[j] * x.r(t, h, j);
        }
    }
    return y;
}

}  // namespace weft::test::wkv_reference
