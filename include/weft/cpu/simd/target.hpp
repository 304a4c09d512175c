// Picks the instruction set from the compiler's flags, and brings in xsimd and the intrinsics.
#pragma once

#include <weft/core/inline.hpp>
#include <weft/core/version.hpp>

#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__) && defined(__AVX512CD__)
#define WEFT_DETAIL_AVX512 1
#ifdef __AVX512VNNI__
#define WEFT_ISA avx512_vnni
#else
#define WEFT_ISA avx512
#endif
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define WEFT_DETAIL_AVX2 1
#ifdef __AVXVNNI__
#define WEFT_ISA avx2_vnni
#else
#define WEFT_ISA avx2
#endif
#elif defined(__aarch64__)
#define WEFT_DETAIL_NEON 1
#ifdef __ARM_FEATURE_DOTPROD
#define WEFT_ISA neon_dotprod
#else
#define WEFT_ISA neon
#endif
#else
#define WEFT_ISA portable
#endif

#define WEFT_DETAIL_TEXT(name) #name
#define WEFT_DETAIL_NAME(name) WEFT_DETAIL_TEXT(name)

// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#define WEFT_BEGIN_INTRINSICS                                                            \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wuninitialized\"") \
        _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")
#define WEFT_END_INTRINSICS _Pragma("GCC diagnostic pop")
#else
#define WEFT_BEGIN_INTRINSICS
#define WEFT_END_INTRINSICS
#endif

WEFT_BEGIN_INTRINSICS
#ifdef __x86_64__
#include <immintrin.h>
#endif
#include <xsimd/xsimd.hpp>
WEFT_END_INTRINSICS

namespace weft::inline WEFT_ISA {

/// The kernels that this file was compiled with: "avx512_vnni", "avx512", "avx2_vnni", "avx2", "neon_dotprod",
/// "neon" or "portable".
inline constexpr std::string_view instruction_set = WEFT_DETAIL_NAME(WEFT_ISA);

}  // namespace weft::inline WEFT_ISA
