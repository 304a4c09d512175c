// Two numbers that stand for a list of values. They are part of the format of state files: see docs/states.md.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

namespace weft::detail {

/// Knuth's generator, whose top bits are its best.
inline std::uint64_t next_in_pattern(std::uint64_t last) { return last * 6364136223846793005U + 1442695040888963407U; }

/// Some values' sum under a fixed pattern of signs, and their Euclidean norm. It is no hash, because loaders derive
/// some parameters with exp and log, whose last bit differs between machines.
struct sketch {
    double sum = 0, norm = 0;

    /// Values that are not finite count as 0.
    static sketch of(std::span<const float> values) {
        double total = 0, squares = 0;
        std::uint64_t signs = 0;
        for (const double value : values) {
            signs = next_in_pattern(signs);
            if (!std::isfinite(value)) continue;
            total += signs >> 63 != 0 ? -value : value;
            squares += value * value;
        }
        return {total, std::sqrt(squares)};
    }

    [[nodiscard]] bool matches(const sketch& other) const {
        const double slack = 2e-6 * norm;  // some 16 units in the last place of every f32
        return std::abs(sum - other.sum) <= slack && std::abs(norm - other.norm) <= slack;
    }
};

}  // namespace weft::detail
