// The panels of a packed dtype:
//     panel    scales [block][row], offsets [block][row], sub-scales [group][row], sub-offsets [group][row], codes
//     codes    [slice][plane][vector][row][up to 4 words]
// Codes are split into planes of 8, 4, 2 and 1 bits, so that a shift and a mask give four of them, one in each byte.
// Ternary codes are [block][word][row] instead. A scale for a whole row is kept as if the row were one block.
#pragma once

#include <weft/cuda/matmul/panels.hpp>
#include <weft/dtype/parts/ternary_words.hpp>

namespace weft::detail::cuda {

/// A dtype's table of values, padded to 16 entries.
template <class T, class Entry>
constexpr std::array<Entry, 16> value_table() {
    std::array<Entry, 16> table{};
    std::copy(dtype_traits<T>::values.begin(), dtype_traits<T>::values.end(), table.begin());
    return table;
}

template <class T>
__device__ const std::array<float, 16> float_values = value_table<T, float>();

/// The greatest magnitude that a code stands for.
template <class T>
inline constexpr float widest_level = [] {
    if constexpr (packed_traits<T>::has_float_codes) return 448.0F;
    float widest = 0;
    for (int code = 0; code < 1 << dtype_traits<T>::code_bits; ++code)
        widest = std::max({widest, packed_traits<T>::level(code), -packed_traits<T>::level(code)});
    return widest;
}();

template <packed_dtype T>
class panel_row<T> {
    using packed = packed_traits<T>;
    using traits = dtype_traits<T>;
    using scale_type = typename packed::scale_type;
    static constexpr unsigned bits = traits::code_bits;
    static constexpr unsigned group_size = traits::group_size, block_values = block_size<T>;
    static constexpr unsigned run = std::max(block_values, slice_inputs), run_steps = run / 4;
    static constexpr bool is_lifted = bits == 8 && !packed::has_float_codes;  // then each byte is its code less 128

public:
    /// Whether codes stand for whole numbers, which `dp4a` can multiply.
    static constexpr bool has_integers = !packed::has_float_codes && !requires {
        requires std::is_floating_point_v<typename decltype(traits::values)::value_type>;
    };
    static constexpr bool has_offset = packed::has_offset;
    static constexpr unsigned slice_groups = group_size == 16 ? 2 : 1;
    /// About what a slice takes while it is being loaded.
    static constexpr unsigned slice_registers =
        (packed::has_values || packed::is_ternary ? 8 : bits) + 1 + (has_offset ? 1 : 0) +
        slice_groups * ((packed::has_sub_scale ? 1 : 0) + (packed::has_sub_offset ? 1 : 0)) + slice_groups - 1;
    static constexpr int zero = packed::zero_code - (is_lifted ? 128 : 0);

    /// weight = scale * (level - zero) - offset, with four levels in each word as signed bytes.
    struct slice {
        std::array<unsigned, slice_inputs / 4> levels;
        std::array<float, slice_groups> scale, offset;
    };

    static constexpr std::size_t bytes(std::size_t slices) {
        return sections(static_cast<unsigned>(slices)).codes + code_bytes(slices);
    }

    static float pack(const std::byte* blocks, std::size_t columns, std::byte* panel, unsigned row) {
        const sections at(static_cast<unsigned>(divide_up(columns, slice_inputs)));
        const auto put = [&](std::size_t section, std::size_t index, auto value) {
            std::memcpy(panel + section + (index * panel_rows + row) * sizeof value, &value, sizeof value);
        };
        if constexpr (packed::has_row_scale) put(0, 0, row_scale<T>(blocks, columns));
        float bound = 0;
        for (std::size_t first = 0; first < columns; first += run) {
            std::array<std::uint8_t, run> codes{};
            for (std::size_t start = first; start < std::min(columns, first + run); start += block_values) {
                block_t<T> block;
                std::memcpy(&block, blocks + start / block_values * sizeof block, sizeof block);
                if constexpr (!packed::has_row_scale) put(0, start / block_values, scale_type(traits::scale(block)));
                if constexpr (has_offset) put(at.offsets, start / block_values, scale_type(traits::offset(block)));
                for (std::size_t g = 0; g < block_values / group_size; ++g) {
                    const std::size_t group = start / group_size + g;
                    if constexpr (packed::has_sub_nibbles) {
                        put(at.sub_scales, group, i8(traits::sub_scale(block, g) | traits::sub_offset(block, g) << 4));
                    } else {
                        if constexpr (packed::has_sub_scale)
                            put(at.sub_scales, group, packed::kept_sub_scale(block, g));
                        if constexpr (packed::has_sub_offset)
                            put(at.sub_offsets, group, i8(traits::sub_offset(block, g)));
                    }
                    bound = std::max(bound, std::abs(packed::group_scale(block, g)) * widest_level<T> +
                                                std::abs(packed::group_offset(block, g)));
                }
                for (std::size_t i = 0; i < block_values; ++i)
                    codes[start - first + i] =
                        static_cast<std::uint8_t>(traits::code(block, i) ^ (is_lifted ? 128 : 0));
            }
            store_run(codes, panel + at.codes + code_bytes(first / slice_inputs), row);
        }
        return bound;
    }

