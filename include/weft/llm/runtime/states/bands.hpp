// Sums that depend on every row of a matrix, for the price of one product. They are part of the format of state files.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/expr/linear.hpp>
#include <weft/llm/runtime/states/sketch.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace weft::detail {

/// Stands for up to 64 neighbouring rows. One sum for a whole embedding would hide a small change to one token.
struct band {
    static constexpr std::size_t rows = 64;

    double sum = 0, slack = 0;

    [[nodiscard]] bool matches(double other_sum) const { return std::abs(sum - other_sum) <= slack; }
};

/// Each matrix's, in the order of their names.
using model_bands = std::map<std::string, std::vector<band>>;

/// `products` are from `probe_rows`.
inline std::vector<band> bands_of(std::span<const float> products) {
    // Builds and devices add a row's terms in different orders, and so differ by a few millionths of the norm. Where a
    // band's terms happen to cancel, its own norm is too small a measure of that.
    constexpr double relative_slack = 1e-4;
    const std::size_t count = divide_up(products.size(), band::rows);
    const double typical = sketch::of(products).norm / std::sqrt(static_cast<double>(std::max<std::size_t>(count, 1)));
    std::vector<band> bands;
    for (std::size_t first = 0; first < products.size(); first += band::rows) {
        const sketch own = sketch::of(products.subspan(first, std::min(band::rows, products.size() - first)));
        bands.push_back({own.sum, relative_slack * std::max(own.norm, typical)});
    }
    return bands;
}

/// The default executor, but with no rounding of activations.
template <class Memory>
struct f32_executor {
    using memory = Memory;

    template <class View, class Node>
    void assign(const View& to, const Node& from) const {
        backend<Memory>::assign(to, from, activation_dtype::float32);
    }
};

/// Some rows of a matrix, on the host.
template <class Memory>
std::vector<float> read_rows(const weight_storage& storage, std::span<const i32> rows) {
    const basic_weights<any_dtype, Memory, dyn, dyn> matrix(storage);
    basic_tensor<i32, Memory, dyn> ids(rows.size());
    Memory::upload(ids.data(), rows.data(), ids.bytes());
    const basic_tensor<f32, Memory, dyn, dyn> found(embedding(ids, matrix));
    std::vector<float> values(found.size());
    Memory::download(values.data(), found.data(), found.bytes());
    return values;
}

/// Each row's product with a fixed pattern of numbers between -1 and 1.
template <class Memory>
std::vector<float> probe_rows(const weight_storage& storage) {
    const basic_weights<any_dtype, Memory, dyn, dyn> matrix(storage);
    std::vector<float> pattern(matrix.columns());
    std::uint64_t bits = 0;
    for (float& value : pattern) {
        bits = next_in_pattern(bits);
        value = static_cast<float>(bits >> 40) * 0x1p-23F - 1;
    }
    basic_tensor<f32, Memory, dyn> input(matrix.columns());
    basic_tensor<f32, Memory, dyn> output(matrix.rows());
    Memory::upload(input.data(), pattern.data(), input.bytes());
    f32_executor<Memory> unrounded;
    output.on(unrounded) = linear(input, matrix);
    std::vector<float> products(matrix.rows());
    Memory::download(products.data(), output.data(), output.bytes());
    return products;
}

}  // namespace weft::detail
