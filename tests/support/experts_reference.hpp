// top_k and the routed product as plain float64 loops, and choices to test them with.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/tensor/tensor.hpp>

#include <support/reference.hpp>

#include <numeric>

namespace weft::test {

/// Expert 0 is in every row, and the last in none. Some rows have an expert twice.
inline tensor<i32, dyn, dyn> uneven_choices(std::size_t rows, std::size_t k, std::size_t experts) {
    tensor<i32, dyn, dyn> choices(rows, k);
    for (std::size_t row = 0; row < rows; ++row)
        for (std::size_t j = 0; j < k; ++j)
            choices(row, j) = static_cast<i32>(j == row % k ? 0 : (row * row + 3 * j + 1) % 11 % (experts - 1));
    return choices;
}

namespace reference {

/// For each row of n, the places of its k greatest.
inline numbers top_k_indices(const numbers& x, std::size_t n, std::size_t k) {
    numbers all;
    for (std::size_t start = 0; start < x.size(); start += n) {
        std::vector<std::size_t> order(n);
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
            return !std::isnan(x[start + b]) && (std::isnan(x[start + a]) || x[start + a] > x[start + b]);
        });
        for (std::size_t j = 0; j < k; ++j) all.push_back(static_cast<double>(order[j]));
    }
    return all;
}

/// x has a row for each row of choices, or for each choice. Each expert's matrix is [outputs, inputs].
inline numbers routed_linear(const numbers& x, const numbers& choices, const std::vector<numbers>& experts,
                             std::size_t inputs) {
    const std::size_t sharing = choices.size() / (x.size() / inputs);
    numbers all;
    for (std::size_t pick = 0; pick < choices.size(); ++pick) {
        const numbers y =
            linear(part(x, pick / sharing, inputs), experts[static_cast<std::size_t>(choices[pick])], inputs);
        all.insert(all.end(), y.begin(), y.end());
    }
    return all;
}

}  // namespace reference
}  // namespace weft::test
