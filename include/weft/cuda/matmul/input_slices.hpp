// 32 inputs of a product as they lie in shared memory, and their products with a slice of weights.
#pragma once

#include <weft/cuda/matmul/grid_panels.hpp>

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): small indices stay in 32 bits on a GPU
namespace weft::detail::cuda {

/// A lane's quarter of a slice.
using eight_inputs = std::array<float, 8>;

/// A slice of inputs, as floats.
struct alignas(16) float_slice {
    std::array<float4, slice_inputs / 4> fours;

    /// Four adjacent lanes store a slice, if there is one. The whole warp must call it.
    static WEFT_DEVICE void store(float_slice* to, const eight_inputs& x) {
        if (to == nullptr) return;
        to->fours[lane() % 4 * 2] = {x[0], x[1], x[2], x[3]};
        to->fours[lane() % 4 * 2 + 1] = {x[4], x[5], x[6], x[7]};
    }

    template <class T>
    static WEFT_DEVICE auto load_weights(const panel_row<T>& row, unsigned slice) {
        return row.values(slice);
    }

    template <class T>
    [[nodiscard]] WEFT_DEVICE float add_product(const std::array<float, slice_inputs>& w, float sum) const {
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < slice_inputs; i += 4) {
            const float4 x = fours[i / 4];
            sum += w[i] * x.x + w[i + 1] * x.y + w[i + 2] * x.z + w[i + 3] * x.w;
        }
        return sum;
    }
};

/// The same, rounded: input = scale * byte.
struct alignas(16) byte_slice {
    std::array<int, slice_inputs / 4> fours;
    std::array<int, 3> sums;  // of the bytes: the first 16, the last 16, and all
    float scale;

    static WEFT_DEVICE void store(byte_slice* to, const eight_inputs& x) {
        // Magnitudes are compared as integers, so that a NaN wins and reaches the result.
        const auto larger = [](float a, float b) {
            return std::bit_cast<float>(::max(std::bit_cast<int>(a), std::bit_cast<int>(b)));
        };
        float peak = 0;
        WEFT_DEVICE_UNROLL
        for (const float value : x) peak = larger(peak, fabsf(value));
        peak = over_warp<4>(peak, larger);
        const float reciprocal = peak < 1e-35F ? 0 : __fdividef(127, peak);  // a smaller peak has no finite one
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
        const auto code = [&](unsigned i) { return std::bit_cast<unsigned>(fmaf(x[i], reciprocal, 12582912.0F)); };
        const auto four = [&](unsigned i) {
            return static_cast<int>(__byte_perm(__byte_perm(code(i), code(i + 1), 0x40),
                                                __byte_perm(code(i + 2), code(i + 3), 0x40), 0x5410));
        };
        const int low = four(0);
        const int high = four(4);
        int half = __dp4a(low, 0x01010101, __dp4a(high, 0x01010101, 0));
        half += __shfl_xor_sync(whole_warp, half, 1);
        const int other = __shfl_xor_sync(whole_warp, half, 2);
        if (to == nullptr) return;
        to->fours[lane() % 4 * 2] = low;
        to->fours[lane() % 4 * 2 + 1] = high;
        if (lane() % 4 > 0) return;
        to->sums = {half, other, half + other};
        to->scale = peak * (1.0F / 127);
    }

    template <class T>
    static WEFT_DEVICE auto load_weights(const panel_row<T>& row, unsigned slice) {
        return row.load(slice);
    }

    template <class T>
    [[nodiscard]] WEFT_DEVICE float add_product(const typename panel_row<T>::slice& w, float sum) const {
        constexpr unsigned groups = panel_row<T>::slice_groups;
        const byte_slice x = *this;  // as three vector loads
        WEFT_DEVICE_UNROLL
        for (unsigned g = 0; g < groups; ++g) {
            const int total = x.sums[groups == 1 ? 2 : g];
            int dot = -panel_row<T>::zero * total;
            WEFT_DEVICE_UNROLL
            for (unsigned j = g * 8 / groups; j < (g + 1) * 8 / groups; ++j)
                dot = __dp4a(static_cast<int>(w.levels[j]), x.fours[j], dot);
            float product = w.scale[g] * static_cast<float>(dot);
            if constexpr (panel_row<T>::has_offset) product -= w.offset[g] * static_cast<float>(total);
            sum += x.scale * product;
        }
        return sum;
    }
};

}  // namespace weft::detail::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
