// Tells AddressSanitizer which parts of an allocation are not lent out. In any other build it does nothing.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)  // GCC
#define WEFT_DETAIL_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)  // Clang
#define WEFT_DETAIL_ASAN
#endif
#endif

#ifdef WEFT_DETAIL_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace weft::detail {

#ifdef WEFT_DETAIL_ASAN
/// The poisoned bytes that follow each loan. A whole cache line keeps the next one aligned.
inline constexpr std::size_t red_zone_bytes = 64;
inline void poison(const void* start, std::size_t bytes) { __asan_poison_memory_region(start, bytes); }
inline void unpoison(const void* start, std::size_t bytes) { __asan_unpoison_memory_region(start, bytes); }
#else
inline constexpr std::size_t red_zone_bytes = 0;
inline void poison(const void* /*start*/, std::size_t /*bytes*/) {}
inline void unpoison(const void* /*start*/, std::size_t /*bytes*/) {}
#endif

}  // namespace weft::detail
