// Finds the greatest few of each row.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/expr/axes/top_k.hpp>

#include <functional>

namespace weft::detail::inline WEFT_ISA {

/// The keys of a row's greatest, in falling order. `best` is not empty, and no longer than the row.
/// It is a heap of the best so far, and a vector with nothing above the least of them is passed over.
template <class = void>
void greatest_keys(std::span<const float> row, std::span<std::uint64_t> best) {
    const auto key_at = [&](std::size_t i) { return top_k_key(row[i], static_cast<std::uint32_t>(i)); };
    for (std::size_t i = 0; i < best.size(); ++i) best[i] = key_at(i);
    std::make_heap(best.begin(), best.end(), std::greater());
    for (std::size_t first = best.size(); first < row.size(); first += simd::lanes) {
        const std::size_t end = std::min(row.size(), first + simd::lanes);
        const simd::floats least(row[index_in_key(best[0])]);
        if (end - first == simd::lanes && xsimd::all(simd::load(&row[first]) <= least)) continue;
        for (std::size_t i = first; i < end; ++i) {
            if (key_at(i) < best[0]) continue;
            std::pop_heap(best.begin(), best.end(), std::greater());
            best.back() = key_at(i);
            std::push_heap(best.begin(), best.end(), std::greater());
        }
    }
    std::sort_heap(best.begin(), best.end(), std::greater());
}

/// Writes [rows, k] values if T is f32, and otherwise their indices.
template <class T>
void top_k_rows(statement& pass, reader x, std::size_t rows, std::size_t columns, std::size_t k, T* out) {
    constexpr std::size_t cost_of_one = 64;  // of the k, in elements of a plain pass
    const std::size_t keys = pass.reserve(k * sizeof(std::uint64_t) / sizeof(float));
    pass.for_each(rows, columns + cost_of_one * k, [&](std::size_t row, const workspace& work) {
        const std::span values(x.read({row, 0, columns}, work), columns);
        const std::span best(reinterpret_cast<std::uint64_t*>(work.floats + keys), k);
        greatest_keys(values, best);
        for (std::size_t j = 0; j < k; ++j) {
            if constexpr (std::same_as<T, f32>)
                out[row * k + j] = values[index_in_key(best[j])];
            else
                out[row * k + j] = static_cast<T>(index_in_key(best[j]));
        }
    });
}

}  // namespace weft::detail::inline WEFT_ISA
