// The library's version, and the compiler settings that it requires.
#pragma once

#include <bit>
#include <cstddef>
#include <string_view>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error \
    "weft: -ffast-math (also -Ofast, -ffinite-math-only, -funsafe-math-optimizations) reorders sums and deletes NaN checks. Add -fno-fast-math for the files that include weft."
#endif

#define WEFT_VERSION_MAJOR 0
#define WEFT_VERSION_MINOR 1
#define WEFT_VERSION_PATCH 0

#define WEFT_DETAIL_QUOTE(major, minor, patch) #major "." #minor "." #patch
#define WEFT_DETAIL_VERSION(major, minor, patch) WEFT_DETAIL_QUOTE(major, minor, patch)

namespace weft {

/// The version as "major.minor.patch".
inline constexpr std::string_view version =
    WEFT_DETAIL_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR, WEFT_VERSION_PATCH);

static_assert(std::endian::native == std::endian::little && sizeof(std::size_t) == 8,
              "weft needs a 64-bit, little-endian target");

}  // namespace weft
