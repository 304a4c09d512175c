// The 64-bit products of 32-bit lanes, which xsimd lacks.
#pragma once

#include <weft/cpu/simd/integers.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

/// 0, 1, 2, ...
WEFT_INLINE unsigned_ints lane_numbers() {
    static constexpr std::array<std::uint32_t, 16> numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return unsigned_ints::load_unaligned(numbers.data());
}

/// The upper and lower halves of each lane's a * b.
WEFT_INLINE void multiply_wide(unsigned_ints a, std::uint32_t b, unsigned_ints& high, unsigned_ints& low) {
#if defined(WEFT_DETAIL_AVX512)
    const __m512i even = _mm512_mul_epu32(a, unsigned_ints(b));
    const __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64(a, 32), unsigned_ints(b));
    high = _mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
    low = _mm512_mask_shuffle_epi32(even, 0xaaaa, odd, _MM_PERM_CDAB);
#elif defined(WEFT_DETAIL_AVX2)
    const __m256i even = _mm256_mul_epu32(a, unsigned_ints(b));
    const __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64(a, 32), unsigned_ints(b));
    high = _mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xb1), odd, 0xaa);
    low = _mm256_blend_epi32(even, _mm256_shuffle_epi32(odd, 0xb1), 0xaa);
#elif defined(WEFT_DETAIL_NEON)
    const uint32x4_t first = vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(a), b));
    const uint32x4_t second = vreinterpretq_u32_u64(vmull_n_u32(vget_high_u32(a), b));
    high = vuzp2q_u32(first, second);
    low = vuzp1q_u32(first, second);
#elif defined(__x86_64__)
    const __m128i even = _mm_mul_epu32(a, unsigned_ints(b));
    const __m128i odd = _mm_mul_epu32(_mm_srli_epi64(a, 32), unsigned_ints(b));
    const __m128i first = _mm_unpacklo_epi32(even, odd);
    const __m128i second = _mm_unpackhi_epi32(even, odd);
    high = _mm_unpackhi_epi64(first, second);
    low = _mm_unpacklo_epi64(first, second);
#else
    auto each = std::bit_cast<std::array<std::uint32_t, lanes>>(a);
    for (std::uint32_t& word : each) word = static_cast<std::uint32_t>(std::uint64_t{word} * b >> 32);
    high = std::bit_cast<unsigned_ints>(each);
    low = a * unsigned_ints(b);
#endif
}

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
