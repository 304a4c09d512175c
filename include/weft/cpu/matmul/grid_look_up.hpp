// Looks up a grid's entries, four for each lane.
//
// Where the vectors are wide enough, the grid passes through permutes. Elsewhere each entry is a load of its own.
// Gathers are no quicker than that on AMD's CPUs, nor on Intel's with the microcode against data sampling.
#pragma once

#include <weft/cpu/simd/simd.hpp>
#include <weft/dtype/i_quants/grid_words.hpp>

#include <utility>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

using entry_vectors = std::array<simd::ints, 2>;

/// grid[index] for each 16 bits. It is too long to repeat for every dtype.
template <class = void>
[[gnu::noinline]] void load_entries(const std::uint16_t* grid, entry_vectors& both) {
    using eight [[gnu::vector_size(16)]] = std::uint16_t;
    using piece = std::array<eight, sizeof(simd::ints) / sizeof(eight)>;
    const auto indices = std::bit_cast<std::array<std::uint16_t, 4 * simd::lanes>>(both);
    const std::uint16_t* at = indices.data();
    asm("" : "+r"(at) : "m"(indices));  // loading each index is quicker than extracting it
    WEFT_UNROLL
    for (simd::ints& vector : both) {
        piece found;
        WEFT_UNROLL
        for (eight& some : found) {
            eight entries{};
            WEFT_UNROLL
            for (int i = 0; i < 8; ++i) {
                entries[i] = grid[*at++];
#ifdef __x86_64__
                asm("" : "+x"(entries));  // keeps each a load and an insert in one instruction
#endif
            }
            some = entries;
        }
        vector = simd::joined(found);
    }
}

#ifdef WEFT_DETAIL_AVX512
/// The one of Count vectors, from `first`, that the masks' bits choose, lowest first.
template <std::size_t Count, class Vector, class Blend>
WEFT_INLINE __m512i choose_among(std::size_t first, Vector vector, Blend blend) {
    if constexpr (Count == 1)
        return vector(first);
    else
        return blend(std::countr_zero(Count) - 1, choose_among<Count / 2>(first, vector, blend),
                     choose_among<Count / 2>(first + Count / 2, vector, blend));
}

/// The same as load_entries for one vector, 64 entries at a time.
template <std::size_t Entries>
WEFT_INLINE simd::ints permute_entries(const std::uint16_t* grid, simd::ints indices) {
    return choose_among<Entries / 64>(
        0,
        [&](std::size_t part) WEFT_INLINE_LAMBDA {
            return _mm512_permutex2var_epi16(_mm512_loadu_si512(grid + 64 * part), indices,
                                             _mm512_loadu_si512(grid + 64 * part + 32));
        },
        [&](int bit, __m512i low, __m512i high) WEFT_INLINE_LAMBDA {
            return _mm512_mask_blend_epi16(_mm512_movepi16_mask(indices << (9 - bit)), low, high);
        });
}

/// A grid's low bytes, and its high bytes, on whole lines.
template <const auto& Grid>
alignas(simd::line_bytes) inline constexpr auto grid_planes = [] {
    std::array<std::array<std::uint8_t, Grid.size()>, 2> planes{};
    for (std::size_t i = 0; i < Grid.size(); ++i) {
        planes[0][i] = static_cast<std::uint8_t>(Grid[i]);
        planes[1][i] = static_cast<std::uint8_t>(Grid[i] >> 8);
    }
    return planes;
}();
#endif

/// What grid_words<T>::look_up gives, for a vector of lanes.
template <grid_dtype T>
WEFT_INLINE entry_vectors look_up_entries(simd::ints low, const std::array<simd::ints, grid_words<T>::high_bits>& high,
                                          unsigned slice) {
    constexpr const auto& grid = dtype_traits<T>::grid;
    entry_vectors found;
#if defined(WEFT_DETAIL_AVX512) && defined(__AVX512VBMI__)
    // A permute takes 64 bytes by an index's low 6 bits, and under a mask it merges with the one before at no cost.
    constexpr entry_form form = entry_form::planes;
    const simd::ints doubled = low + low;
    const __mmask64 second = _mm512_movepi8_mask(doubled);
    const __mmask64 third = _mm512_movepi8_mask(low);
    const __mmask64 fourth = _mm512_movepi8_mask(doubled & low);
    std::array<__mmask64, grid_words<T>::high_bits + 1> upper{};
    WEFT_UNROLL
    for (std::size_t bit = 0; bit != high.size(); ++bit)
        upper[bit] = _mm512_test_epi8_mask(high[bit], simd::ints(static_cast<std::int32_t>(0x01010101U << slice)));
    WEFT_UNROLL
    for (std::size_t plane = 0; plane < 2; ++plane) {
        const std::uint8_t* bytes = grid_planes<grid>[plane].data();
        asm volatile("" : "+r"(bytes));  // or the compiler loads the grid before its loop, and spills it
        found[plane] = choose_among<grid.size() / 256>(
            0,
            [&](std::size_t part) WEFT_INLINE_LAMBDA {
                const std::uint8_t* from = bytes + 256 * part;
                __m512i some = _mm512_permutexvar_epi8(low, _mm512_load_si512(from));
                some = _mm512_mask_permutexvar_epi8(some, second, low, _mm512_load_si512(from + 64));
                some = _mm512_mask_permutexvar_epi8(some, third, low, _mm512_load_si512(from + 128));
                return _mm512_mask_permutexvar_epi8(some, fourth, low, _mm512_load_si512(from + 192));
            },
            [&](int bit, __m512i lower, __m512i higher) WEFT_INLINE_LAMBDA {
                return _mm512_mask_blend_epi8(upper[static_cast<std::size_t>(bit)], lower, higher);
            });
    }
#else
    constexpr entry_form form = entry_form::halves;
    simd::ints tops(0);
    WEFT_UNROLL
    for (std::size_t bit = 0; bit != high.size(); ++bit)
        tops = tops | (high[bit] >> static_cast<int>(slice) & simd::ints(0x01010101)) << static_cast<int>(bit);
    found = in_other_form<simd::ints>({low, tops});
#ifdef WEFT_DETAIL_AVX512
    if constexpr (grid.size() <= 1024)
        found = {permute_entries<grid.size()>(grid.data(), found[0]),
                 permute_entries<grid.size()>(grid.data(), found[1])};
    else
#endif
        load_entries(grid.data(), found);
#endif
    return form == grid_words<T>::form ? found : in_other_form(found);
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
