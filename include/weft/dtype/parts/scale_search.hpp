// Least-squares rounding for the formats whose encoding no reference fixes bit for bit: K-quants and IQ4.
#pragma once

#include <weft/dtype/parts/rounding.hpp>

namespace weft::detail {

/// The integer from `lowest` to `highest` that is nearest to `value`.
inline int nearest_integer(float value, int lowest, int highest) {
    return static_cast<int>(std::lrint(std::clamp(value, static_cast<float>(lowest), static_cast<float>(highest))));
}

/// Codes 0 to 2 * middle - 1, which stand for code - middle.
struct even_levels {
    int middle;

    [[nodiscard]] int level(int code) const { return code - middle; }
    [[nodiscard]] int nearest(float value) const { return nearest_integer(value, -middle, middle - 1) + middle; }
};

/// Codes that stand for the entries of an ascending table.
struct table_levels {
    std::span<const std::int8_t> table;

    [[nodiscard]] int level(int code) const { return table[static_cast<std::size_t>(code)]; }
    [[nodiscard]] int nearest(float value) const {
        int code = 0;
        for (std::size_t i = 1; i < table.size(); ++i)
            code += 2 * value > static_cast<float>(table[i - 1] + table[i]) ? 1 : 0;
        return code;
    }
};

/// The scale s with the least squared error for  value = s * level.  It tries placing the peak around the lowest
/// level, on either side of zero, and refits the scale to the codes that each try gives.
template <class Levels>
float search_scale(std::span<const float> values, const Levels& levels) {
    const float peak_at_lowest = signed_peak(values) / static_cast<float>(levels.level(0));
    double best_scale = 0;
    double best_gain = 0;
    for (int step = -10; step <= 10; ++step) {
        for (const float side : {1.0F, -1.0F}) {
            const float reciprocal = reciprocal_or_zero(side * peak_at_lowest * (1 + static_cast<float>(step) / 64));
            double products = 0;
            double squares = 0;
            for (const float value : values) {
                const double level = levels.level(levels.nearest(value * reciprocal));
                products += level * value;
                squares += level * level;
            }
            if (reciprocal != 0 && products * products > best_gain * squares) {
                best_scale = products / squares;
                best_gain = best_scale * products;
            }
        }
    }
    return static_cast<float>(best_scale);
}

struct scale_and_offset {
    float scale = 0, offset = 0;

    [[nodiscard]] int code(float value, int top) const {
        return nearest_integer((value + offset) * reciprocal_or_zero(scale), 0, top);
    }
};

/// The same for  value = scale * code - offset,  with codes 0 to top and an offset that is not negative.
inline scale_and_offset search_scale_and_offset(std::span<const float> values, int top) {
    const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
    const float offset = std::max(0.0F, -*least);
    const auto count = static_cast<double>(values.size());
    scale_and_offset best{std::max(0.0F, *greatest + offset) / static_cast<float>(top), offset};
    double best_error = HUGE_VAL;
    for (int step = -10; step <= 10; ++step) {
        const scale_and_offset tried{(*greatest + offset) / (static_cast<float>(top) + static_cast<float>(step) / 10),
                                     offset};
        double codes = 0, squares = 0, sum = 0, products = 0;
        for (const float value : values) {
            const double code = tried.code(value, top);
            codes += code, squares += code * code, sum += value, products += code * value;
        }
        const double spread = count * squares - codes * codes;
        if (spread <= 0) continue;
        const double fitted_offset = std::max(0.0, (codes * products - squares * sum) / spread);
        const double scale = (products + fitted_offset * codes) / squares;
        // The squared error, less the sum of squared values, which is the same for every try.
        const double error = fitted_offset * (count * fitted_offset + 2 * sum) - scale * scale * squares;
        if (error < best_error)
            best_error = error, best = {static_cast<float>(scale), static_cast<float>(fitted_offset)};
    }
    return best;
}

/// 256 weights, rounded but not yet packed into a format's bits.
struct rounded_block {
    static constexpr std::size_t size = 256;

    f16 scale{}, offset{};
    std::array<int, 16> sub_scales{}, sub_offsets{};
    std::array<int, size> codes{};

    /// For  scale * sub_scale * level,  with sub-scales from -sub_middle to sub_middle - 1.
    template <class Levels>
    rounded_block(std::span<const float, size> values, std::size_t group_size, const Levels& levels, int sub_middle) {
        std::array<float, 16> scales{};
        for (std::size_t g = 0; g < size / group_size; ++g)
            scales[g] = search_scale(values.subspan(g * group_size, group_size), levels);
        scale = signed_peak(scales) / static_cast<float>(-sub_middle);
        for (std::size_t g = 0; g < size / group_size; ++g) {
            sub_scales[g] = nearest_integer(scales[g] * reciprocal_or_zero(scale), -sub_middle, sub_middle - 1);
            const float reciprocal =
                sub_scales[g] == 0 ? 0 : reciprocal_or_zero(scale * static_cast<float>(sub_scales[g]));
            for (std::size_t i = g * group_size; i < (g + 1) * group_size; ++i)
                codes[i] = levels.nearest(values[i] * reciprocal);
        }
    }

    /// For  scale * sub_scale * code - offset * sub_offset,  with codes 0 to top and both factors 0 to sub_top.
    rounded_block(std::span<const float, size> values, std::size_t group_size, int top, int sub_top) {
        std::array<scale_and_offset, 16> fits{};
        scale_and_offset most;
        for (std::size_t g = 0; g < size / group_size; ++g) {
            fits[g] = search_scale_and_offset(values.subspan(g * group_size, group_size), top);
            most = {std::max(most.scale, fits[g].scale), std::max(most.offset, fits[g].offset)};
        }
        scale = most.scale / static_cast<float>(sub_top);
        offset = most.offset / static_cast<float>(sub_top);
        if (!std::isfinite(scale + offset)) return;  // encode() reports it
        for (std::size_t g = 0; g < size / group_size; ++g) {
            sub_scales[g] = nearest_integer(fits[g].scale * reciprocal_or_zero(scale), 0, sub_top);
            sub_offsets[g] = nearest_integer(fits[g].offset * reciprocal_or_zero(offset), 0, sub_top);
            const scale_and_offset kept{scale * static_cast<float>(sub_scales[g]),
                                        offset * static_cast<float>(sub_offsets[g])};
            for (std::size_t i = g * group_size; i < (g + 1) * group_size; ++i) codes[i] = kept.code(values[i], top);
        }
    }
};

}  // namespace weft::detail
