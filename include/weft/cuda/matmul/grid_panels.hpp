// The panels of a dtype whose codes come from a grid. For each block:  grid_words [word][row] | scales [row].
#pragma once

#include <weft/cuda/matmul/packed_panels.hpp>
#include <weft/dtype/i_quants/grid_words.hpp>

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): small indices stay in 32 bits on a GPU
namespace weft::detail::cuda {

template <class T>
__device__ const std::array<std::uint16_t, dtype_traits<T>::grid.size()> device_grid = dtype_traits<T>::grid;

template <grid_dtype T>
class panel_row<T> {
    using traits = dtype_traits<T>;
    using words = grid_words<T>;
    static constexpr unsigned scales_at = words::count * panel_rows * 4, cell_bytes = scales_at + panel_rows * 2;

public:
    static constexpr bool has_integers = true, has_offset = false;
    static constexpr unsigned slice_groups = words::groups, slice_registers = 16;
    static constexpr int zero = 0;

    /// weight = scale * level, with four levels in each word as signed bytes.
    struct slice {
        std::array<unsigned, slice_inputs / 4> levels;
        std::array<float, slice_groups> scale;
    };

    static constexpr std::size_t bytes(std::size_t slices) { return slices / words::slices * cell_bytes; }

    static float pack(const std::byte* blocks, std::size_t columns, std::byte* panel, unsigned row) {
        float widest_scale = 0;
        for (std::size_t b = 0; b < columns / block_size<T>; ++b, panel += cell_bytes) {
            block_t<T> block;
            std::memcpy(&block, blocks + b * sizeof block, sizeof block);
            const auto packed = words::pack(block);
            for (unsigned i = 0; i < words::count; ++i) std::memcpy(panel + (i * panel_rows + row) * 4, &packed[i], 4);
            const f16 scale = traits::scale(block);
            std::memcpy(panel + scales_at + row * sizeof scale, &scale, sizeof scale);
            for (std::size_t g = 0; g < block_size<T> / traits::group_size; ++g)
                widest_scale = std::max(widest_scale, std::abs(packed_traits<T>::group_scale(block, g)));
        }
        return widest_scale * widest_level<T>;
    }

    WEFT_DEVICE panel_row(const std::byte* panel, unsigned /*slices*/, unsigned row) : panel_(panel), row_(row) {}

    [[nodiscard]] WEFT_DEVICE slice load(unsigned index) const {
        const std::byte* cell = panel_ + std::size_t{index / words::slices} * cell_bytes;
        const auto found = words::template unpack_row<panel_rows>(reinterpret_cast<const i32*>(cell) + row_,
                                                                  index % words::slices, device_grid<T>.data());
        slice s{};
        WEFT_DEVICE_UNROLL
        for (unsigned pair = 0; pair < 4; ++pair) {
            const auto codes = [&](unsigned line) { return static_cast<unsigned>(found.lines[line]) >> pair % 2 * 16; };
            const unsigned even = look_up(codes(pair / 2 * 2));
            const unsigned odd = look_up(codes(pair / 2 * 2 + 1));
            s.levels[2 * pair] = __byte_perm(even, odd, 0x5140);
            s.levels[2 * pair + 1] = __byte_perm(even, odd, 0x7362);
        }
        const float unit = to_float(reinterpret_cast<const f16*>(cell + scales_at)[row_]) * traits::sub_unit;
        WEFT_DEVICE_UNROLL
        for (unsigned g = 0; g < slice_groups; ++g) s.scale[g] = unit * static_cast<float>(2 * found.sub_codes[g] + 1);
        return s;
    }

    [[nodiscard]] WEFT_DEVICE std::array<float, slice_inputs> values(unsigned index) const {
        const slice s = load(index);
        std::array<float, slice_inputs> all;
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < slice_inputs; ++i)
            all[i] = s.scale[i * slice_groups / slice_inputs] * static_cast<i8>(s.levels[i / 4] >> i % 4 * 8);
        return all;
    }

private:
    /// The values of the codes in the four lowest nibbles. Digits pick bytes, and then signs pick between two results.
    static WEFT_DEVICE unsigned look_up(unsigned nibbles) {
        constexpr auto table = std::bit_cast<std::array<unsigned, 4>>(value_table<T, i8>());
        const unsigned digits = nibbles & 0x7777;
        return __byte_perm(__byte_perm(table[0], table[1], digits), __byte_perm(table[2], table[3], digits),
                           0x3210 | (nibbles >> 1 & 0x4444));
    }

    const std::byte* panel_;
    unsigned row_;
};

}  // namespace weft::detail::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
