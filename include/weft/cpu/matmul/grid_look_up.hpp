// Looks up a grid's entries, four for each lane.
//
// A grid that is small enough for the instruction set passes through shuffles. Otherwise each entry is a load of its
// own. Gathers are left out: on a CPU with the microcode against data sampling, they are slower than either.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>
#include <weft/cpu/simd/simd.hpp>
#include <weft/dtype/i_quants/grid_words.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

using entry_vectors = std::array<simd::ints, 2>;

template <class T>
using index_vectors = typename grid_words<T>::template indices<simd::ints>;

/// A grid's low bytes, and its high bytes. With Differences, each but the first 16 of 128 is xored with the 16 before.
template <const auto& Grid, bool Differences>
alignas(simd::line_bytes) inline constexpr auto grid_planes = [] {
    std::array<std::array<std::uint8_t, Grid.size()>, 2> planes{};
    for (std::size_t i = 0; i < Grid.size(); ++i) {
        const int entry = Grid[i] ^ (Differences && i % 128 >= 16 ? Grid[i - 16] : 0);
        planes[0][i] = static_cast<std::uint8_t>(entry);
        planes[1][i] = static_cast<std::uint8_t>(entry >> 8);
    }
    return planes;
}();

/// The same address, or the compiler would load a whole grid before its loop, and spill it.
template <class Element>
WEFT_INLINE const Element* loaded_anew(const Element* table) {
    asm volatile("" : "+r"(table));
    return table;
}

/// Of Count vectors from `first`, part(i) for the i that each element chooses. blend(bit, a, b) obeys a bit of i.
template <std::size_t Count, class Part, class Blend>
WEFT_INLINE simd::ints choose_among(Part part, Blend blend, std::size_t first = 0) {
    if constexpr (Count == 1)
        return part(first);
    else
        return blend(std::size_t{std::countr_zero(Count)} - 1, choose_among<Count / 2>(part, blend, first),
                     choose_among<Count / 2>(part, blend, first + Count / 2));
}

// Each instruction set gives shuffle_entries, the form of its results, and the size past which loads are quicker.
#if defined(WEFT_DETAIL_AVX512) && defined(__AVX512VBMI__)
inline constexpr entry_form shuffled_form = entry_form::planes;
inline constexpr std::size_t most_shuffled_entries = 2048;

/// A permute takes 64 bytes by an index's low 6 bits, and under a mask it merges with the one before at no cost.
template <class T>
WEFT_INLINE entry_vectors shuffle_entries(const index_vectors<T>& indices, unsigned slice) {
    constexpr const auto& grid = dtype_traits<T>::grid;
    const simd::ints low = indices.low;
    const simd::ints doubled = _mm512_add_epi8(low, low);
    const __mmask64 second = _mm512_movepi8_mask(doubled);
    const __mmask64 third = _mm512_movepi8_mask(low);
    const __mmask64 fourth = _mm512_movepi8_mask(doubled & low);
    const auto part_of = [&](const std::uint8_t* plane) WEFT_INLINE_LAMBDA {
        return [&, plane](std::size_t part) WEFT_INLINE_LAMBDA {
            const std::uint8_t* from = plane + 256 * part;
            __m512i some = _mm512_permutexvar_epi8(low, _mm512_load_si512(from));
            some = _mm512_mask_permutexvar_epi8(some, second, low, _mm512_load_si512(from + 64));
            some = _mm512_mask_permutexvar_epi8(some, third, low, _mm512_load_si512(from + 128));
            return _mm512_mask_permutexvar_epi8(some, fourth, low, _mm512_load_si512(from + 192));
        };
    };
    const simd::ints own_bits(static_cast<std::int32_t>(0x01010101U << slice));
    const auto blend = [&](auto bit, simd::ints a, simd::ints b) WEFT_INLINE_LAMBDA {
        return _mm512_mask_blend_epi8(_mm512_test_epi8_mask(indices.high[bit], own_bits), __m512i(a), __m512i(b));
    };
    const auto* planes = loaded_anew(grid_planes<grid, false>.data());
    return {choose_among<grid.size() / 256>(part_of(planes[0].data()), blend),
            choose_among<grid.size() / 256>(part_of(planes[1].data()), blend)};
}
#elif defined(WEFT_DETAIL_AVX512)
inline constexpr entry_form shuffled_form = entry_form::halves;
inline constexpr std::size_t most_shuffled_entries = 1024;

