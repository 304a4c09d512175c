// Rounds a matmul's input to bytes, 32 at a time.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>
#include <weft/cpu/simd/simd.hpp>

namespace weft::detail {

/// 32 inputs of one token: input = scale * code. Groups is 2 for weights whose scale changes after 16.
///
/// A dot product that starts from `start` ends as the bits of the float  integer_bias + sum((w - zero_code) * code).
/// One fma with `scale` and `bias` then turns it into the scaled product, with no conversion and no correction for the
/// zero point. That is exact because `scale` has 22 significant bits, which makes `bias` exact. Inputs past 3e33
/// overflow `bias`.
template <std::size_t Groups>
struct int8_slice {
    std::array<std::int8_t, slice_inputs> codes;
    float scale, bias;  // bias = -integer_bias * scale
    std::array<std::int32_t, Groups> start;
    std::array<float, Groups> minus_sum;  // -scale * sum(codes), for weights with an offset
};

/// The same with the codes in 16 bits too, each four in the order 0, 2, 1, 3.
template <std::size_t Groups>
struct int16_slice : int8_slice<Groups> {
    std::array<std::int16_t, slice_inputs> wide_codes;
};

inline namespace WEFT_ISA {

/// Rounds up to simd::lanes whole slices, finding all their scales and sums side by side.
template <std::size_t Groups>
void round_slices(const float* row, std::size_t slices, int zero_code, std::byte* out, std::size_t stride) {
    using namespace simd;
    constexpr std::size_t vectors = slice_inputs / lanes;
    // Magnitudes are compared as integers, so that a NaN wins and reaches the result.
    const auto larger = [](floats a, floats b)
                            WEFT_INLINE_LAMBDA { return from_bits(xsimd::max(bits_of(a), bits_of(b))); };
    std::array<floats, lanes> peaks;
    for (std::size_t s = 0; s < lanes; ++s) {
        const float* slice = row + std::min(s, slices - 1) * slice_inputs;
        peaks[s] = xsimd::abs(load(slice));
        WEFT_UNROLL
        for (std::size_t v = 1; v < vectors; ++v) peaks[s] = larger(peaks[s], xsimd::abs(load(slice + v * lanes)));
    }
    const floats peak = reduce_each(peaks, larger);
    const auto negligible = peak < floats(1e-35F);  // its scale would have no finite reciprocal
    const floats scale = xsimd::select(negligible, floats(0), from_bits(bits_of(divide(peak, floats(127))) & ints(~3)));
    const auto reciprocals = to_array(xsimd::select(negligible, floats(0), divide(floats(1), scale)));

    std::array<std::array<floats, lanes>, Groups> sums;
    for (auto& group : sums) group.fill(floats(0));
    for (std::size_t s = 0; s < slices; ++s) {
        auto& slice = *reinterpret_cast<int8_slice<Groups>*>(out + s * stride);
        WEFT_UNROLL
        for (std::size_t v = 0; v < vectors; ++v) {
            const floats biased =
                fma(load(row + s * slice_inputs + v * lanes), floats(reciprocals[s]), floats(integer_bias));
            store_low_bytes(&slice.codes[v * lanes], bits_of(biased));
            sums[v * Groups / vectors][s] += biased - floats(integer_bias);
        }
    }

    const auto scales = to_array(scale);
    const auto biases = to_array(scale * floats(-integer_bias));
    for (std::size_t group = 0; group < Groups; ++group) {
        const floats total = reduce_each(sums[group], plus);
        const auto starts = to_array(fma(total, floats(static_cast<float>(-zero_code)), floats(integer_bias)));
        const auto minus_sums = to_array(total * -scale);
        for (std::size_t s = 0; s < slices; ++s) {
            auto& slice = *reinterpret_cast<int8_slice<Groups>*>(out + s * stride);
            slice.scale = scales[s];
            slice.bias = biases[s];
            slice.start[group] = std::bit_cast<std::int32_t>(starts[s]);
            slice.minus_sum[group] = minus_sums[s];
        }
    }
}

template <std::size_t Groups>
void pack_int8(const float* row, std::size_t columns, int zero_code, std::byte* out, std::size_t stride) {
    const std::size_t whole = columns / slice_inputs;
    for (std::size_t s = 0; s < whole; s += simd::lanes)
        round_slices<Groups>(row + s * slice_inputs, std::min(simd::lanes, whole - s), zero_code, out + s * stride,
                             stride);
    if (columns % slice_inputs != 0) {
        std::array<float, slice_inputs> padded{};
        std::copy(row + whole * slice_inputs, row + columns, padded.begin());
        round_slices<Groups>(padded.data(), 1, zero_code, out + whole * stride, stride);
    }
}

/// The same for weights whose steps are transposed.
template <std::size_t Groups>
void pack_transposed(const float* row, std::size_t columns, int zero_code, std::byte* out, std::size_t stride) {
    static constexpr auto inputs = [] {
        std::array<std::byte, sizeof(simd::ints)> all{};
        for (std::size_t place = 0; place < all.size(); ++place)
            all[place] = static_cast<std::byte>(transposed_input(place % 16));
        return all;
    }();
    pack_int8<Groups>(row, columns, zero_code, out, stride);
    for (std::size_t i = 0; i < columns; i += 16) {
        std::int8_t* codes = &reinterpret_cast<int8_slice<Groups>*>(out + i / slice_inputs * stride)->codes[i % 32];
        const simd::ints moved =
            simd::look_up_bytes(reinterpret_cast<const std::uint8_t*>(codes), simd::load_words(inputs.data()));
        std::memcpy(codes, &moved, 16);
    }
}

/// Widens what Pack wrote.
template <std::size_t Groups, auto Pack>
void pack_int16(const float* row, std::size_t columns, int zero_code, std::byte* out, std::size_t stride) {
    Pack(row, columns, zero_code, out, stride);
    for (std::size_t s = 0; s * slice_inputs < columns; ++s) {
        auto& slice = *reinterpret_cast<int16_slice<Groups>*>(out + s * stride);
        for (std::size_t i = 0; i < slice_inputs; i += 4) {
            const std::array<std::int16_t, 4> four{slice.codes[i], slice.codes[i + 2], slice.codes[i + 1],
                                                   slice.codes[i + 3]};
            std::copy(four.begin(), four.end(), &slice.wide_codes[i]);
        }
    }
}

}  // namespace WEFT_ISA
}  // namespace weft::detail
