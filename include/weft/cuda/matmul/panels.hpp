// How weights lie on a GPU. One layout, driven by the dtype's traits, serves every kernel.
//
// A panel is 32 rows, one for each lane of a warp, and a slice is 32 inputs of a row. Whatever a lane loads lies next
// to what the other lanes load:
//     panel    scales [block][row], offsets [block][row], sub-scales [group][row], sub-offsets [group][row], codes
//     codes    [slice][plane][vector][row][up to 4 words]
// Codes are split into planes of 8, 4, 2 and 1 bits, so that a shift and a mask give four of them, one in each byte.
// A scalar dtype has one plane, of its values.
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

/// A dtype's table of values, padded to 16 entries.
template <class T, class Entry>
constexpr std::array<Entry, 16> value_table() {
    std::array<Entry, 16> table{};
    std::copy(dtype_traits<T>::values.begin(), dtype_traits<T>::values.end(), table.begin());
    return table;
}

template <class T>
__device__ const std::array<float, 16> float_values = value_table<T, float>();

template <packed_dtype T>
class panel_row<T> {
    using packed = packed_traits<T>;
    using traits = dtype_traits<T>;
    using scale_type = typename packed::scale_type;
    static constexpr unsigned bits = traits::code_bits;
    static constexpr unsigned group_size = traits::group_size, block_values = block_size<T>;

public:
    /// Whether codes stand for whole numbers, which `dp4a` can multiply.
    static constexpr bool has_integers = !requires {
        requires std::is_floating_point_v<typename decltype(traits::values)::value_type>;
    };
    static constexpr bool has_offset = packed::has_offset;
    static constexpr unsigned slice_groups = group_size == 16 ? 2 : 1;
    /// About what a slice takes while it is being loaded.
    static constexpr unsigned slice_registers =
        (packed::has_values ? 8 : bits) + 1 + (has_offset ? 1 : 0) +
        slice_groups * ((packed::has_sub_scale ? 1 : 0) + (packed::has_sub_offset ? 1 : 0)) + slice_groups - 1;
    static constexpr int zero = packed::zero_code - (bits == 8 ? 128 : 0);

    /// weight = scale * (level - zero) - offset, with four levels in each word as signed bytes.
    struct slice {
        std::array<unsigned, slice_inputs / 4> levels;
        std::array<float, slice_groups> scale, offset;
    };

    static constexpr std::size_t bytes(std::size_t slices) {
        return sections(static_cast<unsigned>(slices)).codes + slices * slice_bytes;
    }

    static float pack(const std::byte* blocks, std::size_t columns, std::byte* panel, unsigned row) {
        const sections at(static_cast<unsigned>(divide_up(columns, slice_inputs)));
        const auto put = [&](std::size_t section, std::size_t index, auto value) {
            std::memcpy(panel + section + (index * panel_rows + row) * sizeof value, &value, sizeof value);
        };
        constexpr float widest_level = [] {
            float widest = 0;
            for (int code = 0; code < 1 << bits; ++code)
                widest = std::max({widest, packed::level(code), -packed::level(code)});
            return widest;
        }();
        constexpr std::size_t run = std::max(block_values, slice_inputs);
        float bound = 0;
        for (std::size_t first = 0; first < columns; first += run) {
            std::array<std::uint8_t, run> codes{};
            for (std::size_t start = first; start < std::min(columns, first + run); start += block_values) {
                block_t<T> block;
                std::memcpy(&block, blocks + start / block_values * sizeof block, sizeof block);
                put(0, start / block_values, scale_type(traits::scale(block)));
                if constexpr (has_offset) put(at.offsets, start / block_values, scale_type(traits::offset(block)));
                for (std::size_t g = 0; g < block_values / group_size; ++g) {
                    const std::size_t group = start / group_size + g;
                    if constexpr (packed::has_sub_nibbles) {
                        put(at.sub_scales, group, i8(traits::sub_scale(block, g) | traits::sub_offset(block, g) << 4));
                    } else {
                        if constexpr (packed::has_sub_scale) put(at.sub_scales, group, i8(traits::sub_scale(block, g)));
                        if constexpr (packed::has_sub_offset)
                            put(at.sub_offsets, group, i8(traits::sub_offset(block, g)));
                    }
                    bound = std::max(bound, std::abs(packed::group_scale(block, g)) * widest_level +
                                                std::abs(packed::group_offset(block, g)));
                }
                for (std::size_t i = 0; i < block_values; ++i)
                    codes[start - first + i] =
                        static_cast<std::uint8_t>(traits::code(block, i) ^ (bits == 8 ? 128 : 0));
            }
            for (std::size_t i = 0; i < run; i += slice_inputs) {
                std::array<unsigned, slice_inputs / 4> fours;
                std::memcpy(&fours, &codes[i], sizeof fours);
                store_planes<8>(fours, panel + at.codes + (first + i) / slice_inputs * slice_bytes, row);
            }
        }
        return bound;
    }

    WEFT_DEVICE panel_row(const std::byte* panel, unsigned slices, unsigned row)
        : panel_(panel), at_(slices), row_(row) {}