    WEFT_DEVICE panel_row(const std::byte* panel, unsigned slices, unsigned row)
        : panel_(panel), at_(slices), row_(row) {}

    [[nodiscard]] WEFT_DEVICE slice load(unsigned index) const {
        slice s{};
        if constexpr (packed::is_ternary)
            load_ternary(s.levels, index);
        else
            load_planes<8>(s.levels, panel_ + at_.codes + code_bytes(index));
        if constexpr (packed::has_values && has_integers) {
            WEFT_DEVICE_UNROLL
            for (unsigned& four : s.levels) four = look_up(four);
        }
        WEFT_DEVICE_UNROLL
        for (unsigned g = 0; g < slice_groups; ++g) {
            const unsigned input = index * slice_inputs + g * 16;
            s.scale[g] = factor<scale_type>(0, packed::has_row_scale ? 0 : input / block_values);
            if constexpr (has_offset) s.offset[g] = factor<scale_type>(at_.offsets, input / block_values);
            if constexpr (packed::has_sub_nibbles) {
                const int both = get<std::uint8_t>(at_.sub_scales, input / group_size);
                s.scale[g] *= static_cast<float>(both & 15);
                s.offset[g] *= static_cast<float>(both >> 4);
            } else {
                if constexpr (packed::has_sub_scale)
                    s.scale[g] *= factor<typename packed::sub_scale_type>(at_.sub_scales, input / group_size);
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
            if constexpr (packed::has_float_codes)
                level = to_float(traits::code_dtype::from_bits(static_cast<std::uint8_t>(code)));
            else if constexpr (!has_integers)
                level = float_values<T>[static_cast<unsigned>(code)] - zero;
            all[i] = s.scale[i * slice_groups / slice_inputs] * level - s.offset[i * slice_groups / slice_inputs];
        }
        return all;
    }

private:
    static constexpr unsigned ternary_words = (run_steps + 4) / 5;

    /// The size of the codes of so many slices, or if they are ternary, of the whole runs among them.
    static constexpr std::size_t code_bytes(std::size_t slices) {
        return (packed::is_ternary ? slices / (run / slice_inputs) * ternary_words : slices * bits) * plane<1>::bytes;
    }

    /// Where each part of a panel starts. The scales are first.
    struct sections {
        unsigned offsets, sub_scales, sub_offsets, codes;

        explicit constexpr sections(unsigned slices)
            : offsets((packed::has_row_scale ? 1 : slices * slice_inputs / block_values) * panel_rows *
                      unsigned{sizeof(scale_type)}),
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

    static void store_run(const std::array<std::uint8_t, run>& codes, std::byte* start, unsigned row) {
        if constexpr (packed::is_ternary) {
            const auto steps = std::bit_cast<std::array<std::uint32_t, run_steps>>(codes);
            for (std::size_t w = 0; w < ternary_words; ++w) {
                const std::uint32_t word = ternary_word(&steps[5 * w], run_steps - 5 * w);
                plane<1>::store(start + w * plane<1>::bytes, row, &word);
            }
        } else {
            for (std::size_t i = 0; i < run; i += slice_inputs) {
                std::array<unsigned, slice_inputs / 4> fours;
                std::memcpy(&fours, &codes[i], sizeof fours);
                store_planes<8>(fours, start + code_bytes(i / slice_inputs), row);
            }
        }
    }

    WEFT_DEVICE void load_ternary(std::array<unsigned, slice_inputs / 4>& fours, unsigned index) const {
        constexpr unsigned run_slices = run / slice_inputs;
        WEFT_DEVICE_UNROLL
        for (unsigned j = 0; j < fours.size(); ++j) {
            const ternary_place place = ternary_place_of(index % run_slices * 8 + j);
            fours[j] =
                ternary_step(get<unsigned>(at_.codes, index / run_slices * ternary_words + place.word), place.power);
        }
    }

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

    template <class Factor>
    [[nodiscard]] WEFT_DEVICE float factor(unsigned section, unsigned index) const {
        if constexpr (std::same_as<Factor, f16>)
            return to_float(get<f16>(section, index));
        else
            return static_cast<float>(get<Factor>(section, index));
    }

    const std::byte* panel_;
    sections at_;
    unsigned row_;
};

}  // namespace weft::detail::cuda
