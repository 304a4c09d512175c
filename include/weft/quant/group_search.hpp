// Chooses one group's scale, offset and codes, for a vector of rows at once: one row to a lane.
//
// Every candidate scale is rounded as the block will hold it, and then judged by really rounding the group with it,
// each error fed to the weights that are still to come. So the search minimises the layer's own loss.
#pragma once

#include <weft/cpu/simd/simd.hpp>
#include <weft/quant/block_format.hpp>

#include <array>
#include <cmath>
#include <limits>

namespace weft::detail::inline WEFT_ISA {

/// weight = scale * level - offset
struct lane_grid {
    simd::floats scale, offset;
};

/// With e = value - rounded, the loss is the sum over j of  (C[j][j] e[j] + the sum over k > j of C[j][k] e[k])^2.
struct group_loss {
    const float* factor;  // C, from the group's place on the diagonal
    std::size_t stride;

    [[nodiscard]] float operator()(std::size_t j, std::size_t k) const { return factor[j * stride + k]; }
};

class group_search {
    using floats = simd::floats;
    static constexpr std::size_t at_once = 8;  // candidates in flight, which hide the latency of each one's chain

public:
    explicit group_search(const block_format& format)
        : format_(format), levels_(format.levels), errors_(format.group_size * at_once * simd::lanes) {
        std::sort(levels_.begin(), levels_.end());
        lowest_ = levels_.front();
        highest_ = levels_.back();
        even_ = lowest_ == std::floor(lowest_);
        for (std::size_t code = 0; code < levels_.size(); ++code)
            even_ = even_ && format.levels[code] == lowest_ + static_cast<float>(code);
    }

    /// Whether each group has a scale of its own, and not a whole multiple of its block's.
    [[nodiscard]] bool free_scales() const {
        return format_.groups() == 1 && format_.sub_scales.least == format_.sub_scales.most &&
               format_.sub_offsets.least == format_.sub_offsets.most;
    }

    /// The grid that just covers these values.
    [[nodiscard]] lane_grid covering(std::span<const floats> values) const {
        const auto [least, most] = extremes(values);
        if (!format_.has_offset)
            return {simd::divide(peak(least, most), floats(-lowest_ > highest_ ? lowest_ : highest_)), 0.0F};
        const floats scale = simd::divide(most - least, floats(highest_ - lowest_));
        return {scale, simd::fma(scale, floats(lowest_), -least)};
    }

    /// A block's scale and offset, such that the groups' factors reach the largest of their covering grids.
    [[nodiscard]] lane_grid units(const lane_grid& largest) const {
        const auto unit = [&](floats value, const block_format::factor_range& range) {
            return stored(
                simd::divide(value, floats(static_cast<float>(-range.least > range.most ? range.least : range.most))));
        };
        const bool one_sign = format_.sub_scales.least >= 0;
        return {unit(one_sign ? xsimd::abs(largest.scale) : largest.scale, format_.sub_scales),
                unit(largest.offset, format_.sub_offsets)};
    }

    /// Whichever is farther from 0.
    static floats peak(floats a, floats b) { return xsimd::select(xsimd::abs(a) > xsimd::abs(b), a, b); }

    /// Gives the best factors of `unit` (1 where scales are free), and sets `levels`. A lane whose values are beyond
    /// every grid gets a NaN.
    lane_grid choose(std::span<const floats> values, const group_loss& loss, const lane_grid& unit,
                     std::span<floats> levels) {
        const auto [least, most] = extremes(values);
        const floats unknown(std::numeric_limits<float>::quiet_NaN());
        lane_grid best{unknown, unknown};
        floats least_loss(std::numeric_limits<float>::infinity());
        std::array<lane_grid, at_once> factors;
        for (std::size_t first = 0; first < candidates(); first += at_once) {
            for (std::size_t c = 0; c < at_once; ++c) factors[c] = candidate(first + c, least, most, unit);
            const auto losses = round(values, loss, factors, unit, levels);
            for (std::size_t c = 0; c < at_once; ++c) {
                const auto better = losses[c] < least_loss;
                least_loss = xsimd::select(better, losses[c], least_loss);
                best = {xsimd::select(better, factors[c].scale, best.scale),
                        xsimd::select(better, factors[c].offset, best.offset)};
            }
        }
        factors.fill(best);
        round(values, loss, factors, unit, levels);
        return best;
    }

    [[nodiscard]] std::int32_t code_of(float level) const {
        if (even_) return static_cast<std::int32_t>(level - lowest_);
        const auto& all = format_.levels;
        return static_cast<std::int32_t>(std::find(all.begin(), all.end(), level) - all.begin());
    }

private:
    /// With 8 bits the error is far below that of the activations, and not worth a long search.
    [[nodiscard]] std::size_t candidates() const { return levels_.size() > 64 ? 16 : format_.has_offset ? 192 : 96; }

    static std::array<floats, 2> extremes(std::span<const floats> values) {
        std::array range{values[0], values[0]};
        for (const floats& v : values) range = {xsimd::min(range[0], v), xsimd::max(range[1], v)};
        return range;
    }

