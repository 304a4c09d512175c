// The primitives for AVX-512, with and without VNNI. portable.hpp says what each one does.
#pragma once

#include <weft/cpu/simd/target.hpp>
#include <weft/dtype/bf16.hpp>
#include <weft/dtype/f16.hpp>

#ifdef WEFT_DETAIL_AVX512
WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

using floats = xsimd::batch<float, xsimd::avx512bw>;
using ints = xsimd::batch<std::int32_t, xsimd::avx512bw>;

inline constexpr bool has_fma = true;
inline constexpr std::size_t tile_panels = 4;
inline constexpr std::size_t float_tile_tokens = 6;  // 6 x 4 accumulators leave 8 registers for loads

WEFT_INLINE floats fma(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
WEFT_INLINE floats at_least(floats bound, floats x) { return _mm512_max_ps(bound, x); }
WEFT_INLINE floats divide(floats a, floats b) { return a / b; }
WEFT_INLINE floats square_root(floats x) { return xsimd::sqrt(x); }

WEFT_INLINE floats round(floats x) { return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT); }
WEFT_INLINE floats floor(floats x) { return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEG_INF); }
WEFT_INLINE floats ceil(floats x) { return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_POS_INF); }

template <class Batch>
WEFT_INLINE Batch opaque(Batch v) {
    asm("" : "+v"(v.data));
    return v;
}

WEFT_INLINE __mmask16 first_lanes(std::size_t count) { return static_cast<__mmask16>((1U << count) - 1); }
WEFT_INLINE floats load_first(const float* from, std::size_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
WEFT_INLINE void store_first(float* to, floats v, std::size_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), v);
}

WEFT_INLINE floats load(const f16* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}
WEFT_INLINE floats load(const bf16* from) {
    const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
    return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
}
WEFT_INLINE floats load(const std::int8_t* from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
WEFT_INLINE ints load_bytes(const std::byte* from) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
template <bool Signed>
WEFT_INLINE floats load_e4m3(const std::byte* from) {
    // As an f16's bits, with the sign twice. The second is cleared, but for a NaN, where adding one flips it.
    const __m256i bits =
        _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))), 7);
    if constexpr (!Signed) return _mm512_cvtph_ps(bits & _mm256_set1_epi16(0x3f80));
    return _mm512_cvtph_ps(bits ^ (_mm256_add_epi16(bits, _mm256_set1_epi16(0x80)) & _mm256_set1_epi16(0x4000)));
}
WEFT_INLINE void store(f16* to, floats v) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT));
}
WEFT_INLINE void store_low_bytes(std::int8_t* to, ints v) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(v));
}

WEFT_INLINE floats zip_low(floats a, floats b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
}
WEFT_INLINE floats zip_high(floats a, floats b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31),
                                  b);
}

WEFT_INLINE ints look_up_bytes(const std::uint8_t* table, ints indices) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))),
                               indices);
}
WEFT_INLINE floats look_up_floats(const float* table, ints indices) {
    return _mm512_permutexvar_ps(indices, _mm512_loadu_ps(table));
}

WEFT_INLINE ints ternary_digits(ints bytes, const std::uint32_t* power) {
    const __m512i p = _mm512_set1_epi32(static_cast<int>(*power));
    const __m512i low = _mm512_maddubs_epi16(_mm512_mullo_epi16(bytes, p), _mm512_set1_epi16(3));
    const __m512i high = _mm512_maddubs_epi16(_mm512_mullo_epi16(_mm512_srli_epi16(bytes, 8), p), _mm512_set1_epi16(3));
    return _mm512_srli_epi16(low, 8) | (high & _mm512_set1_epi16(0x300));
}

WEFT_INLINE ints pair_products(ints w, ints a) { return _mm512_maddubs_epi16(w, a); }
// opaque keeps the adds in a chain; left alone, GCC regroups them and spills.
WEFT_INLINE ints add_pairs(ints a, ints b) { return opaque(ints(_mm512_add_epi16(a, b))); }

WEFT_INLINE ints short_dot(ints a, ints b) { return _mm512_madd_epi16(a, b); }
WEFT_INLINE ints widen_pairs(ints pairs) { return short_dot(pairs, _mm512_set1_epi16(1)); }
WEFT_INLINE ints accumulate(ints sum, ints v) {
    // Through the intrinsic, GCC 12 copies the accumulator at each step.
    asm("vpaddd %1, %0, %0" : "+v"(sum.data) : "v"(v.data));
    return sum;
}
WEFT_INLINE ints high_bytes(ints pairs) { return _mm512_srli_epi16(pairs, 8); }

#ifdef __AVX512VNNI__
inline constexpr bool has_byte_dot = true, byte_dot_is_signed = false;
inline constexpr std::size_t integer_tile_tokens = 6;

WEFT_INLINE ints byte_dot(ints sum, ints w, ints a) {
    // Through the intrinsic, GCC 12 copies the accumulator before and after each step.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.data) : "v"(w.data), "v"(a.data));
    return sum;
}
#else
inline constexpr bool has_byte_dot = false, byte_dot_is_signed = false;
inline constexpr std::size_t integer_tile_tokens = 4;  // products need registers of their own

ints byte_dot(ints sum, ints w, ints a);  // never called
#endif

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
#endif
