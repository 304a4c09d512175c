// The panels of a dtype whose codes come from a grid.
#pragma once

#include <weft/cpu/matmul/panel_layout.hpp>
#include <weft/dtype/i_quants/grid_words.hpp>

namespace weft::detail {

/// A cell is one block of each row:  grid_words [word][row] | scales [row].
template <grid_dtype T>
struct panel_layout<T> {
    using traits = dtype_traits<T>;
    using words = grid_words<T>;

    static constexpr std::size_t line_bytes = panel_rows * 4, slice_groups = words::groups;
    static constexpr std::size_t scales_at = words::count * line_bytes;
    static constexpr std::size_t cell_bytes = scales_at + panel_rows * sizeof(f16);
    static constexpr std::size_t slice_bytes = cell_bytes / words::slices;  // on average

    static constexpr std::size_t panel_bytes(std::size_t columns) {
        return divide_up(columns, block_size<T>) * cell_bytes;
    }

    static void pack_row(const std::byte* blocks, std::size_t columns, std::byte* panel, std::size_t row) {
        for (std::size_t b = 0; b < columns / block_size<T>; ++b, panel += cell_bytes) {
            const auto block = read_bytes<block_t<T>>(blocks + b * sizeof(block_t<T>));
            const auto packed = words::pack(block);
            for (std::size_t i = 0; i < packed.size(); ++i) write_bytes(panel + i * line_bytes + row * 4, packed[i]);
            write_bytes<f16>(panel + scales_at + row * sizeof(f16), traits::scale(block));
        }
    }

    static void decode_row(const std::byte* panel, std::size_t row, std::size_t columns, float* out) {
        for (std::size_t slice = 0; slice < columns / slice_inputs; ++slice) {
            const std::byte* cell = panel + slice / words::slices * cell_bytes;
            const auto found = words::template unpack_row<panel_rows>(reinterpret_cast<const std::int32_t*>(cell) + row,
                                                                      slice % words::slices, traits::grid.data());
            const float unit = read_bytes<f16>(cell + scales_at + row * sizeof(f16)) * traits::sub_unit;
            for (std::size_t i = 0; i < slice_inputs; ++i) {
                const int code = found.lines[i / 16 * 2 + i % 2] >> i % 16 / 2 * 4 & 15;
                const float scale = unit * static_cast<float>(2 * found.sub_codes[i / traits::group_size] + 1);
                *out++ = scale * packed_traits<T>::level(code);
            }
        }
    }
};

}  // namespace weft::detail
