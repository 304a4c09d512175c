// The primitives that xsimd lacks, written in xsimd for any CPU. Each instruction set's file gives the same ones.
#pragma once

#include <weft/cpu/simd/target.hpp>
#include <weft/dtype/bf16.hpp>
#include <weft/dtype/f16.hpp>

#include <array>
#include <bit>
#include <cstring>

#if !defined(WEFT_DETAIL_AVX512) && !defined(WEFT_DETAIL_AVX2) && !defined(WEFT_DETAIL_NEON)
namespace weft::detail::inline WEFT_ISA::simd {

#ifdef __x86_64__
using architecture = xsimd::sse2;
#else
using architecture = xsimd::default_arch;
#endif
using floats = xsimd::batch<float, architecture>;
using ints = xsimd::batch<std::int32_t, architecture>;
using shorts = xsimd::batch<std::int16_t, architecture>;

/// The register tile of a matmul: this many panels by this many tokens.
inline constexpr std::size_t tile_panels = 1, float_tile_tokens = 2, integer_tile_tokens = 2;

/// v, but the compiler cannot tell, so it cannot fuse or regroup across this.
template <class Batch>
WEFT_INLINE Batch opaque(Batch v) {
#if defined(__x86_64__)
    asm("" : "+x"(v.data));
#else
    asm("" : "+m"(v.data));
#endif
    return v;
}

/// a * b + c, rounded once if has_fma and twice if not.
inline constexpr bool has_fma = false;
WEFT_INLINE floats fma(floats a, floats b, floats c) { return opaque(a * b) + c; }

/// The greater of the two; a NaN in x stays.
WEFT_INLINE floats at_least(floats bound, floats x) { return xsimd::select(x < bound, bound, x); }

WEFT_INLINE floats divide(floats a, floats b) { return a / b; }
WEFT_INLINE floats square_root(floats x) { return xsimd::sqrt(x); }

/// The nearest integer, with ties to even; the one at or below x; the one at or above it. A zero has x's sign.
WEFT_INLINE floats round(floats x) {
    const floats whole(0x1p23F);  // floats from here up have no fraction
    const floats size = xsimd::abs(x);
    return xsimd::select(size < whole, (size + whole) - whole, size) | (x ^ size);
}
WEFT_INLINE floats floor(floats x) {
    const floats nearest = simd::round(x);
    return nearest - xsimd::select(nearest > x, floats(1), floats(0));
}
WEFT_INLINE floats ceil(floats x) { return simd::floor(x ^ floats(-0.0F)) ^ floats(-0.0F); }

/// A vector whose lane i is lane(i).
template <class Batch, class Lane>
WEFT_INLINE Batch by_lane(Lane lane) {
    std::array<typename Batch::value_type, Batch::size> values;
    for (std::size_t i = 0; i < Batch::size; ++i) values[i] = lane(i);
    return Batch::load_unaligned(values.data());
}

/// The first `count` lanes, fewer than all; the others load as zero, and their memory is not touched.
WEFT_INLINE floats load_first(const float* from, std::size_t count) {
    return by_lane<floats>([&](std::size_t i) { return i < count ? from[i] : 0.0F; });
}
WEFT_INLINE void store_first(float* to, floats v, std::size_t count) { std::memcpy(to, &v, count * sizeof(float)); }

/// A whole vector, converted. No alignment is needed.
WEFT_INLINE floats load(const f16* from) {
    const ints bits = by_lane<ints>([&](std::size_t i) { return from[i].bits; });
    const ints rest = bits & ints(0x7fff);
    const ints bias_gap((127 - 15) << 23);
    const ints normal = (rest << 13) + xsimd::select(rest > ints(0x7bff), bias_gap + bias_gap, bias_gap);
    const auto subnormal = std::bit_cast<ints>(xsimd::to_float(rest) * floats(0x1p-24F));
    return std::bit_cast<floats>(xsimd::select(rest < ints(0x400), subnormal, normal) | (bits ^ rest) << 16);
}
WEFT_INLINE floats load(const bf16* from) {
    return by_lane<floats>([&](std::size_t i) { return float{from[i]}; });
}
WEFT_INLINE floats load(const std::int8_t* from) {
    return xsimd::to_float(by_lane<ints>([&](std::size_t i) { return from[i]; }));
}
/// An unsigned byte for each lane.
WEFT_INLINE ints load_bytes(const std::byte* from) {
    return by_lane<ints>([&](std::size_t i) { return std::to_integer<std::int32_t>(from[i]); });
}
/// An f8_e4m3 for each lane, divided by 256. Unless Signed, the top bit is ignored, and 0x7f is a number like the rest.
template <bool Signed>
WEFT_INLINE floats load_e4m3(const std::byte* from) {
    const ints bits = load_bytes(from);
    const ints rest = bits & ints(0x7f);
    const auto subnormal = std::bit_cast<ints>(xsimd::to_float(rest) * floats(0x1p-17F));
    const ints size = xsimd::select(rest < ints(8), subnormal, (rest << 20) + ints((127 - 15) << 23));
    if constexpr (!Signed) return std::bit_cast<floats>(size);
    return std::bit_cast<floats>(xsimd::select(rest == ints(0x7f), ints(0x7fc00000), size) | (bits ^ rest) << 24);
}
WEFT_INLINE void store(f16* to, floats v) {
    const auto values = std::bit_cast<std::array<float, floats::size>>(v);
    for (std::size_t i = 0; i < floats::size; ++i) to[i] = values[i];
}
WEFT_INLINE void store_low_bytes(std::int8_t* to, ints v) {
    const auto values = std::bit_cast<std::array<std::int32_t, ints::size>>(v);
    for (std::size_t i = 0; i < ints::size; ++i) to[i] = static_cast<std::int8_t>(values[i]);
}

/// a0 b0 a1 b1 ... from the lower or upper halves of the whole vectors.
WEFT_INLINE floats zip_low(floats a, floats b) { return xsimd::zip_lo(a, b); }
WEFT_INLINE floats zip_high(floats a, floats b) { return xsimd::zip_hi(a, b); }

/// table[index] for each byte, or for each lane. Tables have 16 entries.
WEFT_INLINE ints look_up_bytes(const std::uint8_t* table, ints indices) {
    auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof(ints)>>(indices);
    for (std::uint8_t& byte : bytes) byte = table[byte];
    return std::bit_cast<ints>(bytes);
}
WEFT_INLINE floats look_up_floats(const float* table, ints indices) {
    const auto lanes = std::bit_cast<std::array<std::int32_t, ints::size>>(indices);
    return by_lane<floats>([&](std::size_t i) { return table[lanes[i]]; });
}

/// (byte * p % 256) * 3 / 256 for each byte, where both halves of *power are p, which is at most 81.
WEFT_INLINE ints ternary_digits(ints bytes, const std::uint32_t* power) {
    const ints even(0x00ff00ff);
    const auto tripled = [&](ints low) {
        const shorts p(static_cast<std::int16_t>(*power & 0xff));
        const ints rest = std::bit_cast<ints>(std::bit_cast<shorts>(low & even) * p) & even;
        return rest + rest + rest;
    };
    return (tripled(bytes) >> 8 & even) | (tripled(bytes >> 8) & ~even);
}

/// Multiplies unsigned bytes by signed ones and adds neighbours, giving two 16-bit sums a lane. They must fit.
WEFT_INLINE ints pair_products(ints w, ints a) {
    const auto wide = std::bit_cast<shorts>(a);
    const ints low_bytes(0x00ff00ff);
    return std::bit_cast<ints>(std::bit_cast<shorts>(w & low_bytes) * (wide << 8 >> 8) +
                               std::bit_cast<shorts>(w >> 8 & low_bytes) * (wide >> 8));
}
WEFT_INLINE ints add_pairs(ints a, ints b) {
    return std::bit_cast<ints>(std::bit_cast<shorts>(a) + std::bit_cast<shorts>(b));
}
/// Each lane's two 16-bit sums added.
WEFT_INLINE ints widen_pairs(ints pairs) { return (pairs << 16 >> 16) + (pairs >> 16); }
/// Each 16-bit number's high byte, unsigned.
WEFT_INLINE ints high_bytes(ints pairs) { return pairs >> 8 & ints(0x00ff00ff); }

/// The sum of each lane's two products of signed 16-bit numbers.
WEFT_INLINE ints short_dot(ints a, ints b) {
#ifdef __x86_64__
    return _mm_madd_epi16(a, b);
#else
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

/// sum + v, modulo 2^32, in the sum's own register.
WEFT_INLINE ints accumulate(ints sum, ints v) {
    using words = xsimd::batch<std::uint32_t, architecture>;
    return std::bit_cast<ints>(std::bit_cast<words>(sum) + std::bit_cast<words>(v));
}

/// Adds each lane's four unsigned by signed products to a 32-bit sum. It is defined only if has_byte_dot.
/// If byte_dot_is_signed, both sides are signed.
inline constexpr bool has_byte_dot = false, byte_dot_is_signed = false;
ints byte_dot(ints sum, ints w, ints a);

}  // namespace weft::detail::inline WEFT_ISA::simd
#endif
