// How weights lie on a GPU. The layout follows from the dtype's traits, and serves every kernel.
//
// A panel is 32 rows, one for each lane of a warp, and a slice is 32 inputs of a row. Whatever a lane loads lies next
// to what the other lanes load. A scalar dtype's panel is  [slice][vector][row][4 words].
#pragma once

#include <weft/core/memory.hpp>
#include <weft/cuda/primitives.hpp>

#include <algorithm>
#include <array>

namespace weft::detail::cuda {

inline constexpr unsigned panel_rows = warp_size, slice_inputs = 32;

/// A plane of `Words` words for each row.
template <unsigned Words>
struct plane {
    static constexpr unsigned vector_words = Words < 4 ? Words : 4, bytes = 4 * Words * panel_rows;

    static void store(std::byte* start, unsigned row, const void* words) {
        for (unsigned v = 0; v < Words / vector_words; ++v)
            std::memcpy(start + offset(v, row), static_cast<const std::byte*>(words) + std::size_t{16} * v,
                        std::size_t{4} * vector_words);
    }

    /// Weights are read once, so the loads tell the caches to drop them first.
    static WEFT_DEVICE std::array<unsigned, Words> load(const std::byte* start, unsigned row) {
        std::array<unsigned, Words> words;
        WEFT_DEVICE_UNROLL
        for (unsigned w = 0; w < Words; w += vector_words) {
            const std::byte* at = start + offset(w / vector_words, row);
            if constexpr (vector_words == 4) {
                const uint4 four = __ldcs(reinterpret_cast<const uint4*>(at));
                words[w] = four.x, words[w + 1] = four.y, words[w + 2] = four.z, words[w + 3] = four.w;
            } else if constexpr (vector_words == 2) {
                const uint2 two = __ldcs(reinterpret_cast<const uint2*>(at));
                words[w] = two.x, words[w + 1] = two.y;
            } else {
                words[w] = __ldcs(reinterpret_cast<const unsigned*>(at));
            }
        }
        return words;
    }

private:
    static constexpr unsigned offset(unsigned vector, unsigned row) {
        return (vector * panel_rows + row) * 4 * vector_words;
    }
};

/// One row of a panel. Each layout has:
///     bytes(slices)                       the size of a panel
///     pack(blocks, columns, panel, row)   stores a row of a zeroed panel, and gives a bound on its magnitudes
///     values(slice)                       32 weights as floats
template <class T>
class panel_row;

template <scalar_dtype T>
class panel_row<T> {
    using slice_plane = plane<slice_inputs * sizeof(T) / 4>;

public:
    static constexpr bool has_integers = false;
    static constexpr unsigned slice_registers = slice_inputs * sizeof(T) / 4;

    static constexpr std::size_t bytes(std::size_t slices) { return slices * slice_plane::bytes; }

    static float pack(const std::byte* blocks, std::size_t columns, std::byte* panel, unsigned row) {
        float bound = 0;
        for (std::size_t first = 0; first < columns; first += slice_inputs) {
            std::array<T, slice_inputs> slice;
            slice.fill(dtype_traits<T>::from_float(0));
            std::memcpy(&slice, blocks + first * sizeof(T),
                        std::min<std::size_t>(slice_inputs, columns - first) * sizeof(T));
            for (const T value : slice) bound = std::max(bound, std::abs(dtype_traits<T>::to_float(value)));
            slice_plane::store(panel + bytes(first / slice_inputs), row, &slice);
        }
        return bound;
    }

    WEFT_DEVICE panel_row(const std::byte* panel, unsigned /*slices*/, unsigned row) : panel_(panel), row_(row) {}

    [[nodiscard]] WEFT_DEVICE std::array<float, slice_inputs> values(unsigned slice) const {
        const auto words = slice_plane::load(panel_ + bytes(slice), row_);
        std::array<T, slice_inputs> stored;
        memcpy(&stored, &words, sizeof words);
        std::array<float, slice_inputs> all;
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < slice_inputs; ++i) all[i] = to_float(stored[i]);
        return all;
    }

private:
    const std::byte* panel_;
    unsigned row_;
};

}  // namespace weft::detail::cuda
