// Vectors of i32 and of truth values: wrapping arithmetic, and conversions to and from floats.
#pragma once

#include <weft/cpu/simd/simd.hpp>

#include <limits>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA::simd {

/// A truth value for each lane, as a comparison of floats gives them. Keep to its & | and ~: xsimd 8 gets ^ wrong on
/// AVX-512.
using mask = floats::batch_bool_type;

/// The vector that holds values of f32, i32 or bool.
template <class T>
using vector_of =
    std::conditional_t<std::is_same_v<T, bool>, mask, std::conditional_t<std::is_same_v<T, float>, floats, ints>>;

WEFT_INLINE mask mask_of(ints::batch_bool_type lanes_of_ints) { return std::bit_cast<mask>(lanes_of_ints); }
WEFT_INLINE ints choose(mask which, ints a, ints b) {
    return bits_of(xsimd::select(which, from_bits(a), from_bits(b)));
}

/// Arithmetic modulo 2^32. It is unsigned, since some instruction sets' signed sums are C++'s, which must not overflow.
using unsigned_ints = xsimd::batch<std::uint32_t, ints::arch_type>;
WEFT_INLINE ints wrapping_add(ints a, ints b) {
    return std::bit_cast<ints>(std::bit_cast<unsigned_ints>(a) + std::bit_cast<unsigned_ints>(b));
}
WEFT_INLINE ints wrapping_subtract(ints a, ints b) {
    return std::bit_cast<ints>(std::bit_cast<unsigned_ints>(a) - std::bit_cast<unsigned_ints>(b));
}
WEFT_INLINE ints wrapping_multiply(ints a, ints b) {
    return std::bit_cast<ints>(std::bit_cast<unsigned_ints>(a) * std::bit_cast<unsigned_ints>(b));
}

/// Converts as the dtype T does: floats round to the nearest even integer and saturate, and all but zero is true.
template <class T>
WEFT_INLINE vector_of<T> convert_to(floats v) {
    if constexpr (std::is_same_v<T, bool>) {
        return ~(v == floats(0));
    } else {
        constexpr float greatest = 0x1p31F - 128;  // the last float that an i32 holds
        const floats number = xsimd::select(xsimd::isnan(v), floats(0), v);
        const ints whole = xsimd::to_int(xsimd::nearbyint(xsimd::clip(number, floats(-0x1p31F), floats(greatest))));
        return choose(v > floats(greatest), ints(std::numeric_limits<T>::max()), whole);
    }
}
template <class T>
WEFT_INLINE vector_of<T> convert_to(ints v) {
    if constexpr (std::is_same_v<T, bool>)
        return ~mask_of(v == ints(0));
    else
        return xsimd::to_float(v);
}
template <class T>
WEFT_INLINE vector_of<T> convert_to(mask v) {
    if constexpr (std::is_same_v<T, float>)
        return xsimd::select(v, floats(1), floats(0));
    else
        return choose(v, ints(1), ints(0));
}

/// A whole vector, unconverted. No alignment is needed.
WEFT_INLINE ints load_exactly(const std::int32_t* from) { return ints::load_unaligned(from); }
WEFT_INLINE mask load_exactly(const bool* from) { return load(reinterpret_cast<const std::int8_t*>(from)) > floats(0); }
WEFT_INLINE void store_exactly(std::int32_t* to, ints v) { v.store_unaligned(to); }
WEFT_INLINE void store_exactly(bool* to, mask v) {
    store_low_bytes(reinterpret_cast<std::int8_t*>(to), convert_to<std::int32_t>(v));
}

/// The same, from and to floats.
WEFT_INLINE floats load(const std::int32_t* from) { return xsimd::to_float(load_exactly(from)); }
WEFT_INLINE floats load(const bool* from) { return load(reinterpret_cast<const std::int8_t*>(from)); }
WEFT_INLINE void store(std::int32_t* to, floats v) { store_exactly(to, convert_to<std::int32_t>(v)); }
WEFT_INLINE void store(bool* to, floats v) { store_exactly(to, convert_to<bool>(v)); }

}  // namespace weft::detail::inline WEFT_ISA::simd
WEFT_END_INTRINSICS
