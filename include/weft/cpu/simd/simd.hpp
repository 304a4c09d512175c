// The chosen instruction set's primitives, and the loops and reductions that every kernel builds from them.
#pragma once

#include <weft/cpu/simd/avx2.hpp>
#include <weft/cpu/simd/avx512.hpp>
#include <weft/cpu/simd/neon.hpp>
#include <weft/cpu/simd/portable.hpp>

#include <array>
#include <bit>
#include <cstring>
#include <span>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

inline constexpr std::size_t lanes = floats::size;
inline constexpr std::size_t line_bytes = 64;

WEFT_INLINE floats load(const float* from) { return floats::load_unaligned(from); }
WEFT_INLINE void store(float* to, floats v) { v.store_unaligned(to); }
WEFT_INLINE ints load_words(const std::byte* from) {
    return ints::load_unaligned(reinterpret_cast<const std::int32_t*>(from));
}

/// The same four bytes in every lane.
WEFT_INLINE ints broadcast_word(const void* from) {
    std::int32_t word = 0;
    std::memcpy(&word, from, sizeof word);
    return word;
}

WEFT_INLINE ints bits_of(floats v) { return std::bit_cast<ints>(v); }
WEFT_INLINE floats from_bits(ints v) { return std::bit_cast<floats>(v); }
WEFT_INLINE std::array<float, lanes> to_array(floats v) { return std::bit_cast<std::array<float, lanes>>(v); }

/// a * b, which no compiler will fuse into a later sum.
WEFT_INLINE floats product(floats a, floats b) { return opaque(a * b); }

/// 1.5 * 2^23. Adding it to a float below 2^22 rounds that to an integer, which then stands in the low bits.
inline constexpr float integer_bias = 12582912.0F;

/// The nearest integers from `low` to `high`, which are below 2^22 in size. Ties go to even, and NaN gives `low`.
WEFT_INLINE floats round_within(floats v, floats low, floats high) {
    return (xsimd::min(xsimd::select(v > low, v, low), high) + floats(integer_bias)) - floats(integer_bias);
}

/// Converts as the dtype i8 does.
WEFT_INLINE void store(std::int8_t* to, floats v) {
    const floats number = xsimd::select(xsimd::isnan(v), floats(0), v);
    store_low_bytes(to, bits_of(xsimd::clip(number, floats(-128), floats(127)) + floats(integer_bias)));
}

/// Asks for the line `ahead` bytes on, which need not exist: for use soon, or into the second-level cache for later.
WEFT_INLINE void prefetch(const void* from, std::size_t ahead) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(from) + ahead), 0,
                       3);  // NOLINT(performance-no-int-to-ptr)
}
WEFT_INLINE void prefetch_later(const void* from, std::size_t ahead) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(from) + ahead), 0,
                       2);  // NOLINT(performance-no-int-to-ptr)
}

/// Tells the core that this thread is spinning.
WEFT_INLINE void pause() {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

struct whole_chunk {
    std::size_t at;
    [[nodiscard]] WEFT_INLINE floats load(const float* row) const { return simd::load(row + at); }
    WEFT_INLINE void store(float* row, floats v) const { simd::store(row + at, v); }
    [[nodiscard]] WEFT_INLINE floats load(std::span<const float> row) const { return load(row.data()); }
    WEFT_INLINE void store(std::span<float> row, floats v) const { store(row.data(), v); }
    [[nodiscard]] WEFT_INLINE static floats padded(floats v, float /*filler*/) { return v; }
};

/// The end of a row. It loads zeros past the end, and stores nothing there.
struct short_chunk {
    std::size_t at, count;
    [[nodiscard]] WEFT_INLINE floats load(const float* row) const { return load_first(row + at, count); }
    WEFT_INLINE void store(float* row, floats v) const { store_first(row + at, v, count); }
    [[nodiscard]] WEFT_INLINE floats load(std::span<const float> row) const { return load(row.data()); }
    WEFT_INLINE void store(std::span<float> row, floats v) const { store(row.data(), v); }
    /// v, with `filler` in the lanes past the end.
    [[nodiscard]] WEFT_INLINE floats padded(floats v, float filler) const {
        static constexpr std::array<float, 16> lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        return xsimd::select(simd::load(lane.data()) < floats(static_cast<float>(count)), v, floats(filler));
    }
};

/// Calls body(chunk) for each vector of a row of n, so that the tail runs the body's code.
template <class Body>
WEFT_INLINE void for_each_chunk(std::size_t n, Body body) {
    std::size_t at = 0;
#pragma GCC unroll 2  // halves the cost of the loop itself, which shows in a short chain
    for (; at + lanes <= n; at += lanes) body(whole_chunk{at});
    if (at < n) body(short_chunk{at, n - at});
}

/// Combines a vector's lanes, in an order that never changes.
template <class Combine>
WEFT_INLINE float reduce(floats v, Combine combine) {
    WEFT_UNROLL
    for (std::size_t width = lanes; width > 1; width /= 2) v = combine(zip_low(v, v), zip_high(v, v));
    return to_array(v)[0];
}

/// Lane i of the result is reduce(rows[i]), at a third of the cost.
template <std::size_t Count = lanes, class Combine>
WEFT_INLINE floats reduce_each(const std::array<floats, Count>& rows, Combine combine) {
    if constexpr (Count == 1) {
        return rows[0];
    } else {
        std::array<floats, Count / 2> halved;
        WEFT_UNROLL
        for (std::size_t i = 0; i < Count / 2; ++i)
            halved[i] = combine(zip_low(rows[i], rows[i + Count / 2]), zip_high(rows[i], rows[i + Count / 2]));
        return reduce_each<Count / 2>(halved, combine);
    }
}

inline constexpr auto plus = [](floats a, floats b) WEFT_INLINE_LAMBDA { return a + b; };
/// The greater of two numbers; with a NaN, either.
inline constexpr auto greater = [](floats a, floats b) WEFT_INLINE_LAMBDA { return xsimd::max(a, b); };

WEFT_INLINE float sum(floats v) { return reduce(v, plus); }

/// Folds a row: total = step(total, chunk), in four chains that hide the latency and are then combined.
/// The order depends on n alone.
template <class Step, class Combine>
WEFT_INLINE float fold(std::size_t n, float start, Step step, Combine combine) {
    std::array<floats, 4> totals{floats(start), floats(start), floats(start), floats(start)};
    std::size_t at = 0;
    for (; at + 4 * lanes <= n; at += 4 * lanes) {
        WEFT_UNROLL
        for (std::size_t i = 0; i < 4; ++i) totals[i] = step(totals[i], whole_chunk{at + i * lanes});
    }
    for (; at + lanes <= n; at += lanes) totals[0] = step(totals[0], whole_chunk{at});
    if (at < n) totals[1] = step(totals[1], short_chunk{at, n - at});
    return reduce(combine(combine(totals[0], totals[1]), combine(totals[2], totals[3])), combine);
}

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS

namespace weft::inline WEFT_ISA {

/// What CPU kernels are written with. The names that docs/operations.md lists are public.
namespace simd = detail::simd;

}  // namespace weft::inline WEFT_ISA