    static floats reciprocal(floats x) {
        return xsimd::select(xsimd::abs(x) < floats(std::numeric_limits<float>::min()), floats(0),
                             simd::divide(floats(1), x));
    }

    [[nodiscard]] floats stored(floats scale) const {
        if (!format_.half_scales) return scale;
        std::array<f16, simd::lanes> halves;
        simd::store(halves.data(), scale);
        return simd::load(halves.data());
    }

    [[nodiscard]] floats factor(floats value, floats unit, const block_format::factor_range& range) const {
        if (free_scales()) return stored(value);
        return simd::round_within(value * reciprocal(unit), static_cast<float>(range.least),
                                  static_cast<float>(range.most));
    }

    /// Candidates clip or overshoot the group's extremes by amounts that are spread evenly, as multiples of an
    /// irrational number are. The first does neither.
    [[nodiscard]] lane_grid candidate(std::size_t index, floats least, floats most, const lane_grid& unit) const {
        const auto spread = [](std::size_t i, double step, double from, double to) {
            const double turns = static_cast<double>(i) * step + from / (from - to);
            return static_cast<float>(from + (turns - std::floor(turns)) * (to - from));
        };
        const auto steps = static_cast<float>(levels_.size() - 1);
        if (!format_.has_offset) {
            // The peak may lie at either end, since a scale may be negative.
            const float end = index % 2 == 0 || lowest_ >= 0 ? highest_ : lowest_;
            const float stretch = 1 + spread(index / 2, 0.6180339887, -0.5, 1) * std::min(0.45F, 3.6F / steps);
            return {factor(simd::divide(peak(least, most), floats(end * stretch)), unit.scale, format_.sub_scales),
                    0.0F};
        }
        const floats step = simd::divide(most - least, floats(std::max(steps, 5.0F)));
        const floats low = simd::fma(step, floats(spread(index, 0.7548776662, -0.5, 1.1)), least);
        const floats high = simd::fma(step, floats(-spread(index, 0.5698402910, -0.5, 1.1)), most);
        const floats offset = factor(simd::fma(high - low, floats(lowest_ / (highest_ - lowest_)), -low), unit.offset,
                                     format_.sub_offsets);
        return {factor(simd::divide(simd::fma(offset, unit.offset, high), floats(highest_)), unit.scale,
                       format_.sub_scales),
                offset};
    }

    [[nodiscard]] WEFT_INLINE floats nearest_level(floats x) const {
        if (even_) return simd::round_within(x, lowest_, highest_);
        floats level(lowest_);
        for (std::size_t i = 1; i < levels_.size(); ++i)
            level = xsimd::select(x + x > floats(levels_[i - 1] + levels_[i]), floats(levels_[i]), level);
        return level;
    }

    /// Rounds from the last value to the first with each candidate, and gives their losses and the last one's levels.
    [[gnu::noinline]] std::array<floats, at_once> round(std::span<const floats> values, const group_loss& loss,
                                                        const std::array<lane_grid, at_once>& factors,
                                                        const lane_grid& unit, std::span<floats> levels) {
        std::array<floats, at_once> scales, offsets, reciprocals, losses, fed;
        for (std::size_t c = 0; c < at_once; ++c) {
            scales[c] = simd::product(factors[c].scale, unit.scale);
            offsets[c] = simd::product(factors[c].offset, unit.offset);
            reciprocals[c] = reciprocal(scales[c]);
            losses[c] = 0.0F;
        }
        const auto error = [all = errors_.data()](std::size_t j, std::size_t c) {
            return all + (j * at_once + c) * simd::lanes;
        };
        for (std::size_t j = values.size(); j-- > 0;) {
            fed.fill(0.0F);
            for (std::size_t k = values.size() - 1; k > j; --k) {
                const floats share(loss(j, k));
                WEFT_UNROLL
                for (std::size_t c = 0; c < at_once; ++c) fed[c] = simd::fma(share, simd::load(error(k, c)), fed[c]);
            }
            const floats own(loss(j, j));
            const floats per_own(1 / loss(j, j));
            WEFT_UNROLL
            for (std::size_t c = 0; c < at_once; ++c) {
                const floats raised = values[j] + offsets[c];
                const floats level = nearest_level(simd::product(simd::fma(fed[c], per_own, raised), reciprocals[c]));
                const floats missed = simd::fma(-scales[c], level, raised);
                const floats cost = simd::fma(own, missed, fed[c]);
                losses[c] = simd::fma(cost, cost, losses[c]);
                simd::store(error(j, c), missed);
                if (c + 1 == at_once) levels[j] = level;
            }
        }
        return losses;
    }

    const block_format& format_;
    std::vector<float> levels_;  // ascending
    float lowest_, highest_;
    bool even_;                  // code c stands for the integer lowest_ + c
    std::vector<float> errors_;  // [weight][candidate][lane]
};

}  // namespace weft::detail::inline WEFT_ISA
