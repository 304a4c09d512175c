// The primitives for AVX2 with FMA and F16C, with and without VNNI. portable.hpp says what each one does.
#pragma once

#include <weft/cpu/simd/target.hpp>
#include <weft/dtype/bf16.hpp>
#include <weft/dtype/f16.hpp>

#ifdef WEFT_DETAIL_AVX2
namespace weft::detail::inline WEFT_ISA::simd {

using floats = xsimd::batch<float, xsimd::fma3<xsimd::avx2>>;
using ints = xsimd::batch<std::int32_t, xsimd::fma3<xsimd::avx2>>;

inline constexpr bool has_fma = true;
inline constexpr std::size_t tile_panels = 1;        // two vectors
inline constexpr std::size_t float_tile_tokens = 6;  // 6 x 2 accumulators leave 4 registers for loads

WEFT_INLINE floats fma(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
WEFT_INLINE floats at_least(floats bound, floats x) { return _mm256_max_ps(bound, x); }
WEFT_INLINE floats divide(floats a, floats b) { return a / b; }
WEFT_INLINE floats square_root(floats x) { return xsimd::sqrt(x); }

WEFT_INLINE floats round(floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
WEFT_INLINE floats floor(floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF); }
WEFT_INLINE floats ceil(floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF); }

template <class Batch>
WEFT_INLINE Batch opaque(Batch v) {
    asm("" : "+x"(v.data));
    return v;
}

WEFT_INLINE __m256i first_lanes(std::size_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
WEFT_INLINE floats load_first(const float* from, std::size_t count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}
WEFT_INLINE void store_first(float* to, floats v, std::size_t count) { _mm256_maskstore_ps(to, first_lanes(count), v); }

WEFT_INLINE floats load(const f16* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
WEFT_INLINE floats load(const bf16* from) {
    const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}
WEFT_INLINE floats load(const std::int8_t* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}
WEFT_INLINE ints load_bytes(const std::byte* from) { return _mm256_cvtepu8_epi32(_mm_loadu_si64(from)); }
template <bool Signed>
WEFT_INLINE floats load_e4m3(const std::byte* from) {
    // As an f16's bits, with the sign twice. The second is cleared, but for a NaN, where adding one flips it.
    const __m128i bits = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(from)), 7);
    if constexpr (!Signed) return _mm256_cvtph_ps(bits & _mm_set1_epi16(0x3f80));
    return _mm256_cvtph_ps(bits ^ (_mm_add_epi16(bits, _mm_set1_epi16(0x80)) & _mm_set1_epi16(0x4000)));
}
WEFT_INLINE void store(f16* to, floats v) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
WEFT_INLINE void store_low_bytes(std::int8_t* to, ints v) {
    const __m256i halves = _mm256_shuffle_epi8(v, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

WEFT_INLINE floats zip_low(floats a, floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
WEFT_INLINE floats zip_high(floats a, floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

WEFT_INLINE ints look_up_bytes(const std::uint8_t* table, ints indices) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))),
                               indices);
}
WEFT_INLINE floats look_up_floats(const float* table, ints indices) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), indices),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), indices),
                            _mm256_castsi256_ps(_mm256_slli_epi32(indices, 28)));
}

WEFT_INLINE ints ternary_digits(ints bytes, const std::uint32_t* power) {
    const __m256i p = _mm256_set1_epi32(static_cast<int>(*power));
    const __m256i low = _mm256_maddubs_epi16(_mm256_mullo_epi16(bytes, p), _mm256_set1_epi16(3));
    const __m256i high = _mm256_maddubs_epi16(_mm256_mullo_epi16(_mm256_srli_epi16(bytes, 8), p), _mm256_set1_epi16(3));
    return _mm256_srli_epi16(low, 8) | (high & _mm256_set1_epi16(0x300));
}

WEFT_INLINE ints pair_products(ints w, ints a) { return _mm256_maddubs_epi16(w, a); }
// opaque keeps the adds in a chain; left alone, GCC regroups them and spills.
WEFT_INLINE ints add_pairs(ints a, ints b) { return opaque(ints(_mm256_add_epi16(a, b))); }

WEFT_INLINE ints short_dot(ints a, ints b) { return _mm256_madd_epi16(a, b); }
WEFT_INLINE ints widen_pairs(ints pairs) { return short_dot(pairs, _mm256_set1_epi16(1)); }
WEFT_INLINE ints accumulate(ints sum, ints v) {
    // Through the intrinsic, GCC 12 copies the accumulator at each step.
    asm("vpaddd %1, %0, %0" : "+x"(sum.data) : "x"(v.data));
    return sum;
}
WEFT_INLINE ints high_bytes(ints pairs) { return _mm256_srli_epi16(pairs, 8); }

#ifdef __AVXVNNI__
inline constexpr bool has_byte_dot = true, byte_dot_is_signed = false;
inline constexpr std::size_t integer_tile_tokens = 6;

WEFT_INLINE ints byte_dot(ints sum, ints w, ints a) { return _mm256_dpbusd_avx_epi32(sum, w, a); }
#else
inline constexpr bool has_byte_dot = false, byte_dot_is_signed = false;
inline constexpr std::size_t integer_tile_tokens = 4;  // products need registers of their own

ints byte_dot(ints sum, ints w, ints a);  // never called
#endif

}  // namespace weft::detail::inline WEFT_ISA::simd
#endif
