// How weights lie in memory, for any dtype. Nothing here depends on the instruction set.
//
// A matrix is cut into panels of 16 rows, one row to a lane, and a panel's inputs into slices of 32. Rows and inputs
// are padded with zeros. A scalar dtype's panel is simply [input][row].
#pragma once

#include <weft/core/memory.hpp>
#include <weft/dtype/parts/ternary_words.hpp>
#include <weft/dtype/traits.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace weft::detail {

inline constexpr std::size_t panel_rows = 16, slice_inputs = 32;
inline constexpr std::size_t slice_steps = slice_inputs / 4;  // a step is four inputs: one 32-bit lane of bytes

/// Some dtypes' steps are transposed: of 16 inputs, the first step has 0, 4, 8 and 12, the next 1, 5, 9 and 13, and so
/// on. This is then the input at a place in a slice.
constexpr std::size_t transposed_input(std::size_t place) { return place / 16 * 16 + place % 4 * 4 + place / 4 % 4; }

template <class T>
T read_bytes(const std::byte* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void write_bytes(std::byte* to, const T& value) {
    std::memcpy(to, &value, sizeof value);
}

template <class T>
struct panel_layout {
    static constexpr std::size_t slice_bytes = slice_inputs * panel_rows * sizeof(T);

    static constexpr std::size_t panel_bytes(std::size_t columns) {
        return divide_up(columns, slice_inputs) * slice_bytes;
    }

    static void pack_row(const std::byte* blocks, std::size_t columns, std::byte* panel, std::size_t row) {
        for (std::size_t i = 0; i < columns; ++i)
            std::memcpy(panel + (i * panel_rows + row) * sizeof(T), blocks + i * sizeof(T), sizeof(T));
    }

    static void decode_row(const std::byte* panel, std::size_t row, std::size_t columns, float* out) {
        for (std::size_t i = 0; i < columns; ++i)
            out[i] = dtype_traits<T>::to_float(read_bytes<T>(panel + (i * panel_rows + row) * sizeof(T)));
    }
};

/// A packed dtype's panel is a run of cells. A cell is one block of each row, or two if blocks have 16 weights:
///
///     scales [block][row] | offsets [block][row] | sub-scales [group][row] | sub-offsets [group][row] | slices
///
/// Sub-scales and sub-offsets of 4 bits share a byte, the sub-offset on top. Scales that hold for a whole row are in no
/// cell, but before the first.
///
/// A slice has one 64-byte line, [row][4 inputs], for each bit of the code. Codes are split into planes of 8, 4, 2 and
/// 1 bits, lowest bits first, so 6 = 4 + 2. A plane of w bits takes w lines, and holds step s in line s % w at bit
/// s / w * w of each byte. Unpacking a step is then a load, a shift and a mask for each plane. Ternary codes take a
/// line for every five steps of a cell instead.
template <packed_dtype T>
struct panel_layout<T> {
    using packed = packed_traits<T>;
    using traits = dtype_traits<T>;
    using scale_type = typename packed::scale_type;

    static constexpr std::size_t code_bits = traits::code_bits, line_bytes = panel_rows * 4;
    static constexpr std::size_t cell_inputs = std::max(slice_inputs, block_size<T>);
    static constexpr std::size_t cell_slices = cell_inputs / slice_inputs;
    static constexpr std::size_t cell_groups = cell_inputs / traits::group_size;
    static constexpr std::size_t slice_groups = traits::group_size < slice_inputs ? 2 : 1;

    static constexpr std::size_t cell_steps = cell_slices * slice_steps;
    static constexpr std::size_t code_lines = packed::is_ternary ? divide_up(cell_steps, 5) : cell_slices * code_bits;

    static constexpr std::size_t cells_at = packed::has_row_scale ? panel_rows * sizeof(scale_type) : 0;
    static constexpr std::size_t scale_bytes =
        packed::has_row_scale ? 0 : cell_inputs / block_size<T> * panel_rows * sizeof(scale_type);
    static constexpr std::size_t offsets_at = scale_bytes;
    static constexpr std::size_t sub_scales_at = offsets_at + (packed::has_offset ? scale_bytes : 0);
    static constexpr std::size_t sub_offsets_at =
        sub_scales_at + (packed::has_sub_scale && !packed::has_sub_nibbles ? cell_groups * panel_rows : 0);
    static constexpr std::size_t codes_at = sub_offsets_at + (packed::has_sub_offset ? cell_groups * panel_rows : 0);
    static constexpr std::size_t cell_bytes = codes_at + code_lines * line_bytes;
    static constexpr std::size_t slice_bytes = cell_bytes / cell_slices;  // on average

    static constexpr std::size_t panel_bytes(std::size_t columns) {
        return cells_at + divide_up(columns, cell_inputs) * cell_bytes;
    }

    /// Where the scale of the block that holds `input` is: in a cell, or for a whole row, in the panel.
    static constexpr std::size_t scale_at(std::size_t input, std::size_t row) {
        return ((packed::has_row_scale ? 0 : input / block_size<T> * panel_rows) + row) * sizeof(scale_type);
    }
    static constexpr std::size_t sub_scale_at(std::size_t input, std::size_t row) {
        return input / traits::group_size * panel_rows + row;
    }

    /// One plane of one step: where in a cell it is, and which bits of the code it holds.
    struct plane {
        std::size_t at;
        int shift, low_bit;
        std::uint32_t mask;  // the plane's width, in the low bits of every byte
    };
    static constexpr std::array<std::size_t, 4> plane_widths{8, 4, 2, 1};
    static constexpr plane plane_of(std::size_t width, std::size_t slice, std::size_t step, std::size_t row) {
        const std::size_t low_bit = code_bits / (2 * width) * (2 * width);
        return {codes_at + (slice * code_bits + low_bit + step % width) * line_bytes + row * 4,
                static_cast<int>(step / width * width), static_cast<int>(low_bit), ((1U << width) - 1) * 0x01010101U};
    }

    static constexpr auto ternary_places = [] {
        std::array<ternary_place, packed::is_ternary ? cell_steps : 0> places{};
        for (unsigned step = 0; step != places.size(); ++step) places[step] = ternary_place_of(step);
        return places;
    }();

    static void pack_row(const std::byte* blocks, std::size_t columns, std::byte* panel, std::size_t row) {
        if constexpr (packed::has_row_scale) write_bytes(panel + scale_at(0, row), row_scale<T>(blocks, columns));
        panel += cells_at;
        for (std::size_t start = 0; start < columns; start += cell_inputs, panel += cell_bytes) {
            std::array<std::uint8_t, cell_inputs> codes{};
            for (std::size_t input = 0; input < cell_inputs && start + input < columns; input += block_size<T>) {
                const auto& block = reinterpret_cast<const block_t<T>*>(blocks)[(start + input) / block_size<T>];
                pack_scales(block, panel, input, row);
                read_codes(block, codes.data() + input, std::make_index_sequence<block_size<T> / 16>{});
            }
            if constexpr (packed::is_ternary) {
                const auto steps = std::bit_cast<std::array<std::uint32_t, cell_steps>>(codes);
                for (std::size_t line = 0; line < code_lines; ++line)
                    write_bytes(panel + codes_at + line * line_bytes + row * 4,
                                ternary_word(&steps[5 * line], cell_steps - 5 * line));
            } else {
                for (std::size_t slice = 0; slice < cell_slices; ++slice)
                    pack_slice(codes.data() + slice * slice_inputs, panel, slice, row);
            }
        }
    }

    static void decode_row(const std::byte* panel, std::size_t row, std::size_t columns, float* out) {
        for (std::size_t start = 0; start < columns; start += 16) {
            const std::byte* cell = panel + cells_at + start / cell_inputs * cell_bytes;
            const std::size_t input = start % cell_inputs;
            const auto factor = [&](std::size_t at, int nibble_shift) {
                const auto byte = read_bytes<std::int8_t>(cell + at + sub_scale_at(input, row));
                return static_cast<float>(packed::has_sub_nibbles ? byte >> nibble_shift & 0xf : byte);
            };
            float scale = read_bytes<scale_type>((packed::has_row_scale ? panel : cell) + scale_at(input, row));
            float offset = 0;
            if constexpr (packed::has_offset) offset = read_bytes<scale_type>(cell + offsets_at + scale_at(input, row));
            if constexpr (std::is_class_v<typename packed::sub_scale_type>)
                scale *= read_bytes<typename packed::sub_scale_type>(cell + sub_scales_at + sub_scale_at(input, row));
            else if constexpr (packed::has_sub_scale)
                scale *= factor(sub_scales_at, 0);
            if constexpr (packed::has_sub_offset) offset *= factor(sub_offsets_at, 4);
            for (std::size_t i = 0; i < 16; i += 4) {
                const std::uint32_t four = read_step(cell, input / slice_inputs, (input + i) % slice_inputs / 4, row);
                for (std::size_t j = 0; j < 4; ++j)
                    out[start + i + j] = packed::weight(scale, static_cast<int>(four >> (8 * j) & 0xff), offset);
            }
        }
    }

private:
    template <std::size_t... Run>
    static void read_codes(const block_t<T>& block, std::uint8_t* codes, std::index_sequence<Run...> /*runs*/) {
        if constexpr (requires { traits::four_codes(block, 0); }) {
#pragma GCC unroll 64
            for (std::size_t i = 0; i < block_size<T>; i += 4)
                write_bytes<std::uint32_t>(reinterpret_cast<std::byte*>(codes + i), traits::four_codes(block, i));
        } else {
            // Runs of 16 at constant places let the compiler see each format's pattern and vectorise it.
            (read_run<Run * 16>(block, codes), ...);
        }
    }

    template <std::size_t First>
    static void read_run(const block_t<T>& block, std::uint8_t* codes) {
        std::array<std::uint8_t, 16> run;
#pragma GCC unroll 16
        for (std::size_t i = 0; i < 16; ++i) run[i] = static_cast<std::uint8_t>(traits::code(block, First + i));
        // Runs that share bytes must each load them anew. If GCC reuses the loads, it works on one byte at a time.
        asm("" : "+m"(run) : : "memory");
        std::memcpy(codes + First, run.data(), run.size());
    }

    static void pack_scales(const block_t<T>& block, std::byte* cell, std::size_t input, std::size_t row) {
        if constexpr (!packed::has_row_scale)
            write_bytes<scale_type>(cell + scale_at(input, row), traits::scale(block));
        if constexpr (packed::has_offset)
            write_bytes<scale_type>(cell + offsets_at + scale_at(input, row), traits::offset(block));
        for (std::size_t group = 0; group < block_size<T> / traits::group_size; ++group) {
            [[maybe_unused]] std::byte* at = cell + sub_scale_at(input + group * traits::group_size, row);
            if constexpr (packed::has_sub_scale) write_bytes(at + sub_scales_at, packed::kept_sub_scale(block, group));
            if constexpr (packed::has_sub_offset)
                at[sub_offsets_at] |=
                    static_cast<std::byte>(traits::sub_offset(block, group) << (packed::has_sub_nibbles ? 4 : 0));
        }
    }

    static void pack_slice(const std::uint8_t* codes, std::byte* cell, std::size_t slice, std::size_t row) {
        std::array<std::uint32_t, slice_steps> steps{};
        std::memcpy(steps.data(), codes, slice_inputs);
#pragma GCC unroll 4
        for (const std::size_t width : plane_widths) {
            if ((code_bits & width) == 0) continue;
#pragma GCC unroll 8
            for (std::size_t line = 0; line < width; ++line) {
                std::uint32_t word = 0;
#pragma GCC unroll 8
                for (std::size_t step = line; step < slice_steps; step += width) {
                    const plane p = plane_of(width, slice, step, row);
                    word |= (steps[step] >> p.low_bit & p.mask) << p.shift;
                }
                write_bytes(cell + plane_of(width, slice, line, row).at, word);
            }
        }
    }

    static std::uint32_t read_step(const std::byte* cell, std::size_t slice, std::size_t step, std::size_t row) {
        if constexpr (packed::is_ternary) {
            const ternary_place place = ternary_places[slice * slice_steps + step];
            return ternary_step(read_bytes<std::uint32_t>(cell + codes_at + place.word * line_bytes + row * 4),
                                place.power);
        }
        std::uint32_t four = 0;
        for (const std::size_t width : plane_widths) {
            if ((code_bits & width) == 0) continue;
            const plane p = plane_of(width, slice, step, row);
            four |= (read_bytes<std::uint32_t>(cell + p.at) >> p.shift & p.mask) << p.low_bit;
        }
        return four;
    }
};

}  // namespace weft::detail
