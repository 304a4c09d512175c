// The panels of 8-bit floats, with or without scales.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>
#include <weft/dtype/f8_e4m3.hpp>

namespace weft::detail {

template <class T>
concept scaled_fp8_dtype = packed_dtype<T> && packed_traits<T>::has_float_codes;

/// A panel is  codes [input][row] | float scales [group][row]. Group is 0 if a row is one group. The size of a panel
/// tells the kernel how many groups it has, so one kernel serves them all.
template <class T, std::size_t Group>
struct fp8_layout {
    static constexpr std::size_t slice_bytes = slice_inputs * panel_rows, group_bytes = panel_rows * sizeof(float);

    static constexpr std::size_t panel_bytes(std::size_t columns) {
        return scale_at(columns, 0, 0) + (Group == 0 ? 1 : columns / std::max<std::size_t>(Group, 1)) * group_bytes;
    }

    static void pack_row(const std::byte* blocks, std::size_t columns, std::byte* panel, std::size_t row) {
        if constexpr (scalar_dtype<T>) {
            write_bytes(panel + scale_at(columns, 0, row), 1.0F);
            for (std::size_t i = 0; i < columns; ++i) panel[i * panel_rows + row] = blocks[i];
        } else {
            const auto* from = reinterpret_cast<const block_t<T>*>(blocks);
            if constexpr (Group == 0) write_bytes(panel + scale_at(columns, 0, row), row_scale<T>(blocks, columns));
            for (std::size_t first = 0; first < columns; first += block_size<T>, ++from) {
                if constexpr (Group != 0)
                    write_bytes<float>(panel + scale_at(columns, first, row), dtype_traits<T>::scale(*from));
                std::byte* to = panel + first * panel_rows + row;
#pragma GCC unroll 8
                for (std::size_t i = 0; i < block_size<T>; ++i)
                    to[i * panel_rows] = static_cast<std::byte>(dtype_traits<T>::code(*from, i));
            }
        }
    }

    static void decode_row(const std::byte* panel, std::size_t row, std::size_t columns, float* out) {
        for (std::size_t i = 0; i < columns; ++i)
            out[i] = read_bytes<float>(panel + scale_at(columns, i, row)) *
                     read_bytes<f8_e4m3>(panel + i * panel_rows + row);
    }

private:
    static constexpr std::size_t scale_at(std::size_t columns, std::size_t input, std::size_t row) {
        const std::size_t group = Group == 0 ? 0 : input / std::max<std::size_t>(Group, 1);
        return divide_up(columns, slice_inputs) * slice_bytes + group * group_bytes + row * sizeof(float);
    }
};

template <>
struct panel_layout<f8_e4m3> : fp8_layout<f8_e4m3, 0> {};

template <scaled_fp8_dtype T>
struct panel_layout<T> : fp8_layout<T, packed_traits<T>::has_row_scale ? 0 : block_size<T>> {
    static_assert(std::same_as<typename dtype_traits<T>::code_dtype, f8_e4m3>,
                  "weft::dtype_traits: the only code_dtype is f8_e4m3");
};

}  // namespace weft::detail