/// A permute of two vectors takes 64 entries.
template <class T>
WEFT_INLINE entry_vectors shuffle_entries(const index_vectors<T>& indices, unsigned slice) {
    const std::uint16_t* grid = loaded_anew(dtype_traits<T>::grid.data());
    const auto entries = [&](simd::ints at) WEFT_INLINE_LAMBDA {
        return choose_among<dtype_traits<T>::grid.size() / 64>(
            [&](std::size_t part) WEFT_INLINE_LAMBDA {
                const std::uint16_t* from = grid + 64 * part;
                return _mm512_permutex2var_epi16(_mm512_loadu_si512(from), at, _mm512_loadu_si512(from + 32));
            },
            [&](std::size_t bit, simd::ints a, simd::ints b) WEFT_INLINE_LAMBDA {
                return _mm512_mask_blend_epi16(_mm512_movepi16_mask(at << static_cast<int>(9 - bit)), __m512i(a),
                                               __m512i(b));
            });
    };
    const entry_vectors whole = indices.whole(slice);
    return {entries(whole[0]), entries(whole[1])};
}
#elif defined(WEFT_DETAIL_AVX2)
inline constexpr entry_form shuffled_form = entry_form::planes;
inline constexpr std::size_t most_shuffled_entries = 256;

/// A shuffle takes 16 bytes, and gives zero for a negative index. Taking 16 from the indices for each next shuffle of a
/// run of 128 so xors together the differences up to each index's own.
template <class T>
WEFT_INLINE entry_vectors shuffle_entries(const index_vectors<T>& indices, unsigned /*slice*/) {
    const auto* planes = loaded_anew(grid_planes<dtype_traits<T>::grid, true>.data());
    simd::ints at = indices.low & simd::ints(0x7f7f7f7f);
    std::array<simd::ints, 4> found;  // both runs of each plane
    WEFT_UNROLL
    for (std::size_t first = 0; first < 128; first += 16) {
        WEFT_UNROLL
        for (std::size_t i = 0; i < 4; ++i) {
            const simd::ints some = simd::look_up_bytes(&planes[i / 2][i % 2 * 128 + first], at);
            found[i] = simd::opaque(first == 0 ? some : found[i] ^ some);
        }
        at = simd::opaque(simd::ints(_mm256_sub_epi8(at, _mm256_set1_epi8(16))));
    }
    return {_mm256_blendv_epi8(found[0], found[1], indices.low), _mm256_blendv_epi8(found[2], found[3], indices.low)};
}
#else
inline constexpr entry_form shuffled_form = entry_form::halves;
inline constexpr std::size_t most_shuffled_entries = 0;

template <class T>
entry_vectors shuffle_entries(const index_vectors<T>& indices, unsigned slice);  // never called
#endif

template <class T>
concept shuffled_grid = grid_dtype<T> &&(dtype_traits<T>::grid.size() <= most_shuffled_entries);

template <grid_dtype T>
inline constexpr entry_form looked_up_form = shuffled_grid<T> ? shuffled_form : entry_form::halves;

/// Sets `found` to the entries of four indices a lane, in looked_up_form.
template <grid_dtype T>
WEFT_INLINE void look_up_entries(const index_vectors<T>& indices, unsigned slice, entry_vectors& found) {
    if constexpr (shuffled_grid<T>) {
        found = shuffle_entries<T>(indices, slice);
    } else {
        found = indices.whole(slice);
        auto* at = reinterpret_cast<std::byte*>(&found);
        asm("" : "+r"(at), "+m"(found));  // loading each index is quicker than extracting it
        for (std::size_t first = 0; first < sizeof found; first += 32) {
            WEFT_UNROLL
            for (std::size_t i = 0; i < 32; i += 2) {
                std::uint32_t entry = dtype_traits<T>::grid[read_bytes<std::uint16_t>(at + first + i)];
                asm("" : "+r"(entry));  // and storing each entry is quicker than inserting it
                write_bytes(at + first + i, static_cast<std::uint16_t>(entry));
            }
        }
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
