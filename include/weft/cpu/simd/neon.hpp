// The primitives for 64-bit Arm, with and without dotprod. portable.hpp says what each one does.
#pragma once

#include <weft/cpu/simd/target.hpp>
#include <weft/dtype/bf16.hpp>
#include <weft/dtype/f16.hpp>

#include <cstring>

#ifdef WEFT_DETAIL_NEON
namespace weft::detail::inline WEFT_ISA::simd {

using floats = xsimd::batch<float, xsimd::neon64>;
using ints = xsimd::batch<std::int32_t, xsimd::neon64>;

inline constexpr bool has_fma = true;
inline constexpr std::size_t tile_panels = 1;        // four vectors
inline constexpr std::size_t float_tile_tokens = 6;  // 6 x 4 accumulators leave 8 registers for loads

WEFT_INLINE floats fma(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
WEFT_INLINE floats at_least(floats bound, floats x) { return vmaxq_f32(bound, x); }
WEFT_INLINE floats divide(floats a, floats b) { return vdivq_f32(a, b); }  // xsimd 8's is an estimate
WEFT_INLINE floats square_root(floats x) { return vsqrtq_f32(x); }  // xsimd 8's is an estimate, and NaN at infinity

WEFT_INLINE floats round(floats x) { return vrndnq_f32(x); }
WEFT_INLINE floats floor(floats x) { return vrndmq_f32(x); }
WEFT_INLINE floats ceil(floats x) { return vrndpq_f32(x); }

template <class Batch>
WEFT_INLINE Batch opaque(Batch v) {
    asm("" : "+w"(v.data));
    return v;
}

WEFT_INLINE floats load_first(const float* from, std::size_t count) {
    return float32x4_t{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
WEFT_INLINE void store_first(float* to, floats v, std::size_t count) {
    vst1q_lane_f32(to, v, 0);
    if (count > 1) vst1q_lane_f32(to + 1, v, 1);
    if (count > 2) vst1q_lane_f32(to + 2, v, 2);
}

WEFT_INLINE floats load(const f16* from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits))); }
WEFT_INLINE floats load(const bf16* from) { return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16)); }
WEFT_INLINE floats load(const std::int8_t* from) {
    std::uint32_t four = 0;
    std::memcpy(&four, from, sizeof four);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four)))));
}
WEFT_INLINE ints load_bytes(const std::byte* from) {
    std::uint32_t four = 0;
    std::memcpy(&four, from, sizeof four);
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four)))));
}
template <bool Signed>
WEFT_INLINE floats load_e4m3(const std::byte* from) {
    std::uint32_t four = 0;
    std::memcpy(&four, from, sizeof four);
    // As an f16's bits, with the sign twice. The second is cleared, but for a NaN, where adding one flips it.
    const uint16x4_t bits = vreinterpret_u16_s16(vget_low_s16(vshll_n_s8(vcreate_s8(four), 7)));
    if constexpr (!Signed) return vcvt_f32_f16(vreinterpret_f16_u16(bits & vdup_n_u16(0x3f80)));
    return vcvt_f32_f16(vreinterpret_f16_u16(bits ^ ((bits + vdup_n_u16(0x80)) & vdup_n_u16(0x4000))));
}
WEFT_INLINE void store(f16* to, floats v) { vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(v))); }
WEFT_INLINE void store_low_bytes(std::int8_t* to, ints v) {
    const int16x4_t halves = vmovn_s32(v);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    std::memcpy(to, &bytes, 4);
}

WEFT_INLINE floats zip_low(floats a, floats b) { return vzip1q_f32(a, b); }
WEFT_INLINE floats zip_high(floats a, floats b) { return vzip2q_f32(a, b); }

WEFT_INLINE ints look_up_bytes(const std::uint8_t* table, ints indices) {
    return vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_s32(indices)));
}
WEFT_INLINE floats look_up_floats(const float* table, ints indices) {
    const int32x4_t bytes = vmlaq_n_s32(vdupq_n_s32(0x03020100), indices, 0x04040404);
    return vreinterpretq_f32_u8(
        vqtbl4q_u8(vld1q_u8_x4(reinterpret_cast<const std::uint8_t*>(table)), vreinterpretq_u8_s32(bytes)));
}

WEFT_INLINE ints ternary_digits(ints bytes, const std::uint32_t* power) {
    const uint8x16_t rest = vmulq_u8(vreinterpretq_u8_s32(bytes), vdupq_n_u8(static_cast<std::uint8_t>(*power)));
    return vreinterpretq_s32_u8(vshrq_n_u8(vcgtq_u8(rest, vdupq_n_u8(85)), 7) - vcgtq_u8(rest, vdupq_n_u8(170)));
}

// Arm multiplies signed bytes by signed bytes. Codes that reach pair_products are under 128, so that is the same.
WEFT_INLINE ints pair_products(ints w, ints a) {
    const int8x16_t codes = vreinterpretq_s8_s32(w);
    const int8x16_t inputs = vreinterpretq_s8_s32(a);
    return vreinterpretq_s32_s16(
        vpaddq_s16(vmull_s8(vget_low_s8(codes), vget_low_s8(inputs)), vmull_high_s8(codes, inputs)));
}
WEFT_INLINE ints add_pairs(ints a, ints b) {
    return vreinterpretq_s32_s16(vaddq_s16(vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b)));
}
WEFT_INLINE ints widen_pairs(ints pairs) { return vpaddlq_s16(vreinterpretq_s16_s32(pairs)); }

WEFT_INLINE ints short_dot(ints a, ints b) {
    const int16x8_t left = vreinterpretq_s16_s32(a);
    const int16x8_t right = vreinterpretq_s16_s32(b);
    return vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
}
WEFT_INLINE ints high_bytes(ints pairs) { return vreinterpretq_s32_u16(vshrq_n_u16(vreinterpretq_u16_s32(pairs), 8)); }

WEFT_INLINE ints accumulate(ints sum, ints v) {
    return vreinterpretq_s32_u32(vaddq_u32(vreinterpretq_u32_s32(sum), vreinterpretq_u32_s32(v)));
}

#ifdef __ARM_FEATURE_DOTPROD
inline constexpr bool has_byte_dot = true, byte_dot_is_signed = true;
inline constexpr std::size_t integer_tile_tokens = 6;

WEFT_INLINE ints byte_dot(ints sum, ints w, ints a) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(w), vreinterpretq_s8_s32(a));
}
#else
inline constexpr bool has_byte_dot = false, byte_dot_is_signed = false;
inline constexpr std::size_t integer_tile_tokens = 4;  // products need registers of their own

ints byte_dot(ints sum, ints w, ints a);  // never called
#endif

}  // namespace weft::detail::inline WEFT_ISA::simd
#endif
