// Forced inlining, for code that is only fast once its caller's constants have reached it.
#pragma once

#include <weft/core/poison.hpp>

// For the small functions and loops that kernels are built from, whose vectors must stay in registers, and for those
// that build expressions, whose static extents and strides must fold away. In a build that keeps everything in memory
// anyway, forcing this would only multiply the compile time.
#if defined(__OPTIMIZE__) && !defined(WEFT_DETAIL_ASAN)
#define WEFT_INLINE [[gnu::always_inline]] inline
#define WEFT_INLINE_LAMBDA __attribute__((always_inline))
#define WEFT_UNROLL _Pragma("GCC unroll 32")
#else
#define WEFT_INLINE inline
#define WEFT_INLINE_LAMBDA
#define WEFT_UNROLL
#endif
