// The operations of the nesting test in float64, on row-major values.
#pragma once

#include <support/reference.hpp>
#include <weft/weft.hpp>

namespace weft::test::nesting {

using detail::element_count;
using detail::with_last;
using reference::numbers;
using extents = std::span<const std::size_t>;

template <class F>
numbers table_of(std::size_t count, const F& f) {
    numbers all(count);
    for (std::size_t i = 0; i < count; ++i) all[i] = f(i);
    return all;
}

inline double peak_of(const numbers& x) {
    double peak = 0;
    for (const double value : x) peak = std::max(peak, std::abs(value));
    return peak;
}

inline numbers stretched(const numbers& x, extents from, extents to) {
    if (detail::same_shape(from, to)) return x;
    return table_of(element_count(to), [&](std::size_t i) {
        std::size_t at = 0;
        std::size_t stride = 1;
        for (std::size_t back = 0; back < from.size(); ++back) {
            const std::size_t own = from[from.size() - 1 - back];
            const std::size_t whole = to[to.size() - 1 - back];
            at += i % whole % own * stride;
            stride *= own;
            i /= whole;
        }
        return x[at];
    });
}

/// Over the middle axis of [outer, length, inner]. `kind` counts through sum, mean, max and min.
inline numbers reduced(const numbers& x, std::size_t length, std::size_t inner, std::size_t kind) {
    return table_of(x.size() / length, [&](std::size_t i) {
        const double* first = &x[i / inner * length * inner + i % inner];
        double result = *first;
        for (std::size_t j = 1; j < length; ++j) {
            const double next = first[j * inner];
            result = kind < 2 ? result + next : kind == 2 ? std::max(result, next) : std::min(result, next);
        }
        return kind == 1 ? result / static_cast<double>(length) : result;
    });
}

/// [batches, m, k] times [batches, k, n]
inline numbers multiplied(const numbers& a, const numbers& b, std::size_t m, std::size_t k, std::size_t n) {
    return table_of(a.size() / k * n, [&](std::size_t i) {
        double sum = 0;
        for (std::size_t j = 0; j < k; ++j) sum += a[i / n * k + j] * b[(i / n / m * k + j) * n + i % n];
        return sum;
    });
}

/// The 3 x 3 window around element i of [planes, height, width], with `outside` beyond the edges.
inline numbers window_at(const numbers& x, std::size_t i, std::size_t height, std::size_t width, double outside) {
    return table_of(9, [&](std::size_t j) {
        const std::size_t row = i / width % height + j / 3 - 1;
        const std::size_t column = i % width + j % 3 - 1;
        return row < height && column < width ? x[(i / width / height * height + row) * width + column] : outside;
    });
}

/// With 3 x 3 filters and a padding of 1.
inline numbers convolved(const numbers& x, const numbers& filters, const shape<4>& sizes) {
    const std::size_t plane = sizes[2] * sizes[3];
    const std::size_t inputs = filters.size() / 9 / sizes[1];
    return table_of(element_count(sizes), [&](std::size_t i) {
        double sum = 0;
        for (std::size_t c = 0; c < inputs; ++c) {
            const std::size_t at = (i / plane / sizes[1] * inputs + c) * plane + i % plane;
            const numbers window = window_at(x, at, sizes[2], sizes[3], 0);
            for (std::size_t j = 0; j < 9; ++j) sum += window[j] * filters[(i / plane % sizes[1] * inputs + c) * 9 + j];
        }
        return sum;
    });
}

// With scales that are powers of two, float64 rounds each code as f32 does.
inline constexpr quantization sixteenths{1.0F / 16, 4};

inline numbers on_grid(const numbers& x) {
    return table_of(x.size(), [&](std::size_t i) { return std::clamp(std::nearbyint(x[i] * 16), -132.0, 123.0) / 16; });
}

inline double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// Replaces each line along one axis of a matrix by f(line), which has `length` values.
template <class F>
numbers along(const numbers& x, const shape<2>& sizes, std::size_t axis, std::size_t length, const F& f) {
    const std::size_t lines = sizes[1 - axis];
    numbers all(lines * length);
    for (std::size_t i = 0; i < lines; ++i) {
        const numbers line =
            f(table_of(sizes[axis], [&](std::size_t j) { return x[axis == 0 ? j * lines + i : i * sizes[1] + j]; }));
        for (std::size_t j = 0; j < length; ++j) all[axis == 0 ? j * lines + i : i * length + j] = line.at(j);
    }
    return all;
}

/// The stable order of the values, from the least or from the greatest.
inline numbers order_of(const numbers& x, bool descending) {
    numbers order = table_of(x.size(), [](std::size_t i) { return static_cast<double>(i); });
    std::stable_sort(order.begin(), order.end(), [&](double i, double j) {
        const double difference = x[static_cast<std::size_t>(i)] - x[static_cast<std::size_t>(j)];
        return descending ? difference > 0 : difference < 0;
    });
    return order;
}

inline numbers picked(const numbers& x, const numbers& indices) {
    return table_of(indices.size(), [&](std::size_t i) { return x[static_cast<std::size_t>(indices[i])]; });
}

template <class F>
double sum_of(const numbers& x, const F& f) {
    double total = 0;
    for (const double value : x) total += f(value);
    return total;
}

inline double variance_of(const numbers& x) {
    const auto count = static_cast<double>(x.size());
    const double middle = sum_of(x, [](double v) { return v; }) / count;
    return sum_of(x, [&](double v) { return (v - middle) * (v - middle); }) / count;
}

inline double log_sum_exp(const numbers& x) {
    return std::log(sum_of(x, [](double v) { return std::exp(v); }));
}

}  // namespace weft::test::nesting