    [[nodiscard]] WEFT_DEVICE slice load(unsigned index) const {
        slice s{};
        load_planes<8>(s.levels, panel_ + at_.codes + std::size_t{index} * slice_bytes);
        if constexpr (packed::has_values && has_integers) {
            WEFT_DEVICE_UNROLL
            for (unsigned& four : s.levels) four = look_up(four);
        }
        WEFT_DEVICE_UNROLL
        for (unsigned g = 0; g < slice_groups; ++g) {
            const unsigned input = index * slice_inputs + g * 16;
            s.scale[g] = to_float(get<scale_type>(0, input / block_values));
            if constexpr (has_offset) s.offset[g] = to_float(get<scale_type>(at_.offsets, input / block_values));
            if constexpr (packed::has_sub_nibbles) {
                const int both = get<std::uint8_t>(at_.sub_scales, input / group_size);
                s.scale[g] *= static_cast<float>(both & 15);
                s.offset[g] *= static_cast<float>(both >> 4);
            } else {
                if constexpr (packed::has_sub_scale) s.scale[g] *= get<i8>(at_.sub_scales, input / group_size);
                if constexpr (packed::has_sub_offset) s.offset[g] *= get<i8>(at_.sub_offsets, input / group_size);
            }
        }
        return s;
    }

    [[nodiscard]] WEFT_DEVICE std::array<float, slice_inputs> values(unsigned index) const {
        const slice s = load(index);
        std::array<float, slice_inputs> all;
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < slice_inputs; ++i) {
            const int code = static_cast<i8>(s.levels[i / 4] >> i % 4 * 8);
            auto level = static_cast<float>(code - zero);
            if constexpr (!has_integers) level = float_values<T>[static_cast<unsigned>(code)] - zero;
            all[i] = s.scale[i * slice_groups / slice_inputs] * level - s.offset[i * slice_groups / slice_inputs];
        }
        return all;
    }

private:
    static constexpr unsigned slice_bytes = 4 * bits * panel_rows;

    /// Where each part of a panel starts. The scales are first.
    struct sections {
        unsigned offsets, sub_scales, sub_offsets, codes;

        explicit constexpr sections(unsigned slices)
            : offsets(slices * slice_inputs / block_values * panel_rows * unsigned{sizeof(scale_type)}),
              sub_scales(offsets * (has_offset ? 2 : 1)),
              sub_offsets(sub_scales + (packed::has_sub_scale ? slices * slice_inputs / group_size * panel_rows : 0)),
              codes(sub_offsets + (packed::has_sub_offset && !packed::has_sub_nibbles
                                       ? slices * slice_inputs / group_size * panel_rows
                                       : 0)) {}
    };

    // Plane P holds the bits above those of the wider planes. Each of its words holds 8 / P words of four codes.
    template <unsigned P>
    static constexpr unsigned lower_bits = bits / (2 * P) * (2 * P);
    template <unsigned P>
    static constexpr unsigned plane_mask = 0x01010101U * ((1U << P) - 1);

    template <unsigned P>
    static void store_planes(const std::array<unsigned, slice_inputs / 4>& fours, std::byte* start, unsigned row) {
        if constexpr ((bits & P) != 0) {
            std::array<unsigned, P> words{};
            for (unsigned j = 0; j < fours.size(); ++j)
                words[j * P / 8] |= (fours[j] >> lower_bits<P> & plane_mask<P>) << j * P % 8;
            plane<P>::store(start + lower_bits<P> * plane<1>::bytes, row, &words);
        }
        if constexpr (P > 1) store_planes<P / 2>(fours, start, row);
    }

    template <unsigned P>
    WEFT_DEVICE void load_planes(std::array<unsigned, slice_inputs / 4>& fours, const std::byte* start) const {
        if constexpr ((bits & P) != 0) {
            const auto words = plane<P>::load(start + lower_bits<P> * plane<1>::bytes, row_);
            WEFT_DEVICE_UNROLL
            for (unsigned j = 0; j < fours.size(); ++j)
                fours[j] |= (words[j * P / 8] >> j * P % 8 & plane_mask<P>) << lower_bits<P>;
        }
        if constexpr (P > 1) load_planes<P / 2>(fours, start);
    }

    /// Four codes' entries. A byte permutation picks among 8, so each half of the table takes one.
    static WEFT_DEVICE unsigned look_up(unsigned four) {
        constexpr auto table = std::bit_cast<std::array<unsigned, 4>>(value_table<T, i8>());
        const unsigned low = four & 0x07070707;
        const unsigned picks = __byte_perm(low | low >> 4, 0, 0x4420);
        const unsigned upper = (four >> 3 & 0x01010101) * 0xff;
        return (__byte_perm(table[0], table[1], picks) & ~upper) | (__byte_perm(table[2], table[3], picks) & upper);
    }

    template <class Factor>
    [[nodiscard]] WEFT_DEVICE Factor get(unsigned section, unsigned index) const {
        return reinterpret_cast<const Factor*>(panel_ + section)[index * panel_rows + row_];
    }

    const std::byte* panel_;
    sections at_;
    unsigned row_;
};

}  // namespace weft::detail::cuda
